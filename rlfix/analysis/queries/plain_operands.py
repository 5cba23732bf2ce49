"""The operands of an error that are no tensors: lists, tuples, None, numbers, and the layer that was called."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rlfix.analysis.code.module import AnySite, Stack, is_a
from rlfix.analysis.code.scopes import preceding, variable, writes
from rlfix.analysis.code.variables import places_in, traced_back
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import operands_of
from rlfix.analysis.model.phrases import shape_text
from rlfix.analysis.model.values import NONE, TEXT, Const, Instance, Node, Seq, Value, is_module, is_number, is_tensor

_MAX_ITEMS = 3
_SETTINGS = ("dtype", "device", "dim", "axis", "requires_grad", "keepdim", "reduction")


@dataclass(frozen=True)
class PlainOperand:
    site: AnySite
    kind: str  # list, tuple, layer or value
    contents: str
    origin: AnySite | None


def plain_operands(facts: Facts, path: Stack, are_all_wanted: bool) -> Iterator[PlainOperand]:
    """Beside tensors, only what may have been taken for one is of interest."""
    for site in operands_of(path[-1]):
        values = facts.values(site) or ([Const(site.node.value)] if is_a(site, ast.Constant) and are_all_wanted else [])
        is_a_setting = getattr(site.parent.node, "arg", None) in _SETTINGS or facts.name(site)
        if not values or is_a_setting or is_tensor(value := values[-1]) is not False or isinstance(value, Node):
            continue
        is_written_here = isinstance(site.node, ast.List | ast.Tuple)
        is_data = value == NONE or (isinstance(value, Seq) and value.kind != "size" and not is_written_here)
        is_an_item = isinstance(site.parent.node, ast.List | ast.Tuple) and not is_number(value)
        if is_data or is_an_item or are_all_wanted:
            kind = value.kind if isinstance(value, Seq) else "value"
            yield PlainOperand(site, kind, _in_words(value), _origin(facts, site, value, path))


def called_layer(facts: Facts, call: AnySite) -> PlainOperand | None:
    """A layer that checks its input itself raises before any of its weights is an operand."""
    function = call.at(call.node.func) if is_a(call, ast.Call) else None
    layers = {x.site: x for x in facts.source.values(function) if is_module(x)} if function else {}
    if function is None or len(layers) != 1:
        return None
    [(made, layer)] = layers.items()
    return PlainOperand(function, "layer", _in_words(layer), made) if made and not layer.cls else None


def _origin(facts: Facts, site: AnySite, value: Value, path: Stack) -> AnySite | None:
    made = traced_back(site, path)
    if filled := next((x.filled_at for x in facts.source.values(site) if isinstance(x, Seq) and x.filled_at), None):
        return filled
    if not (name := variable(made.node)):
        seen = facts.values(made)
        if not seen or _in_words(value) in map(_in_words, seen):
            return made
        name, made = variable(site.node) or "", site  # a later turn of a loop has bound it anew
        return next((x for x in reversed(places_in(made.scope).bindings.get(name, ()))), None)
    loops = (x.at(x.node.iter) for x in made.loops() if is_a(x, ast.For) and name in writes(x.at(x.node.target)))
    statement = next((x for x in preceding(made) if name in writes(x)), None)
    assignments = (x for x in statement.walk() if is_a(x, ast.Assign) and name in writes(x)) if statement else ()
    return next(iter(assignments), statement) or next(loops, made)


def _in_words(value: Value, depth: int = 2) -> str:
    if isinstance(value, Node) and value.kind in ("tensor", "array"):
        shape = "" if value.shape is None else f" of shape {shape_text(value.shape)}"
        return f"{'a tensor' if value.kind == 'tensor' else 'an array'}{shape}"
    if isinstance(value, Seq):
        if value.content.length == 0:
            return f"an empty {value.kind}"
        sorts = list(dict.fromkeys(_in_words(item, depth - 1) for item in value.items)) if depth else []
        length = "" if value.content.length is None else f" of {value.content.length}"
        return f"a {value.kind}{length}" + f" [{'; '.join(sorts[:_MAX_ITEMS])}]" * bool(sorts)
    if isinstance(value, Instance) and value.is_module:
        return "a module"
    if is_number(value) or getattr(value, "kind", "") == "number":
        return "a number"
    is_text = value == TEXT or (isinstance(value, Const) and isinstance(value.value, str))
    return "None" if value == NONE else "a string" if is_text else "another object"
