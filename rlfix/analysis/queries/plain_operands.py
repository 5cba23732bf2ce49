"""The operands of an error that are no tensors: lists, None, numbers, other objects, and what was called."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from rlfix.analysis.code.module import AnySite, Stack, is_a
from rlfix.analysis.code.scopes import receiver_name
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import operands_of
from rlfix.analysis.model.phrases import shape_text
from rlfix.analysis.model.values import NONE, TEXT, Node, Seq, Value, is_module, is_number
from rlfix.analysis.queries.value_history import EACH, Place, definition_of

_MAX_ITEMS = 3
_SETTINGS = ("dtype", "device", "dim", "axis", "requires_grad", "keepdim", "reduction")
_METHODS = ("method", "builtin_function_or_method")


@dataclass(frozen=True)
class PlainOperand:
    place: Place
    kind: str  # layer, value, or a kind of sequence
    contents: str
    made: AnySite | None = None  # where its history is known to begin


def subject_of(site: AnySite, error: str) -> AnySite:
    """What has failed. Python points at the `raise` or at the variables, and not at what was tested or unpacked."""
    statement = site.statement
    if is_a(statement, ast.Raise):
        test = next((x for x in statement.ancestors() if is_a(x, ast.If) and x.scope is site.scope), None)
        return test.at(test.node.test) if is_a(test, ast.If) else site
    if site is statement and isinstance(statement.node, ast.Assert | ast.If | ast.While):
        return site.at(statement.node.test)
    if is_a(statement, ast.For) and (site is statement or "unpack" in error):
        return site.at(statement.node.iter)
    return site.at(statement.node.value) if is_a(statement, ast.Assign) and "unpack" in error else site


def plain_operands(facts: Facts, path: Stack, error: str, are_all_wanted: bool) -> Iterator[PlainOperand]:
    """Beside tensors, only what may have been taken for one is of interest, and what the message names."""
    subject = subject_of(path[-1], error)
    is_iterated = getattr(subject.parent.node, "iter", None) is subject.node
    if (is_iterated and facts.values(subject)) or "unpack" in error or is_a(subject, ast.Name):
        yield from _described(facts, Place(subject, path[:-1], (EACH,) * is_iterated))
        return
    seen = [x for x in _parts(subject) if facts.values(x) and not facts.name(x)]
    for site in seen:
        if getattr(site.parent.node, "arg", None) in _SETTINGS:
            continue
        if (site.text == receiver_name(site) or facts.class_name(site) == "super") and "has no attribute" not in error:
            continue
        value, words = facts.values(site)[-1], (facts.class_name(site), facts.number(site))
        is_written_here = isinstance(site.node, ast.List | ast.Tuple)
        is_text = value == TEXT and is_a(subject, ast.BinOp)
        is_data = value == NONE or is_text or (isinstance(value, Seq) and value.kind != "size" and not is_written_here)
        is_an_item = isinstance(site.parent.node, ast.List | ast.Tuple) and not is_number(value)
        is_named = any(word and re.search(rf"\b{re.escape(str(word))}\b", error) for word in words)
        if is_data or is_an_item or is_named or are_all_wanted:
            yield from _described(facts, Place(site, path[:-1]))
    for site in (x for x in _parts(subject) if not seen and facts.number(x) is not None):
        yield from _described(facts, Place(site))


def _parts(subject: AnySite) -> Iterator[AnySite]:
    is_a_test = getattr(subject.parent.node, "test", None) is subject.node
    for site in operands_of(subject):
        yield from _parts(site) if is_a_test and isinstance(site.node, ast.Compare | ast.BoolOp) else [site]


def _described(facts: Facts, place: Place) -> Iterator[PlainOperand]:
    values = facts.values(place.site)
    if not values or not isinstance(values[-1], Node):
        kind = values[-1].kind if values and isinstance(values[-1], Seq) else "value"
        yield PlainOperand(place, kind, in_words(facts, place.site) or "not set")


def called(facts: Facts, path: Stack, error: str) -> PlainOperand | None:
    """A layer that checks its input itself raises before any of its weights is an operand."""
    call = path[-1]
    if not is_a(call, ast.Call):
        return None
    place = Place(call.at(call.node.func), path[:-1])
    if function := definition_of(facts, place.site) or _named_in(facts, error):
        return PlainOperand(place, "value", "a function", function)
    layers = {x.site: x for x in facts.source.values(place.site) if is_module(x)}
    if len(layers) == 1 and (made := next(iter(layers))):
        return PlainOperand(place, "layer", "a module", made)
    return PlainOperand(place, "value", "no function") if "not callable" in error else None


def _named_in(facts: Facts, error: str) -> AnySite | None:
    """The method that was given the wrong arguments, though by way of a wrapper."""
    methods = (x for x in facts.every(ast.FunctionDef) if is_a(x.parent, ast.ClassDef))
    return next((x for x in methods if f" {getattr(x.parent.node, 'name', '')}.{x.node.name}() " in error), None)


def in_words(facts: Facts, site: AnySite) -> str:
    """What the expression gave last; "" if the run has not seen it."""
    values, number, name = facts.values(site), facts.number(site), facts.class_name(site)
    if number is not None:
        return f"{number!r}" if isinstance(number, bool) else f"the number {number!r}"
    if name:
        return "a method that is not called" if name in _METHODS else f"an object of class {name}"
    return _in_words(values[-1]) if values else ""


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
    if is_module(value):
        return "a module"
    if is_number(value) or getattr(value, "kind", "") == "number":
        return "a number"
    return "None" if value == NONE else "a string" if value == TEXT else "another object"
