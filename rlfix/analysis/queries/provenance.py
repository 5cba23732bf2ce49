"""The operands of the operation that raised, and where each got the property that does not fit."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from rlfix.analysis.autograd.graph import upstream
from rlfix.analysis.code.module import AnySite
from rlfix.analysis.code.scopes import definition
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import holders, operands_of
from rlfix.analysis.model.messages import reworded
from rlfix.analysis.model.operations import CARRIERS, LOSSES
from rlfix.analysis.model.phrases import quoted, shape_text
from rlfix.analysis.model.trace import Backward, Failure
from rlfix.analysis.model.values import Node, nodes_in
from rlfix.analysis.queries.applied import Applied, Span, failures
from rlfix.analysis.queries.plain_operands import PlainOperand, called_layer, plain_operands
from rlfix.sources.text.file import Position

Property = Literal["device", "values", "type", "layout", "graph", "shape"]
_MAX_OPERANDS = 6
_MAX_EARLIER = 2
_MAX_STEPS = 10_000
# The first that matches the message counts. Most others are about shapes.
_PROPERTIES: dict[Property, str] = {
    "device": r"same device|on cpu|cuda:\d",
    "values": r"out of (bounds|range in self)|\bnan\b|constraint|within the support|between 0 and 1|than num_classes",
    "layout": r"contiguous|stride|memory location",
    "graph": r"requires?[ _]grad|leaf|second time|inplace operation",
    "type": r"dtype|(scalar|result) type|implemented for '|floating|boolean (mask|tensor)|ndarray"
    r"|must be (long|(a )?Tensor)",
}
# No run records a call such as `size(1)`, or an attempt to use a tuple as a tensor.
_OF_TORCH = re.compile(r"[/\\]torch[/\\]|[Tt]ensor|Dimension (out of range|specified as)|object has no attribute")
_OF_MISUSE = ("TypeError", "ValueError", "IndexError", "RuntimeError", "AssertionError")
_REORDERING = {"permute", "transpose", "t", "T", "mT", "expand", "expand_as", "movedim", "swapaxes"}
_COMPUTING_NOTHING = {"getitem", "stack", "cat", "to", "float", "long", "clone", "detach", "cpu", "cuda", "contiguous"}


@dataclass(frozen=True)
class Described:
    """One operand in words and places. It holds no tree, so it can be pickled."""

    name: str
    kind: str  # tensor, array, layer, value, or a kind of sequence
    shape: str  # "" for whatever is not known
    dtype: str
    device: str
    values: str
    misfit: Property
    origin: Position | None  # where it got that property
    origin_code: str
    earlier: Described | None = None  # what was rearranged there, if that is all that gave it its shape
    contents: str = ""  # of what is neither a tensor nor an array


def operands(facts: Facts) -> tuple[Described, ...]:
    """Nothing for an error that no tensor had a part in."""
    failure = facts.failure
    operation = _failed(facts)
    if failure is None or operation is None:
        return ()
    error = reworded(failure.error)
    misfit: Property = next((name for name, pattern in _PROPERTIES.items() if re.search(pattern, error)), "shape")
    if misfit == "values" and operation.op == "getitem" and len(operation.inputs) == 1:
        misfit = "shape"  # the index is a plain number
    found = (_described(facts, operation, node, name, misfit) for node, name in _named(facts, operation))
    known = [x for x in dict.fromkeys(found) if x.shape or x.dtype or x.device][:_MAX_OPERANDS]
    if not facts.from_run or operation.op == "backward":
        return tuple(known)
    others = list(plain_operands(facts, operation.path, are_all_wanted=not known))
    if not any(x.storage.op == "parameter" for x in operation.inputs) and operation.op not in LOSSES:
        others += filter(None, [called_layer(facts, operation.site)])
    return (*known, *map(_plain, others[:_MAX_OPERANDS]))


def _plain(operand: PlainOperand) -> Described:
    origin = operand.origin if operand.origin is not operand.site else None
    position, code = (origin.position, quoted(origin)) if origin else (None, "")
    misfit: Property = "shape" if operand.kind == "layer" else "values"
    return Described(quoted(operand.site), operand.kind, "", "", "", "", misfit, position, code, None, operand.contents)


def _failed(facts: Facts) -> Applied | None:
    failure, suspects = facts.failure, facts.once(failures)
    if failure is None or failure.site is None:
        return None
    if isinstance(event := failure.event, Backward) and not suspects:
        return Applied("backward", (*event.roots, *event.gradients), event.path)
    if facts.from_run:
        return _in_a_run(facts, failure, suspects[0]) if suspects else None
    if len(suspects) == 1:
        return suspects[0]
    # A pasted traceback names only the statement, so all the variables that it reads are shown.
    names = (x for x in failure.site.statement.walk() if isinstance(x.node, ast.Name | ast.Attribute))
    own = (x for x in names if x.statement is failure.site.statement)
    nodes = (node for site in own for value in facts.values(site)[-1:] for node in nodes_in(value, 0))
    return Applied("", tuple(nodes), failure.path)


def _in_a_run(facts: Facts, failure: Failure, operation: Applied) -> Applied | None:
    """No operation is recorded for `x.size[0]` or `np.mean(x)`, so the tensors within the expression stand in."""
    is_torchs = failure.event or _OF_TORCH.search(failure.traceback) or facts.callee(failure.site).startswith("torch.")
    is_misuse = failure.error.startswith(_OF_MISUSE)
    if not any(node.kind == "tensor" for node in operation.inputs) and not failure.event and is_misuse:
        site = operation.site
        # The place of a failed assignment is its target, and that of an f-string may be its format.
        is_beside = isinstance(getattr(site.node, "ctx", None), ast.Store) or isinstance(site.node, ast.Constant)
        within = (site.statement if is_beside else site).walk()
        values = (x for part in within if part.statement is site.statement for x in facts.values(part)[-1:])
        tensors = tuple(x for x in values if isinstance(x, Node) and x.kind == "tensor")
        return replace(operation, inputs=(*operation.inputs, *tensors)) if tensors or is_torchs else None
    return operation if is_torchs or is_misuse else None


def _named(facts: Facts, operation: Applied) -> Iterator[tuple[Node, str]]:
    inputs = [node for node in operation.inputs if node.kind in ("tensor", "array")]
    if facts.from_run and not any(node.kind == "array" for node in inputs):  # no operation records an array
        given = (x for site in operands_of(operation.site) for x in facts.values(site)[-1:])
        inputs += [x for x in given if isinstance(x, Node) and x.kind == "array"]
    inputs = [x for x in inputs if x.kind == "tensor" or not facts.from_run or _holder(facts, operation, x)]
    if len(inputs) > _MAX_OPERANDS:  # of a long list, one of each sort
        inputs = list({(node.shape, node.dtype, node.device): node for node in inputs}.values())
    for node in inputs:
        if site := _holder(facts, operation, node):
            yield node, f"an item of {quoted(site)}" if _is_in_a_list(facts, site, node) else quoted(site)
        elif node.storage.op == "parameter":
            yield node, "a weight" if node.rank != 1 else "a bias or scale"
        elif facts.callee(node.site).startswith("torch.nn.") and not node.graph and node.site is not operation.site:
            yield node, "a buffer of the layer"
        else:
            yield node, f"the result of {node.op}" if node.op not in ("unseen", "Tensor") else "a tensor"


def _holder(facts: Facts, operation: Applied, node: Node) -> AnySite | None:
    nearby = (x for x in node.seen if x.statement is operation.site.statement)
    by_value = (x for x in operands_of(operation.site) if any(value is node for value in facts.values(x)))
    return next(iter(holders([operation.site], node)), None) or next(by_value, None) or next(nearby, None)


def _is_in_a_list(facts: Facts, site: AnySite, node: Node) -> bool:
    return not any(isinstance(value, Node) for value in facts.values(site))


def _described(
    facts: Facts, operation: Applied, node: Node, name: str, misfit: Property, depth: int = _MAX_EARLIER
) -> Described:
    first = _origin(node, misfit)
    origin = _in_numpy(facts, operation, first, misfit) if misfit != "graph" or node.graph else _cut_at(node)
    source = _rearranged(facts, first) if misfit == "shape" and depth and origin else None
    return Described(
        name,
        node.kind,
        "" if node.shape is None else shape_text(node.shape),
        node.dtype or "",
        node.device or "",
        _in_words(operation.spans.get(node)) if misfit == "values" else "",
        misfit,
        origin.position if origin else None,
        quoted(origin) if origin else "",
        _described(facts, operation, source, "", misfit, depth - 1) if source else None,
    )


def _cut_at(node: Node) -> AnySite | None:
    """The nearest step that took a tensor with a graph, and gave one without."""
    cuts = (x for x in upstream([node], lambda x: x.inputs) if not x.graph and any(y.graph for y in x.inputs))
    return next((x.site for x in cuts if x.site), None)


def _rearranged(facts: Facts, node: Node) -> Node | None:
    """What a slice or a view was taken from. A run does not see into a loader, where the source may."""
    if node.inputs and node.op in CARRIERS:
        source = node.inputs[0]
        while source.inputs and source.op in CARRIERS and (source.site is node.site or not _is_written(source)):
            source = source.inputs[0]
        return source if source.site and source.shape is not None else None
    inferred = (x for site in node.seen for x in facts.source.values(site) if isinstance(x, Node))
    batch = next((x for x in inferred if x.op == "stack" and x.inputs), None) if not node.inputs else None
    return _rearranged(facts, batch) if batch else None


def _is_written(node: Node) -> bool:
    return node.site is not None and isinstance(node.site.node, ast.expr)


def _in_words(span: Span | None) -> str:
    if span is None:
        return ""
    return "with NaN" if span[0] != span[0] else f"from {span[0]:g} to {span[1]:g}"


def _origin(node: Node, misfit: Property) -> Node:
    """Back through all that has only kept the property, to the last that has a place in the user's code."""
    found = node
    for _ in range(_MAX_STEPS):
        source = next((x for x in node.inputs if x.kind != "number" and _keeps(node, x, misfit)), None)
        if source is None or (misfit == "layout" and node.op in _REORDERING):
            break
        node = source
        found = node if node.site else found
    return found


def _keeps(node: Node, source: Node, misfit: Property) -> bool:
    # A layer decides the size, type and device of its result, whatever its input was.
    if node.op == "parameter" or (
        misfit != "layout" and any(x.op == "parameter" for x in node.inputs[1:]) and not node.base
    ):
        return False
    if misfit == "shape":
        return node.shape is not None and node.shape == source.shape
    if misfit == "type":
        return node.dtype is not None and node.dtype == source.dtype
    if misfit == "device":
        return node.device == source.device
    if misfit == "values":
        is_written = node.op.endswith("_") and node.op not in ("squeeze_", "unsqueeze_")
        return source is node.inputs[0] and not is_written and (node.base is not None or node.op in _COMPUTING_NOTHING)
    return source is node.inputs[0] and (node.rank == source.rank if misfit == "layout" else node.base is not None)


def _in_numpy(facts: Facts, operation: Applied, origin: Node, misfit: Property) -> AnySite | None:
    """A run does not follow arrays, and the source may show where one got its type or shape."""
    site = origin.site or (_holder(facts, operation, origin) if origin.kind == "array" else None)
    if site and origin.kind == "array" and not origin.site:
        site = definition(site)
    if site is None or not facts.from_run or misfit not in ("type", "shape"):
        return site
    inferred = (x for x in facts.source.values(site) if isinstance(x, Node))
    alike = (x for x in inferred if (x.dtype == origin.dtype if misfit == "type" else x.shape == origin.shape))
    earlier = next((_origin(x, misfit) for x in alike), None)
    return earlier.site if earlier and earlier.kind == "array" and earlier.site else site
