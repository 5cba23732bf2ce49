"""Reads the arguments of a call."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rlfix.kit.code import AnySite, has_stars, is_a, method_call
from rlfix.kit.facts import Facts

from ._calls import Call, function_calls, last_names, method_calls

_PURE_FUNCTIONS = ("float", "int", "len", "abs", "min", "max", "numpy.sqrt")
_PURE_METHODS = ("item", "detach", "size", "t", "transpose", "unsqueeze", "view")


def bind(call: Call, parameters: Sequence[str]) -> dict[str, AnySite] | None:
    """The arguments by name, or None if they cannot be seen or do not fit."""
    given = dict(zip(parameters, call.node.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.node.keywords if keyword.arg in parameters}
    if has_stars(call.node) or len(given) != len(call.node.args) + len(call.node.keywords):
        return None
    return {name: call.at(node) for name, node in given.items()}


def flag(arguments: Mapping[str, AnySite], name: str, default: bool) -> bool | None:
    """A switch that is left out or written as a literal; else None."""
    if name not in arguments:
        return default
    node = arguments[name].node
    return bool(node.value) if isinstance(node, ast.Constant) and node.value in (True, False) else None


def may_have_effects(facts: Facts, site: AnySite) -> bool:
    """Whether dropping the expression, or evaluating it at another time, might change the program."""
    calls = (part for part in site.walk() if is_a(part, ast.Call) and not method_call(part, *_PURE_METHODS))
    return any(name not in _PURE_FUNCTIONS and not name.startswith("math.") for name in map(facts.callee, calls))


@dataclass(frozen=True)
class OldCall:
    """A call of one of torch's old functions, written as a function or as a tensor's method."""

    site: Call
    name: str
    receiver: AnySite | None = None

    def bind(self, parameters: Sequence[str]) -> dict[str, AnySite] | None:
        """The arguments by name, if the first is among them."""
        if self.receiver is None:
            given = bind(self.site, parameters)
            return given if given and parameters[0] in given else None
        rest = bind(self.site, parameters[1:])
        return None if rest is None else {parameters[0]: self.receiver, **rest}


def old_calls(facts: Facts, names: Collection[str], methods: Collection[str]) -> Iterator[OldCall]:
    for call in function_calls(facts, last_names(names)):
        if (name := facts.callee(call)) in names:
            yield OldCall(call, name)
    for call, receiver, method in method_calls(facts, methods):
        if not facts.name(receiver) and facts.is_tensor(receiver):
            yield OldCall(call, f"torch.{method}", receiver)
