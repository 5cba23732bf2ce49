"""Arrays that NumPy 2 makes float64, where NumPy 1 kept them float32."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, definition, is_a
from rlfix.kit.facts import NUMBER, Facts, Node, agreed

from ._lineage import CONSTRUCTORS, given


def promoting_numbers(facts: Facts, constructor: AnySite) -> list[AnySite]:
    """The NumPy scalars that are all that makes this constructor's array float64, as a run shows them."""
    is_of_an_array = facts.from_run and facts.callee(constructor).removeprefix("torch.") in CONSTRUCTORS
    array = given(constructor, 0, "data") if is_of_an_array else None
    return _numbers(facts, array) if array else []


def _numbers(facts: Facts, array: AnySite) -> list[AnySite]:
    made = definition(array)
    if not is_a(made, ast.BinOp) or _kind(facts, made) != "float64":
        return []
    sides = made.at(made.node.left), made.at(made.node.right)
    kinds = [_kind(facts, side) for side in sides]
    if set(kinds) == {"float32", "number"}:  # Python's own numbers never promote
        return [sides[kinds.index("number")]]
    found = [_numbers(facts, side) for side, kind in zip(sides, kinds, strict=True) if kind != "float32"]
    return [number for numbers in found for number in numbers] if all(found) else []


def _kind(facts: Facts, site: AnySite) -> str | None:
    return agreed(
        "number" if x == NUMBER else x.dtype if isinstance(x, Node) and x.kind == "array" else None
        for x in facts.values(site)
    )
