"""Whether `Variable(x)` or `x.data` needs a `detach()` in its place."""

from __future__ import annotations

import ast

from rlfix.kit.code import (
    AnySite,
    calls_in,
    definition,
    has_stars,
    is_a,
    keyword,
    method_call,
    parameters_of,
    places_in,
    variable,
)
from rlfix.kit.facts import FACTORIES, TYPED_CONSTRUCTORS, VARIABLE, Facts, Node, has_no_graph, is_fresh

from ._callers import argument, calls_of

_KEEP_GRAPHLESS = ("unsqueeze", "squeeze", "view", "float", "double", "long", "cuda", "cpu", "to", "type", "t")


def is_redundant(facts: Facts, wrapper: AnySite, inner: AnySite) -> bool:
    """Whether `wrapper`, a detached `inner`, is as good as `inner`."""
    if _is_new_noise(facts, inner) or _is_made_here(facts, inner):
        return True
    if not has_no_graph(facts, inner):
        is_graphless = _is_only_an_operand(wrapper) and (
            _is_given_no_graph(facts, inner) or _is_a_constant(facts, inner)
        )
        return is_graphless and not any(map(_is_changed, _tensors(facts, wrapper)))
    if is_fresh(facts, inner) or method_call(inner, "detach"):
        return True
    originals = _tensors(facts, inner)
    related = (*_tensors(facts, wrapper), *originals, *(original.storage for original in originals))
    return not _is_kept(wrapper) and not any(map(_is_changed, related))


def _is_made_here(facts: Facts, site: AnySite) -> bool:
    """As in `torch.zeros(3).unsqueeze(0)`, which has no graph even where the analysis did not get to it."""
    while receiver := method_call(site, *_KEEP_GRAPHLESS):
        site = receiver
    if not is_a(site, ast.Call) or has_stars(site.node) or keyword(site, "requires_grad") or keyword(site, "out"):
        return False
    if facts.callee(site).removeprefix("torch.") in FACTORIES - {"normal"} | {"from_numpy"}:
        return True
    function, given = definition(site.at(site.node.func)).node, [definition(site.at(x)) for x in site.node.args]
    choices = (function.body, function.orelse) if isinstance(function, ast.IfExp) else (function,)
    names = {facts.name(site.at(x)).removeprefix("torch.").removeprefix("cuda.") for x in choices}
    return names <= set(TYPED_CONSTRUCTORS) and all(is_a(x, ast.List) or method_call(x, "tolist") for x in given)


def _is_a_constant(facts: Facts, site: AnySite) -> bool:
    """Whether it is a global, or a buffer of `self`, that only ever holds new tensors and is only computed with."""
    name, places = variable(site.node) or "", places_in(site.at(site.module.tree))
    owner, _, attribute = name.rpartition(".")
    values = [
        getattr(x.parent.node, "value", None) if is_a(x.parent, ast.Assign) else None for x in places.bindings[name]
    ]
    buffers = [x for x in calls_in(site.at(site.module.tree), "register_buffer") if owner and attribute in x.text]
    values += [call.node.args[1] for call in buffers if len(call.node.args) > 1]
    if not name or not values or (owner and (owner != "self" or not buffers)):
        return False
    is_computed_with = (is_a(x.parent, ast.BinOp) or facts.callee(x.parent) == VARIABLE for x in places.reads[name])
    return all(is_computed_with) and all(x and _is_made_here(facts, site.at(x)) for x in values)


def _is_new_noise(facts: Facts, site: AnySite) -> bool:
    """As in `kind(*shape).uniform_()`: a tensor that is made only to be filled, by whatever constructor."""
    made = method_call(site, "uniform_", "normal_")
    if not is_a(made, ast.Call) or not isinstance(made.node.func, ast.Name) or made.node.keywords:
        return False
    parameters = getattr(made.scope.node, "args", None)
    defaults = zip(reversed(parameters.args), reversed(parameters.defaults), strict=False) if parameters else ()
    default = next((value for name, value in defaults if name.arg == made.node.func.id), None)
    return default is not None and facts.name(made.at(default)).removeprefix("torch.") in TYPED_CONSTRUCTORS


def _is_only_an_operand(wrapper: AnySite) -> bool:
    """It goes straight into a call or into arithmetic, so no variable can show that it is the same object."""
    user = wrapper.parent
    return is_a(user, ast.BinOp) or (is_a(user, ast.Call) and getattr(user.node.func, "attr", "") != "append")


def _is_given_no_graph(facts: Facts, site: AnySite, depth: int = 3) -> bool:
    """Whether it is a parameter, or a view of one, for which every caller passes a tensor with no graph."""
    while receiver := method_call(site, *_KEEP_GRAPHLESS):
        site = receiver
    if has_no_graph(facts, site):
        return True
    name, function = variable(site.node) or "", site.scope
    if not depth or name not in parameters_of(function) or len(places_in(function).bindings[name]) != 1:
        return False
    uses = (use.parent for use in places_in(function).reads[name])
    if any(getattr(use.node, "attr", "").endswith(("_", "requires_grad")) or _is_stored(use) for use in uses):
        return False
    calls = calls_of(facts, function)
    given = (argument(call, function, name) for call in calls or ())
    # A function that nothing here calls is there for a caller elsewhere, who may rely on the cut.
    return bool(calls) and all(x and _is_given_no_graph(facts, x, depth - 1) for x in given)


def _is_stored(site: AnySite) -> bool:
    return isinstance(getattr(site.node, "ctx", None), ast.Store)


def _tensors(facts: Facts, site: AnySite) -> list[Node]:
    return [value for value in (*facts.always(site), *facts.values(site)) if isinstance(value, Node)]


def _is_kept(site: AnySite) -> bool:
    """Returned, or stored in an object, so that what becomes of it cannot be seen."""
    if is_a(site.parent, ast.Return) or is_a(site.parent.parent, ast.Return):
        return True
    targets = getattr(site.parent.node, "targets", ())
    return any(not isinstance(target, ast.Name | ast.Tuple) for target in targets)


def _is_changed(node: Node) -> bool:
    """Given a graph or another shape in place, which a detached twin would not have been."""
    while successor := node.successor:
        if successor.graph is not False or successor.shape != node.shape or not successor.op.endswith("_"):
            return True
        node = successor
    return False
