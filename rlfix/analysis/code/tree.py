"""Finds nodes in a syntax tree. It works a statement at a time: a walk of the whole tree costs more than parsing it."""

from __future__ import annotations

import ast
import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar, cast

N = TypeVar("N", bound=ast.AST)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
BLOCKS = ("body", "orelse", "finalbody")


def statements_in(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of a block, however deep, without the cost of visiting expressions."""
    pending = block[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        for inner in reversed(_blocks_of(statement)):
            pending += reversed(inner)


def first_line(statement: ast.stmt) -> int:
    """Where a statement begins, with its decorators."""
    if isinstance(statement, DEFINITIONS) and statement.decorator_list:
        return statement.decorator_list[0].lineno
    return statement.lineno


def last_name(node: ast.AST) -> str:
    """`x`, of `x` or of `owner.x`; "" of any other node."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _is_compound(node: ast.AST) -> bool:
    return "body" in node._fields or isinstance(node, ast.Match)


def _clauses_of(node: ast.AST) -> tuple[ast.AST, ...]:
    """The `except` or `case` clauses, which hold blocks and are no statements."""
    return (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))


def _blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if not _is_compound(statement):
        return []
    parts = (statement, *_clauses_of(statement))
    return [block for part in parts for name in BLOCKS if (block := getattr(part, name, None))]


def _by_kind(nodes: Iterable[ast.AST]) -> dict[type, list[ast.AST]]:
    kinds: dict[type, list[ast.AST]] = {}
    for node in nodes:
        kinds.setdefault(type(node), []).append(node)
    return kinds


class TreeIndex:
    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._expressions: dict[ast.stmt, list[ast.AST]] = {}

    def every(self, kind: type[N]) -> Sequence[N]:
        nodes = self._statements_by_kind if issubclass(kind, ast.stmt) else self._expressions_by_kind
        return cast("Sequence[N]", nodes.get(kind, ()))

    def parent_of(self, node: ast.AST) -> ast.AST | None:
        parents = self._parents
        if node not in parents and node is not self._tree:
            for statement in self.statements_on(node.lineno) if hasattr(node, "lineno") else self._statements:
                self.expressions_of(statement)
        return parents.get(node)

    def statements_on(self, line: int) -> list[ast.stmt]:
        """Those that hold a line, from the outermost in."""
        found: list[ast.stmt] = []
        blocks = [self._tree.body]
        for block in blocks:
            not_yet_ended = bisect.bisect_left(block, line, key=lambda statement: statement.end_lineno or 0)
            for statement in block[not_yet_ended:]:
                if first_line(statement) > line:
                    break
                found.append(statement)
                blocks += _blocks_of(statement)
        return found

    def expressions_of(self, statement: ast.stmt) -> list[ast.AST]:
        """All within a statement but the statements of its blocks. Their parents are noted on the way."""
        if statement not in self._expressions:
            parents = self._parents
            found: list[ast.AST] = [statement]
            for parent in found:
                for child in ast.iter_child_nodes(parent):
                    if child._fields and not isinstance(child, ast.stmt):  # operators are shared between nodes
                        parents[child] = parent
                        found.append(child)
            self._expressions[statement] = found[1:]
        return self._expressions[statement]

    @cached_property
    def _statements(self) -> list[ast.stmt]:
        return list(statements_in(self._tree.body))

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        """At first only those of statements and clauses."""
        parents: dict[ast.AST, ast.AST] = {}
        for holder in filter(_is_compound, (self._tree, *self._statements)):
            clauses = _clauses_of(holder)
            parents.update(dict.fromkeys(clauses, holder))
            for part in (holder, *clauses):
                for name in BLOCKS:
                    parents.update(dict.fromkeys(getattr(part, name, ()), part))
        return parents

    @cached_property
    def _statements_by_kind(self) -> dict[type, list[ast.AST]]:
        return _by_kind(self._statements)

    @cached_property
    def _expressions_by_kind(self) -> dict[type, list[ast.AST]]:
        return _by_kind(node for statement in self._statements for node in self.expressions_of(statement))
