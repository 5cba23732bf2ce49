"""`squeeze()` without an axis also removes the axis of a batch that has one sample.

Why it is wrong: it removes every axis of size one. The program works until it gets a single sample, which is often the
last batch of an epoch.

The fix: `squeeze` is given the axes that it removes from a full batch, so nothing changes for those.

When it will not edit: the source seldom shows that a batch of one occurs, so this rule needs a run or a traceback. If
no larger batch has been seen and no layer shows which axis is the batch, rlfix gives advice. If the size of the batch
keeps changing, a run goes on until it is one; if the run has to stop before that, a note says so.

Example:
    - values = net(states[:1]).squeeze()
    + values = net(states[:1]).squeeze(1)
      F.binary_cross_entropy_with_logits(values, torch.ones(1)).backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import reduce

from rlfix.kit.code import AnySite, is_a
from rlfix.kit.facts import Applied, Facts, Node, Size, applied, failures, is_proven, upstream
from rlfix.kit.rule import Finding, Kind, Reading, Rewrite, Rule, advice, cst, line_of, quoted, shape_text, syntax

from ._demands import BINARY
from ._lineage import elementwise_from
from ._sizes import AXIS_ERRORS, SIZE_ERRORS, is_bare_squeeze, squeezed_batch

_OF_NO_AXIS = (
    "iteration over a 0-d tensor",
    "len() of a 0-d tensor",
    "torch.Size([])",
    "zero-dimensional tensor",
    "tensor has no dimensions",
)
_ERRORS = (
    *AXIS_ERRORS,
    *_OF_NO_AXIS,
    "is different to the input size",
    "must be the same as input size",
    "to match target batch_size",
    "must have the same number of dimensions as",
    "must have same number of dimensions",
    "stack expects each tensor to be equal size",
    "expected 2D or 3D input",
    "must be a 3D tensor",
    "too many indices for tensor",
)


def find(facts: Facts) -> Iterator[Finding]:
    suspects = [x for x in facts.once(failures) if x.raised(*_ERRORS, *SIZE_ERRORS)]
    suspects += [
        x for x in applied(facts, *BINARY) if [node.rank for node in x.inputs[:2]] == [0, 1] and is_proven(facts, x)
    ]
    for operation in suspects:
        if node := squeezed_batch(facts, operation):
            yield _finding(facts, operation, node)
        elif not facts.from_run and operation.raised(*AXIS_ERRORS, *_OF_NO_AXIS):
            history = upstream(operation.inputs, lambda x: x.inputs)
            sites = {
                x.site for x in history if x.site and (x.op == "unknown" or x.shape is None) and _is_bare(facts, x)
            }
            yield from (_guess(site, operation) for site in sites)
    if facts.from_run and not facts.failure and any(x.why == "run stopped" for y in facts.traces for x in y.gaps):
        yield from _never_tried_with_one(facts)


def _never_tried_with_one(facts: Facts) -> Iterator[Finding]:
    given: dict[AnySite, set[tuple[Size, ...]]] = {}
    for call in applied(facts, "squeeze", succeeded=True):
        if call.result and is_bare_squeeze(facts, call.result) and call.inputs[0].shape:
            given.setdefault(call.site, set()).add(call.inputs[0].shape)
    for site, shapes in given.items():
        sizes = map(set, zip(*shapes, strict=False))
        # Two sizes are those of a full batch and of the last one.
        if len(set(map(len, shapes))) == 1 and any(len(seen) > 2 and 1 not in seen for seen in sizes):
            message = (
                f"{quoted(site)} gets batches of changing size, and the run was stopped before it had seen a batch of "
                "one, whose axis would be removed too. Name the axis that it is meant for."
            )
            yield Finding(site, message, Kind.NOTE)


def _is_bare(facts: Facts, node: Node) -> bool:
    return is_bare_squeeze(facts, Node("squeeze", site=node.site))


def _guess(site: AnySite, operation: Applied) -> Finding:
    message = f"{quoted(site)} removes every axis of size one, and so the batch's too if it has one sample."
    last = Reading("If it is meant for the last axis.", [_naming(site, [-1])])
    return advice(site, message, last, "Otherwise name the axis that it is meant for.", symptom=operation.site)


def _finding(facts: Facts, operation: Applied, node: Node) -> Finding:
    site, shape = node.site, node.inputs[0].shape
    assert site and shape
    message = (
        f"{quoted(site)} turns {shape_text(shape)} into {shape_text(node.shape)}, so the axis of the batch is gone at "
        f"{line_of(operation.site, site)}."
    )
    if (axes := _meant(facts, node)) is not None:
        return Finding(site, message, Kind.SAFE, [_naming(site, axes)], operation.site)
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    readings = (
        Reading(f"If axis {kept} is the batch.", [_naming(site, [x for x in ones if x != kept])]) for kept in ones
    )
    return advice(site, message, *readings, symptom=operation.site)


def _meant(facts: Facts, node: Node) -> list[int] | None:
    """The axes that have size one in a full batch too."""
    shape = node.inputs[0].shape or ()
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    others = [x for x in facts.tensors(node.site) if x.inputs and x.op == "squeeze"] if node.site else []
    if any(x.inputs[0].rank not in (len(shape), None) for x in others):
        return None
    fuller = {
        tuple(axis for axis, size in enumerate(x.inputs[0].shape or ()) if size == 1)
        for x in others
        if x.rank is not None and x.rank != node.rank
    }
    if fuller:
        axes = list(fuller.pop())
        return axes if not fuller and axes and set(axes) < set(ones) else None
    is_of_a_layer = any(
        x.op.startswith("conv") or "pool" in x.op or (x.op == "linear" and x.rank == 2)
        for x in elementwise_from(node.inputs[0])
    )
    return ones[1:] if is_of_a_layer and ones[0] == 0 else None


def _naming(site: AnySite, axes: list[int]) -> Rewrite:
    """The last axis first, so that the others keep their numbers."""
    first, *rest = map(str, sorted(axes, reverse=True))

    def transform(call: cst.Call) -> cst.BaseExpression:
        is_function = is_a(site, ast.Call) and bool(site.node.args)
        named: cst.BaseExpression = (
            syntax.with_keyword(call, "dim", first) if is_function else call.with_changes(args=syntax.arguments(first))
        )
        return reduce(lambda node, axis: syntax.method(node, "squeeze", axis), rest, named)

    return Rewrite(site, transform)


RULE = Rule("RLF608", "bare-squeeze", find, errors=_ERRORS)
