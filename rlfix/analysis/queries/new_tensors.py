"""Whether an expression gives a tensor with no graph, or a new one, for every caller of its function."""

from __future__ import annotations

import ast
from collections import Counter

from rlfix.analysis.autograd.graph import upstream
from rlfix.analysis.autograd.roles import DETACHES
from rlfix.analysis.code.module import AnySite, Module, Site, is_a
from rlfix.analysis.code.scopes import bound_names
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import method_call
from rlfix.analysis.model.operations import CASTS, FACTORIES, MOVES, TYPED_CONSTRUCTORS
from rlfix.analysis.model.values import Node, Value, is_tensor
from rlfix.analysis.queries.tensor_by_use import owns_tensor_data

_TYPED = {f"{package}.{name}" for package in ("torch", "torch.cuda") for name in TYPED_CONSTRUCTORS}
_FACTORIES = {f"torch.{name}" for name in FACTORIES - {"normal"}}
_NUMPY_MAKERS = ("numpy.zeros", "numpy.ones", "numpy.array", "numpy.random.normal", "numpy.random.randint")


def has_no_graph(facts: Facts, site: AnySite) -> bool:
    if method_call(site, "detach") or is_constructed(facts, site):
        return True
    if is_a(site, ast.Attribute) and site.node.attr == "data":
        return owns_tensor_data(facts, site)  # that of a packed sequence, or of any other object, may have a graph
    if getattr(site.node, "attr", "") == "grad":
        return "create_graph" not in site.module.text
    if any(getattr(value, "graph", None) is not False for value in facts.values(site)):
        return False
    values = facts.always(site)
    return bool(values) and all(isinstance(value, Node) and _is_constant(value) for value in values)


def _is_constant(node: Node) -> bool:
    """Under `no_grad` everything looks constant, but a parameter, or a view of it, still requires a gradient."""
    if node.graph is not False or node.op == "parameter":
        return False
    history = upstream([node], lambda x: () if x.op in DETACHES else x.inputs)
    return not any(x.muted for x in history)


def is_fresh(facts: Facts, site: AnySite) -> bool:
    """Whether the expression makes a new tensor, which can be given a graph without any other getting one."""
    if is_constructed(facts, site):
        return True
    if isinstance(site.node, ast.IfExp):
        return is_fresh(facts, site.at(site.node.body)) and is_fresh(facts, site.at(site.node.orelse))
    values = facts.always(site)
    if method_call(site, *MOVES, *CASTS, "contiguous") or any(map(_shares_its_source, values)):
        source = getattr(site.node.func if isinstance(site.node, ast.Call) else site.node, "value", None)
        return isinstance(source, ast.expr) and is_fresh(facts, site.at(source))
    return bool(values) and all(isinstance(x, Node) and x.site is site and x.op != "unknown" for x in values)


def _shares_its_source(value: Value) -> bool:
    """A view, the result of an in-place method, or a conversion that may have had nothing to do."""
    return isinstance(value, Node) and (value.op in MOVES or (value.base is not None and value.op not in DETACHES))


def is_constructed(facts: Facts, site: AnySite) -> bool:
    """Told from the spelling, which spares following the function."""
    if not is_a(site, ast.Call):
        return False
    if receiver := method_call(site, "zero_", "normal_", "uniform_", "resize_"):
        return is_constructed(facts, receiver)
    if receiver := method_call(site, "fill_"):
        return _is_given_no_tensor(facts, site) and is_constructed(facts, receiver)
    if facts.callee(site) in _FACTORIES:
        return all(given.arg in ("size", "dtype", "device") for given in site.node.keywords)
    if receiver := method_call(site, "new"):
        is_typed = getattr(receiver.node, "attr", "") == "data" or bool(facts.is_tensor(receiver))
    else:
        is_typed = _is_tensor_type(facts, site.at(site.node.func))
    return is_typed and _is_given_no_tensor(facts, site)


def _is_given_no_tensor(facts: Facts, call: Site[ast.Call]) -> bool:
    """`FloatTensor(x)` shares the storage and the graph of a tensor `x`. Several arguments can only be sizes."""
    if call.node.keywords:
        return False
    plain = [given for given in call.node.args if not isinstance(given, ast.Starred)]
    if len(plain) > 1:
        return True
    if not plain:
        return not call.node.args
    return _is_no_tensor(facts, call.at(plain[0]))


def _is_no_tensor(facts: Facts, site: AnySite) -> bool:
    if isinstance(site.node, ast.Constant | ast.List | ast.ListComp) or method_call(site, "size"):
        return True
    if is_a(site, ast.Subscript) and getattr(site.node.value, "attr", "") == "shape":
        return True
    if facts.callee(site) in _NUMPY_MAKERS:
        return True
    return {is_tensor(value) for value in facts.always(site)} == {False}


def _is_tensor_type(facts: Facts, site: AnySite) -> bool:
    if is_a(site, ast.Name) and (site.module, site.node.id) in facts.once(_chosen_types):
        return True
    return facts.name(site) in _TYPED


def _chosen_types(facts: Facts) -> set[tuple[Module, str]]:
    """The names that are bound once, as in `Tensor = torch.cuda.FloatTensor if cuda else torch.FloatTensor`."""
    found: set[tuple[Module, str]] = set()
    for module in facts.modules:
        names = [name for statement in module.tree.body if (name := _chosen_type(facts, module.site(statement)))]
        if names and not module.has_star_import:
            bindings = Counter(bound_names(module.tree))
            found.update((module, name) for name in names if bindings[name] == 1)
    return found


def _chosen_type(facts: Facts, statement: AnySite) -> str | None:
    if not is_a(statement, ast.Assign) or not isinstance(choice := statement.node.value, ast.IfExp):
        return None
    branches = (statement.at(choice.body), statement.at(choice.orelse))
    is_type = all(branch.text.endswith("Tensor") and facts.name(branch) in _TYPED for branch in branches)
    return getattr(statement.node.targets[0], "id", None) if is_type else None
