"""The setting that seems to say how long a program collects experience before it first trains."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.analysis.code.module import AnySite, is_a
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.phrases import line_of, quoted
from rlfix.analysis.model.trace import Backward
from rlfix.analysis.model.values import Const, Setting

_LONG = 500  # environment steps


def warm_up(facts: Facts) -> str:
    """In words, or "". It is the greatest number that a test on the way to the first backward call compares with."""
    calls = (next(trace.every(Backward), None) for trace in facts.traces)
    tests = dict.fromkeys(test for call in calls if call for site in call.path for test in _tests_before(site))
    bounds = [(number, site) for test in tests for site in _compared(test) for number in _numbers(facts, site)]
    number, site = max(bounds, key=lambda bound: bound[0], default=(0, None))
    if site is None or number < _LONG:
        return ""
    is_an_option = any(isinstance(value, Setting) for value in facts.values(site))  # the command may set it
    value = "" if is_a(site, ast.Constant) else f", which is {number:,.0f}{' by default' * is_an_option}"
    return f"training seems to wait for {quoted(site)} at {line_of(site)} of {site.module.path.name}{value}"


def _tests_before(site: AnySite) -> Iterator[AnySite]:
    """Those of the branches around it, and of the early exits and the loops that come before it."""
    for inner in (site, *site.ancestors()):
        if isinstance(inner.node, ast.FunctionDef):
            return
        if is_a(inner, ast.If):
            yield inner.at(inner.node.test)
        block = getattr(inner.parent.node, "body", ())
        for earlier in block[: block.index(inner.node)] if isinstance(block, list) and inner.node in block else ():
            leaves = isinstance(earlier, ast.If) and isinstance(earlier.body[-1], ast.Return | ast.Continue)
            if isinstance(earlier, ast.If | ast.While) and (leaves or isinstance(earlier, ast.While)):
                yield inner.at(earlier.test)
            elif isinstance(earlier, ast.For):
                yield inner.at(earlier.iter)


def _compared(test: AnySite) -> Iterator[AnySite]:
    for part in test.walk():
        if is_a(part, ast.Compare) and isinstance(part.node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            yield from map(part.at, (part.node.left, *part.node.comparators))
        elif is_a(part, ast.Call) and part.text.startswith("range("):
            yield from map(part.at, part.node.args)


def _numbers(facts: Facts, site: AnySite) -> Iterator[float]:
    for value in [Const(site.node.value)] if is_a(site, ast.Constant) else facts.values(site):
        held = value.value if isinstance(value, Const) else value.default if isinstance(value, Setting) else None
        if isinstance(held, int | float):
            yield held
