"""The parts of a program that a stopped run did not get to."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from rlfix.analysis.code.module import FUNCTIONS, AnySite, Module
from rlfix.analysis.code.scopes import is_main_guard
from rlfix.repair.evidence.observation import Observation
from rlfix.repair.rules.result import Unseen

_ONLY_REPORTS = {"print", "format", "item", "len", "str", "int", "float", "round", "mean", "sum", "time", "join"}
_ONLY_REPORTS |= {"info", "debug", "warn", "warning", "log", "add_scalar", "set_description", "set_postfix"}


def never_ran(run: Observation) -> tuple[Unseen, ...]:
    """The first statement of each stretch that calls something and did not run, in the functions that did run."""
    if run.is_whole or run.failure or run.learner is None:
        return ()
    begun = {site for course in run.courses for path, _, _ in course.trace.passes for site in path}
    begun.update(site for trace in run.facts.traces for site in trace.values)
    ran = {above.node for site in begun for above in (site, *site.ancestors())}
    calls = {site.node for site in begun}
    # The run may have been stopped in a call, with only its arguments worked out.
    ran -= {x for x in ran if isinstance(x, ast.Expr) and isinstance(x.value, ast.Call) and x.value not in calls}
    training = dict.fromkeys(site.scope for step in run.steps for site in step.path)
    others = dict.fromkeys(site.scope for path, _, _ in run.learner.trace.passes for site in path)
    scopes = [scope for scope in {**training, **others} if not isinstance(scope.node, ast.Lambda)]
    stretches = (site for scope in scopes for site in _stretches(scope.module, getattr(scope.node, "body", ()), ran))
    return tuple(Unseen(site.position, site.text.splitlines()[0].strip()) for site in stretches)


def _stretches(module: Module, block: Sequence[ast.stmt], ran: set[ast.AST]) -> Iterator[AnySite]:
    is_told = False
    for statement in block:
        if isinstance(statement, (*FUNCTIONS, ast.ClassDef, ast.Raise, ast.Assert)):
            continue
        if statement in ran or isinstance(statement, ast.Try):
            is_told = False
            if not is_main_guard(module, statement) or not ran.isdisjoint(getattr(statement, "body", ())):
                for part in ("body", "orelse", "finalbody"):
                    yield from _stretches(module, getattr(statement, part, ()), ran)
        elif not is_told and _does_work(statement):
            is_told = True
            yield module.site(statement)


def _does_work(statement: ast.stmt) -> bool:
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(getattr(callee, "attr", getattr(callee, "id", "")) not in _ONLY_REPORTS for callee in calls)
