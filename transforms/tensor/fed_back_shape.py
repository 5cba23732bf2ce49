"""A loop feeds its result back in, and that has an axis more or less than the value that the loop began with.

Why it is wrong: the first turn works, and the second raises. A decoder starts from tokens of shape `(N, 1)`, and
`argmax(1)` or `targets[:, t]` then gives `(N,)`.

The fix: the value gets the first turn's shape where it is assigned.

When it will not edit: this rule needs a run. If the variable is also read where it has only ever had the new shape,
rlfix gives advice.

Example:
      embed, scorer = nn.Embedding(3, 4), nn.Linear(4, 3)
      tokens = torch.zeros(6, 1, dtype=torch.long)
      for _ in range(2):
          words = embed(tokens)[:, -1, :]
    -     tokens = scorer(words).argmax(1)
    +     tokens = scorer(words).argmax(1).unsqueeze(1)
      net(words).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, is_a, keyword, last_name, places_in, variable
from rlfix.kit.facts import Applied, Facts, Node, upstream
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, as_advice, quoted, shape_text, syntax

from ._in_a_run import latest, raised_in_a_run, sizes
from ._sizes import AXIS_ERRORS, SIZE_ERRORS, squeezed_batch

_ERRORS = (*AXIS_ERRORS, "too many indices for tensor", "must have same number of dimensions")
_ALSO = (*SIZE_ERRORS, "should also be", "Expected hidden", "input to be 2D or 3D", "must be a 3D", "values to unpack")


def find(facts: Facts) -> Iterator[Finding]:
    for call in raised_in_a_run(facts, *_ERRORS, *_ALSO):
        if not squeezed_batch(facts, call):
            yield from _of_a_failure(facts, call)


def _of_a_failure(facts: Facts, call: Applied) -> Iterator[Finding]:
    within = filter(None, (latest(facts, x) for x in call.site.walk()))
    history = upstream([*call.inputs, *within], lambda node: node.inputs)
    for node in sorted((x for x in history if x.site), key=lambda x: -x.time):
        for read in (x for x in node.seen if variable(x.node) and x.loops() and latest(facts, x) is node):
            first = [x for x in facts.tensors(read) if x.rank != node.rank and x.time < node.time]
            if len(first) == 1 and (finding := _finding(facts, read, sizes(first[0]), node, call.site)):
                yield finding
                return


def _finding(facts: Facts, read: AnySite, first: tuple[int, ...], node: Node, symptom: AnySite) -> Finding | None:
    short, long = sorted((first, sizes(node)), key=len)
    axis = next((x for x in range(len(long)) if long[x] == 1 and long[:x] + long[x + 1 :] == short), None)
    places, name = places_in(read.scope), variable(read.node) or ""
    later = (x for x in places.bindings[name] if x.start > read.start and not set(x.loops()).isdisjoint(read.loops()))
    bindings = [x for x in later if is_a(x.statement, ast.Assign)]
    if axis is None or len(bindings) != 1 or not is_a(statement := bindings[0].statement, ast.Assign):
        return None
    value = statement.at(statement.node.value)
    if bindings[0].parent is statement and value in node.seen:
        fix = Rewrite(value, syntax.calling("unsqueeze" if long == first else "squeeze", str(axis)))
    elif long == first and value is node.site and _is_half_of_an_extreme(bindings[0], value):
        fix = Rewrite(value, lambda call: syntax.with_keyword(call, "keepdim", "True"))
    else:
        return None
    message = f"{quoted(read)} is {shape_text(first)} in the loop's first turn, and becomes {shape_text(node.shape)}."
    finding = Finding(value, message, Kind.SAFE, [fix], symptom)
    if all(any(x.rank == len(first) for x in facts.tensors(use)) for use in places.reads[name]):
        return finding
    return as_advice(finding, "Give it the first turn's shape.", because="Other lines read it too.")


def _is_half_of_an_extreme(target: AnySite, value: AnySite) -> bool:
    """As in `_, tokens = scores.max(1)`, where nothing reads the other half."""
    pair = target.parent
    if not is_a(value, ast.Call) or not is_a(pair, ast.Tuple) or last_name(value.node.func) not in ("max", "min"):
        return False
    others = (variable(x) or "" for x in pair.node.elts if x is not target.node)
    return not keyword(value, "keepdim") and not any(places_in(target.scope).reads.get(x) for x in others)


RULE = Rule("RLF632", "fed-back-shape", find, errors=_ERRORS)
