"""Follows any value back through the text, along the statements that a run went through.

A run records no operation on numbers, lists or arrays, so this goes by variables, arguments and returns. It only points
at lines. No edit may rest on it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from rlfix.analysis.code.module import AnySite, Site, Stack, is_a
from rlfix.analysis.code.scopes import class_of, parameters_of, receiver_name, variable
from rlfix.analysis.code.tree import last_name
from rlfix.analysis.code.variables import places_in
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import keyword, method_call, operands_of
from rlfix.analysis.model.values import NONE, Bound, Class, Function, Instance, Node, Seq, Value

_MAX_STEPS = 60
EACH = None  # in `Place.parts`: any item of what is iterated over


@dataclass(frozen=True)
class Place:
    site: AnySite
    stack: Stack = ()  # the calls that led to its function, as far as they are known
    parts: tuple[int | str | None, ...] = ()  # the value is this item of the expression's, the outermost first

    def at(self, node: ast.AST, *parts: int | str | None) -> Place:
        return Place(self.site.at(node), self.stack, (*parts, *self.parts))

    def within(self, node: ast.AST) -> Place:
        return Place(self.site.at(node), self.stack, self.parts[1:])


def earlier_places(facts: Facts, place: Place) -> Iterator[Place]:
    """The latest first. It ends at what is made on the spot, at an option, or at a tensor, whose history is known."""
    visited = {place}
    while len(visited) < _MAX_STEPS and (earlier := _step_back(facts, place)) and earlier not in visited:
        yield from _unfilled(facts, place, earlier)
        visited.add(place := earlier)
        yield place
        if facts.tensors(place.site) or method_call(place.site, "add_argument"):
            return


def definition_of(facts: Facts, callee: AnySite, method: str = "") -> AnySite | None:
    """The project's own function that a call of this expression runs, or that method of the object that it is."""
    for value in facts.source.values(callee):
        function: Value | str | None = value.method if isinstance(value, Bound) else value
        cls = value.cls if isinstance(value, Instance) else value
        if isinstance(cls, Class):
            names = [method] if method else ["__init__"] if cls is value else ["forward", "__call__"]
            owners = (x for x in cls.lineage() if isinstance(x, Class))
            function = next((x.slots[name] for x in owners for name in names if name in x.slots), None)
        if isinstance(function, Function):
            return function.scope.module.site(function.node)
    return None


def _step_back(facts: Facts, place: Place) -> Place | None:
    node, parts = place.site.node, place.parts
    if isinstance(node, ast.Name | ast.Attribute) and (bound := _binding(facts, place)):
        return bound
    if isinstance(node, ast.Attribute):
        return _option(facts, place) or _operand(facts, place)
    if isinstance(node, ast.Call):
        return _through_a_call(facts, place, node)
    if isinstance(node, ast.Tuple | ast.List) and parts and node.elts:
        return place.within(node.elts[parts[0] if isinstance(parts[0], int) and parts[0] < len(node.elts) else 0])
    if isinstance(node, ast.Dict) and parts:
        entries = zip(node.keys, node.values, strict=True)
        return next((place.within(x) for key, x in entries if getattr(key, "value", EACH) == parts[0]), None)
    if isinstance(node, ast.ListComp | ast.GeneratorExp) and parts:
        return place.within(node.elt)
    if isinstance(node, ast.Subscript):
        key = node.slice.value if isinstance(node.slice, ast.Constant) else EACH
        is_an_item = not isinstance(node.slice, ast.Slice | ast.Tuple)
        return place.at(node.value, key) if is_an_item and isinstance(key, int | str | None) else place.at(node.value)
    if isinstance(node, ast.IfExp):
        return place.at(node.body if facts.values(place.site.at(node.body)) else node.orelse)
    return _operand(facts, place) if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.Starred) else None


def _operand(facts: Facts, place: Place) -> Place | None:
    """The data that it is computed from, or else a number that is not written out."""
    given = [x for x in operands_of(place.site) if not is_a(x, ast.Constant) and not facts.name(x)]
    data = [x for x in given if any(isinstance(value, Node | Seq) for value in facts.values(x)[-1:])]
    named = (x for x in data or given if any(isinstance(part.node, ast.Name) for part in x.walk()))
    return next((place.at(x.node) for x in named), None)


def _through_a_call(facts: Facts, place: Place, call: ast.Call) -> Place | None:
    name, site, parts = last_name(call.func), place.site, place.parts
    field = parts[1] if len(parts) > 1 and isinstance(parts[1], int) else None
    if field is not None and call.args and name in ("enumerate", "zip", "TensorDataset"):
        is_listed = name != "enumerate" and field < len(call.args) and not isinstance(call.args[0], ast.Starred)
        rest = parts[2:] if is_listed or name == "enumerate" else parts[1:]
        return Place(site.at(call.args[field if is_listed else 0]), place.stack, (EACH, *rest))
    if name == "next" and call.args:
        return place.at(call.args[0], EACH)
    if facts.callee(site) == "torch.load":
        saves = (x for x in facts.calls("save") if facts.callee(x) == "torch.save" and x.node.args)
        return next((Place(x.at(x.node.args[0]), (), parts) for x in saves), None)
    if name == "DataLoader" and parts and (collate := keyword(site.at(call), "collate_fn")):
        return _result(facts, replace(place, parts=parts[1:]), definition_of(facts, collate))
    if parts and (item := definition_of(facts, site, "__getitem__")):
        return _result(facts, replace(place, parts=parts[1:]), item)
    function = definition_of(facts, site.at(call.func))
    return _operand(facts, place) if function is None else _result(facts, place, function)


def _result(facts: Facts, call: Place, function: AnySite | None) -> Place | None:
    """The `return` that gave it. A function that has ended without one stands for its None."""
    if function is None or getattr(function.node, "name", "") == "__init__":
        return None
    exits = (x for x in function.walk() if isinstance(x.node, ast.Return | ast.Yield) and x.scope is function)
    results = [x.at(value) for x in exits if (value := getattr(x.node, "value", None))]
    is_none = facts.values(call.site)[-1:] == [NONE] or "NoneType" in (facts.failure.error if facts.failure else "")
    nones = [x for x in results if x.text == "None" or facts.values(x)[-1:] == [NONE]]
    if is_none and (nones or facts.values(call.site)[-1:] == [NONE]):
        return Place(nones[0] if nones else function, (*call.stack, call.site))
    last = max((x for x in results if _has_run(facts, x)), key=lambda x: x.start, default=None)
    is_yielded = last is not None and is_a(last.parent, ast.Yield)
    return Place(last, (*call.stack, call.site), call.parts[is_yielded:]) if last else None


def _has_run(facts: Facts, site: AnySite) -> bool:
    """A run notes no constant, so what is made of constants alone may have run."""
    watched = [x for x in site.walk() if isinstance(x.node, ast.Call) or variable(x.node)]
    loads = [x for x in watched if not isinstance(getattr(x.node, "ctx", None), ast.Store)]
    return not loads or any(map(facts.values, loads))


def _binding(facts: Facts, place: Place) -> Place | None:
    use, name = place.site, variable(place.site.node)
    if name is None:
        return None
    for scope in _scopes_of(use, name):
        bindings = places_in(scope).bindings.get(name, ())
        own = [x for x in bindings if (x.scope is scope or is_a(scope, ast.ClassDef)) and not _is_an_update(x)]
        if binding := _latest(facts, own, use):
            stack = place.stack if binding.scope is use.scope else ()
            return _filled(facts, place, scope, name) or _bound_value(facts, Place(binding, stack, place.parts))
    return None


def _scopes_of(use: AnySite, name: str) -> Iterator[AnySite]:
    scope = use.scope
    if (cls := class_of(use)) and name.startswith(f"{receiver_name(use)}."):
        yield cls
        return
    yield scope
    while not is_a(scope, ast.Module):
        yield (scope := scope.scope)


def _is_an_update(binding: AnySite) -> bool:
    return is_a(binding.parent, ast.AugAssign)


def _latest(facts: Facts, bindings: Sequence[AnySite], use: AnySite) -> AnySite | None:
    """Of those that ran and may have given its last value, the nearest above it."""
    is_none = facts.values(use)[-1:] == [NONE]

    def rank(binding: AnySite) -> tuple[bool, bool, bool, int]:
        statement = binding.statement
        value = statement.at(statement.node.value) if is_a(statement, ast.Assign) else None
        gave_none = value is not None and (value.text == "None" or facts.values(value)[-1:] == [NONE])
        is_above = binding.scope is use.scope and (value or binding).end <= use.start
        return value is None or _has_run(facts, value), value is None or gave_none == is_none, is_above, binding.start

    return max(bindings, key=rank, default=None)


def _appends(scope: AnySite, name: str) -> list[Site[ast.Call]]:
    calls = (x.parent.parent for x in places_in(scope).reads.get(name, ()))
    return [x for x in calls if is_a(x, ast.Call) and method_call(x, "append", "appendleft") and x.node.args]


def _filled(facts: Facts, place: Place, scope: AnySite, name: str) -> Place | None:
    """The items of a list come from where it is appended to."""
    has_items = place.parts or any(isinstance(x, Seq) and x.items for x in facts.values(place.site)[-1:])
    call = next((x for x in _appends(scope, name) if facts.values(x)), None) if has_items else None
    return Place(call.at(call.node.args[0]), (), place.parts[1:]) if call else None


def _unfilled(facts: Facts, place: Place, made: Place) -> Iterator[Place]:
    """The test or the loop that has kept a list empty, or a variable as it began."""
    name = variable(place.site.node)
    scope = class_of(made.site) if name and "." in name else made.site.scope
    if name is None or scope is None:
        return
    changes = [*_appends(scope, name), *places_in(scope).bindings.get(name, ())]
    changes = [x for x in changes if is_a(scope, ast.ClassDef) or x.scope is scope]
    later = [x.statement for x in changes if not made.site.statement.contains(x) and x.start > made.site.start]
    idle = (x for x in later if not _has_run(facts, x) and x.start < place.site.start)
    if not any(_has_run(facts, x) for x in later):
        around = (y.node for x in idle for y in x.ancestors())
        guards = (x for x in around if isinstance(x, ast.If | ast.For | ast.While))
        heads = (made.site.at(x.iter if isinstance(x, ast.For) else x.test) for x in guards)
        yield from islice((Place(x) for x in heads if _has_run(facts, x)), 1)


def _bound_value(facts: Facts, target: Place) -> Place | None:
    site, parts = target.site, target.parts
    if is_a(site, ast.arg):
        return _argument(facts, target, site.node.arg)
    while isinstance(targets := site.parent.node, ast.Tuple | ast.List):
        site, parts = site.parent, ([x is site.node for x in targets.elts].index(True), *parts)
    binder, whole = site.parent.node, replace(target, parts=parts)
    if isinstance(binder, ast.For | ast.comprehension):
        return whole.at(binder.iter, EACH)
    if isinstance(binder, ast.Assign | ast.AnnAssign | ast.NamedExpr) and binder.value:
        return whole.at(binder.value)
    return None


def _argument(facts: Facts, parameter: Place, name: str) -> Place | None:
    function, stack = parameter.site.scope, parameter.stack
    is_on_the_stack = bool(stack) and _may_call(facts, stack[-1], function)
    callers = (x for x in facts.reached(ast.Call) if definition_of(facts, x.at(x.node.func)) is function)
    call = stack[-1] if is_on_the_stack else next(callers, None)
    names = parameters_of(function)[bool(receiver_name(parameter.site)) :]
    if not is_a(call, ast.Call) or name not in names or not isinstance(function.node, ast.FunctionDef | ast.Lambda):
        return None
    passed = dict(zip(names, call.node.args, strict=False)) | {x.arg or "": x.value for x in call.node.keywords}
    if name in passed:
        return Place(call.at(passed[name]), stack[:-1] if is_on_the_stack else (), parameter.parts)
    signature = function.node.args
    defaults = dict(zip((x.arg for x in signature.args[::-1]), signature.defaults[::-1], strict=False))
    return parameter.at(defaults[name]) if name in defaults else None


def _may_call(facts: Facts, call: AnySite, function: AnySite) -> bool:
    """A library may stand between them, as a Sequential does. It then passes on what it was given."""
    return is_a(call, ast.Call) and definition_of(facts, call.at(call.node.func)) in (function, None)


def _option(facts: Facts, place: Place) -> Place | None:
    """`args.batch_size` is set where the option is added."""
    flag = re.escape(last_name(place.site.node)).replace("_", "[-_]")
    calls = (x for x in facts.calls("add_argument") if re.search(rf"[\"']--{flag}[\"']", x.text))
    return next((Place(x) for x in calls), None)
