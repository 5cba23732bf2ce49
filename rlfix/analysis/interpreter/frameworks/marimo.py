"""marimo: a notebook is a file of functions, each of which is given the variables that other ones return."""

from __future__ import annotations

import ast

from rlfix.analysis.interpreter.frameworks.contract import Contract, inert
from rlfix.analysis.interpreter.state.machine import Machine
from rlfix.analysis.model.arguments import Arguments
from rlfix.analysis.model.values import NONE, Function, Instance, Seq, Value


def _run(machine: Machine, app: Instance, arguments: Arguments) -> Value:
    module = machine.frame.scope.module
    cells = [x for x in machine.functions.values() if "cell" in x.decorators and x.scope.module is module]
    variables: dict[str, Value] = {}
    while cells:
        to_come = {name for cell in cells for name in _returned(cell)}
        cell = next((x for x in cells if to_come.isdisjoint(_needed(x))), cells[0])
        cells.remove(cell)
        given = {name: variables[name] for name in _needed(cell) if name in variables}
        result, names = machine.call(cell, Arguments([], given)), _returned(cell)
        if isinstance(result, Seq) and result.content.exact and len(result.items) == len(names):
            variables.update(zip(names, result.items, strict=True))
    return NONE


def _needed(cell: Function) -> list[str]:
    return [parameter.arg for parameter in cell.node.args.args]


def _returned(cell: Function) -> list[str]:
    last = cell.node.body[-1] if isinstance(cell.node.body, list) else None
    parts = last.value.elts if isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple) else []
    return [part.id for part in parts if isinstance(part, ast.Name)]


CONTRACT = Contract(methods={"marimo.App": {"__init__": inert, "cell": inert, "run": _run}})
