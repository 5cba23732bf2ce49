"""What the libraries that own a training loop do with the user's code. Each has one file, and one `Contract`."""

from __future__ import annotations

from rlfix.analysis.interpreter.frameworks import accelerate, hydra, lightning, marimo, stable_baselines, transformers
from rlfix.analysis.interpreter.frameworks.contract import Driver
from rlfix.analysis.interpreter.state.machine import Machine
from rlfix.analysis.model.arguments import Arguments
from rlfix.analysis.model.values import Bound, External, Function, Instance, Value

__all__ = ["TRAINING_HOOKS", "Driver", "attribute", "call", "driver_of"]

_CONTRACTS = [x.CONTRACT for x in (accelerate, hydra, lightning, marimo, stable_baselines, transformers)]
_FUNCTIONS = {name: function for contract in _CONTRACTS for name, function in contract.functions.items()}
_METHODS = {kind: methods for contract in _CONTRACTS for kind, methods in contract.methods.items()}
_ATTRIBUTES = {kind: attributes for contract in _CONTRACTS for kind, attributes in contract.attributes.items()}
_DRIVERS = {hook: driver for contract in _CONTRACTS for hook, driver in contract.drivers.items()}
TRAINING_HOOKS = frozenset(name for _, name in _DRIVERS)


def call(machine: Machine, callee: Value, arguments: Arguments) -> Value | None:
    """None where no contract covers the call."""
    if isinstance(callee, External):
        if callee.name in _METHODS:
            made = Instance(callee.name, site=machine.site)
            machine.call(Bound(made, "__init__"), arguments)
            return made
        return _FUNCTIONS[callee.name](machine, arguments) if callee.name in _FUNCTIONS else None
    if isinstance(callee, Instance):
        callee = Bound(callee, "__call__")
    if isinstance(callee, Bound) and isinstance(callee.receiver, Instance) and isinstance(callee.method, str):
        method = _METHODS.get(callee.receiver.kind, {}).get(callee.method)
        return method(machine, callee.receiver, arguments) if method else None
    return None


def attribute(machine: Machine, owner: Instance, name: str) -> Value | None:
    read = _ATTRIBUTES.get(owner.kind, {}).get(name)
    return read(machine, owner) if read else None


def driver_of(method: Function) -> Driver | None:
    return _DRIVERS.get((method.owner.external_base, method.name)) if method.owner else None
