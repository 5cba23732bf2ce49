"""Functions that were seen to touch no tensor: loggers, environments, containers. Most of a project's code is that."""

from __future__ import annotations

from rlfix.analysis.interpreter.state.exposure import reach_of
from rlfix.analysis.interpreter.state.machine import Machine
from rlfix.analysis.model.arguments import Arguments
from rlfix.analysis.model.values import Function

ALLOWANCE = 1_000  # expressions evaluated in such a function, from one start, before it is no longer followed


def counts(machine: Machine) -> tuple[int, int, int]:
    return machine.budget, machine.tensors, machine.updates


def note_cost(machine: Machine, function: Function, counts_before: tuple[int, int, int]) -> None:
    budget, tensors, updates = counts_before
    spent = machine.spent_without_tensors.get(function.node, 0)
    is_plain = spent is not None and (machine.tensors, machine.updates) == (tensors, updates)
    machine.spent_without_tensors[function.node] = (spent or 0) + budget - machine.budget if is_plain else None


def has_nothing_to_show(machine: Machine, function: Function, arguments: Arguments) -> bool:
    """Whether it has used up its allowance, and this call too can reach no tensor."""
    if machine.surveying or (machine.spent_without_tensors.get(function.node) or 0) < ALLOWANCE:
        return False
    return not any(node.kind == "tensor" for node in reach_of([function, *arguments.all]).nodes)
