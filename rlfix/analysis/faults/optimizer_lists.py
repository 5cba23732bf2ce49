"""Which networks the author has handed to an optimizer one by one."""

from __future__ import annotations

import ast

from rlfix.analysis.autograd.graph import Parameters
from rlfix.analysis.code.scopes import spelled_out
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import method_call
from rlfix.analysis.model.networks import parameters
from rlfix.analysis.model.values import is_module


def are_listed_by_name(facts: Facts, starved: Parameters) -> bool:
    """Whether a whole `network.parameters()` is among these. A wrapper's also brings teachers and frozen parts."""
    places = {node.path for node in starved}
    return any(network <= places for network in facts.source.once(_listed))


def _listed(facts: Facts) -> list[set[object]]:
    """Each network as the places where its parameters are made, which a run and the source agree on."""
    optimizers = (call for call in facts.everywhere(ast.Call) if facts.callee(call).startswith("torch.optim."))
    receivers = (method_call(part, "parameters") for call in optimizers for part in spelled_out(call))
    modules = (value for receiver in receivers if receiver for value in facts.values(receiver) if is_module(value))
    networks: list[set[object]] = [{node.path for node in parameters(module)} for module in modules]
    return [network for network in networks if network]
