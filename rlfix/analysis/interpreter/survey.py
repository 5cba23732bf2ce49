"""What an expression gives whoever calls its function. Each function is looked at only when it is asked about."""

from __future__ import annotations

import ast

from rlfix.analysis.code.module import AnySite, Module
from rlfix.analysis.code.project import Project
from rlfix.analysis.code.scopes import is_main_guard
from rlfix.analysis.interpreter.program import Interpreter
from rlfix.analysis.model.trace import Trace
from rlfix.analysis.model.values import External, Value


class Survey:
    def __init__(self, project: Project, module: Module) -> None:
        self._project, self._module = project, module
        self._interpreter: Interpreter | None = None
        self._values: dict[AnySite, list[Value]] = {}
        self._done: set[AnySite] = set()
        # What a script does costs most to follow, and bears on no function: what it shares with them is blurred.
        self._left_out = {
            x for x in module.tree.body if isinstance(x, ast.For | ast.While | ast.Expr) or is_main_guard(module, x)
        }

    def values(self, site: AnySite) -> list[Value]:
        around: set[ast.AST] = {above.node for above in site.ancestors()}
        needs_script = bool(around & self._left_out) or isinstance(site.scope.node, ast.Module)
        if self._left_out and needs_script:
            self._left_out, self._interpreter = set(), None
        if self._interpreter is None:
            self._interpreter = self._follow_top_level()
        if site.scope not in self._done:
            self._done.add(site.scope)
            for trace in self._interpreter.follow_functions(around.__contains__):
                self._keep(trace)
        return self._values.get(site, [])

    def _follow_top_level(self) -> Interpreter:
        interpreter = Interpreter(self._project, self._module, surveying=True)
        body = [statement for statement in self._module.tree.body if statement not in self._left_out]
        self._done.clear()
        self._keep(interpreter.follow_script(body))
        return interpreter

    def _keep(self, trace: Trace) -> None:
        for site, seen in trace.values.items():
            # Where the budget ran out, a later iteration might have given something else.
            kept = seen if not trace.spent else [value for value in seen if isinstance(value, External)]
            self._values.setdefault(site, []).extend(kept)
