"""Chooses where the interpreter starts: at every file that leads to the ones asked about, whether named or not."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rlfix.analysis.code.module import Module
from rlfix.analysis.code.project import Project
from rlfix.analysis.interpreter.program import Followed, Interpreter
from rlfix.analysis.interpreter.worth_following import is_worth_following
from rlfix.analysis.model.trace import Failure, Trace


def follow(project: Project, modules: Sequence[Module], failure: Failure | None) -> list[Trace]:
    """The traces that pass through these files. What one file yields depends only on the files that import it."""
    importers = project.importers(module.path for module in modules)
    failed = {site.module.path for site in failure.path} if failure else set()
    on_gpu = failure is not None and "cuda" in failure.error.lower()
    followed: dict[Path, Followed] = project.kept((Followed, on_gpu, *sorted(failed)), dict)
    above = {path for module in modules for path in importers.above(module.path)}
    paths = importers.callers_first(path for path in above if importers.has_tensors(path) or path in failed)
    waiting = [module for path in paths if path not in followed and (module := project.readable(path))]
    interpreters = [Interpreter(project, module, on_gpu=on_gpu) for module in waiting]
    # Files that import one another are all followed from the top before any function is followed on its own.
    for interpreter in interpreters:
        script = interpreter.follow_script()
        followed[interpreter.module.path] = Followed([script], interpreter.reached, interpreter.called_blindly)
    for interpreter in interpreters:
        path = interpreter.module.path
        callers = [followed[caller] for caller in importers.above(path) - {path} if caller in followed]
        wanted = _all if path in failed else partial(is_worth_following, project, interpreter.module)
        followed[path].traces.extend(interpreter.follow_the_rest(callers, wanted))
    asked = set(modules)
    traces = (trace for path in paths if path in followed for trace in followed[path].traces)
    return [trace for trace in traces if not asked.isdisjoint(trace.modules)]


def _all(node: ast.AST) -> bool:
    return True
