"""A NumPy array with one element is used as a number.

Why it is wrong: since NumPy 2.4, only an array with no dimension converts to a number. Any other raises an error when
it is passed to `float`, `int` or a function of `math`, or is stored as one element of another array.

The fix: the array is wrapped in `np.squeeze`, which removes its dimensions. That also works if the same line sometimes
gets a plain number.

When it will not edit: if the source does not show the shapes, rlfix finds the fault only from the error, in a run or in
a pasted traceback. Storing the array in a row, or in an array of objects, still works and is left alone.

Example:
      import numpy as np
      value = net(states[:1]).detach().numpy()
      targets = np.zeros(6, np.float32)
    - targets[5] = value
    + targets[5] = np.squeeze(value)
      F.mse_loss(net(states)[:, 0], torch.from_numpy(targets)).backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, is_a
from rlfix.kit.facts import Facts, Node, element_count, shapes, upstream
from rlfix.kit.rule import Change, Finding, Kind, Rewrite, Rule, quoted, syntax

_NOT_CONVERTED = "only 0-dimensional arrays can be converted"
_NOT_STORED = "setting an array element with a sequence"
_TAKE_A_NUMBER = re.compile(r"float|int|math\.(?!fsum|prod)\w+")
_OBJECT_DTYPE = re.compile(r"""object|['"]O['"]""")


def find(facts: Facts) -> Iterator[Finding]:
    for given, call in _conversions(facts):
        if any(map(_has_one_element, _arrays(facts, given))) or facts.raised_at(call, _NOT_CONVERTED):
            yield _finding(given, call)
    for stored, slot in _stores(facts):
        is_proven = any(map(_has_one_element, _arrays(facts, stored))) and _is_one_number(facts, slot)
        if is_proven or facts.raised_at(slot, _NOT_STORED):
            yield _finding(stored, slot)


def _conversions(facts: Facts) -> Iterator[tuple[AnySite, AnySite]]:
    """Each array that is given to a function of one number, with the call."""
    for call in facts.reached(ast.Call):
        given = call.at(call.node.args[0]) if len(call.node.args) == 1 else None
        if given and _arrays(facts, given) and _TAKE_A_NUMBER.fullmatch(facts.callee(call)):
            yield given, call


def _stores(facts: Facts) -> Iterator[tuple[AnySite, Site[ast.Subscript]]]:
    """Each array that is assigned to a subscript, with that."""
    for store in facts.every(ast.Assign):
        match store.node:
            case ast.Assign([ast.Subscript() as slot], value) if _arrays(facts, store.at(value)):
                yield store.at(value), store.at(slot)


def _arrays(facts: Facts, site: AnySite) -> list[Node]:
    return [value for value in facts.values(site) if isinstance(value, Node) and value.kind == "array"]


def _has_one_element(array: Node) -> bool:
    return bool(array.shape) and element_count(array.shape) == 1


def _is_one_number(facts: Facts, slot: Site[ast.Subscript]) -> bool:
    """A row takes an array of one element as it always did, and so does an array of objects."""
    index, holder = slot.node.slice, slot.at(slot.node.value)
    parts = [slot.at(part) for part in (index.elts if isinstance(index, ast.Tuple) else [index])]
    holders = _arrays(facts, holder)
    if len(holders) != len(facts.values(holder)) or {array.rank for array in holders} != {len(parts)}:
        return False
    makers = upstream(holders, lambda array: array.inputs[:1])
    holds_objects = any(array.site and _OBJECT_DTYPE.search(array.site.text) for array in makers)
    return not holds_objects and all(_is_position(facts, part) for part in parts)


def _is_position(facts: Facts, site: AnySite) -> bool:
    if is_a(site, ast.Constant):
        return type(site.node.value) is int
    return {shapes.shape_of(value) for value in facts.values(site)} == {()}


def _finding(array: AnySite, user: AnySite) -> Finding:
    numpy, imports = syntax.package_name(array, "numpy")
    fix: list[Change] = [Rewrite(array, lambda node: syntax.call(f"{numpy}.squeeze", node)), *imports]
    message = f"{quoted(array)} is an array, which NumPy no longer accepts as a number."
    return Finding(array, message, Kind.SAFE, fix, user)


RULE = Rule("RLF427", "array-as-number", find, errors=(_NOT_CONVERTED, _NOT_STORED))
