"""Layers that a module keeps in plain lists, where torch does not find them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rlfix.analysis.code.module import AnySite, Site
from rlfix.analysis.code.scopes import receiver_name, variable
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.networks import modules_in, parameters
from rlfix.analysis.model.operations import FUNCTIONAL
from rlfix.analysis.model.values import Instance, Node, Seq, Value, is_module, is_sequence, is_tensor, options


@dataclass(frozen=True)
class LayerList:
    target: AnySite  # `self.layers`
    value: AnySite  # what it is first given
    weights: frozenset[Node]  # those that are no parameters of the module by another way
    holds_only_layers: bool


def layer_lists(facts: Facts, constructor: AnySite) -> list[LayerList]:
    """Those that this `__init__` makes. Only the source shows what a list holds."""
    found = []
    for target, value in _attributes(constructor):
        owners = filter(is_module, facts.values(target.at(target.node.value)))
        held = [(owner, item) for owner in owners for item in _items(owner, target.node.attr)]
        if weights := frozenset(x for owner, item in held for x in set(_weights(item)) - set(parameters(owner))):
            found.append(LayerList(target, value, weights, all(is_module(item) for _, item in held)))
    return found


def has_no_parameters(module: Instance) -> bool:
    """A layer from outside the tables, or an attribute that is not known, may hold some."""
    is_known = all(
        part.kind == "torch.nn.Module" or part.kind.rpartition(".")[2] in FUNCTIONAL for part in modules_in(module)
    )
    held = (option for part in modules_in(module) for value in part.slots.values() for option in options(value))
    return is_known and not any(parameters(module)) and None not in map(is_tensor, held)


def _attributes(constructor: AnySite) -> Iterator[tuple[Site[ast.Attribute], AnySite]]:
    for statement in constructor.walk():
        match statement.node:
            case ast.Assign([ast.Attribute() as target], value) | ast.AnnAssign(
                ast.Attribute() as target, _, ast.expr() as value
            ) if variable(target.value) == receiver_name(statement):
                yield statement.at(target), statement.at(value)


def _items(owner: Instance, name: str) -> list[Value]:
    held = owner.slots.get(name)
    return [option for item in held.items for option in options(item)] if is_sequence(held, "list") else []


def _weights(item: Value) -> Iterator[Node]:
    if is_module(item):
        yield from parameters(item)
    elif isinstance(item, Seq):
        yield from (weight for inner in item.items if is_module(inner) for weight in parameters(inner))
