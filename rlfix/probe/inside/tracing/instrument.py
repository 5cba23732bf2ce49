"""Passes the value of each expression through a function that returns it unchanged.

A TorchFunctionMode sees neither lists nor `Variable`, `from_numpy` and `FloatTensor`, and cannot tell which
expression held an operand. This does, with exact columns on every version of Python.
"""

from __future__ import annotations

import ast
from typing import Sequence

SEEN, SEEN_CALL, SEEN_ITEM = "__rlfix_seen__", "__rlfix_seen_call__", "__rlfix_seen_item__"
SEEN_EFFECT = "__rlfix_seen_effect__"
EACH, ENTER, AGAIN = "__rlfix_each__", "__rlfix_enter__", "__rlfix_again__"
PATHS: set[str] = set()  # the project's files: their frames are the user's

_WATCHED = (
    ast.Call,
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
    ast.List,
    ast.ListComp,
)
_NOT_EVALUATED = ("annotation", "returns", "pattern", "decorator_list", "type_params")
_EFFECTS = ("print", "append", "appendleft", "extend", "push", "put", "write", "add_scalar")
_COMPILERS = ("jit", "numba", "vectorize", "kernel")  # these decorators read a function's byte code


def instrument(tree: ast.Module, path: str) -> ast.Module:
    PATHS.add(path)
    # A list, not recursion: real code nests deeper than the interpreter's stack allows.
    pending: list[ast.AST] = [tree]
    blocks: list[list[ast.stmt]] = []
    for parent in pending:
        if _is_compiled(parent):
            continue
        keys = {child: _key(path, child) for child in ast.iter_child_nodes(parent) if _is_watched(child, parent)}
        for name, value in ast.iter_fields(parent):
            if name in _NOT_EVALUATED:
                continue
            children = value if isinstance(value, list) else [value]
            pending += [child for child in children if isinstance(child, ast.AST)]
            wrapped = [_wrap(c, keys[c], path) if isinstance(c, ast.expr) and c in keys else c for c in children]
            setattr(parent, name, wrapped if isinstance(value, list) else wrapped[0])
            if wrapped and isinstance(wrapped[0], ast.stmt):
                blocks.append(getattr(parent, name))
    for block in blocks:
        block[:] = [part for statement in block for part in _with_way_out(statement, path)]
    return tree


def _with_way_out(statement: ast.stmt, path: str) -> list[ast.stmt]:
    """Lets the probe end a loop early."""
    if isinstance(statement, ast.For):
        statement.iter = _call(EACH, statement.iter, [], statement.iter)
    elif isinstance(statement, ast.While):
        key, test = _key(path, statement), statement.test
        can_end = not isinstance(test, ast.Constant) or _breaks(statement)
        statement.test = ast.copy_location(ast.BoolOp(ast.And(), [_call(AGAIN, test, [key, can_end]), test]), test)
        return [ast.copy_location(ast.Expr(_call(ENTER, test, [key])), test), statement]
    return [statement]


def _breaks(loop: ast.While) -> bool:
    pending: list[ast.AST] = list(loop.body)
    for node in pending:
        if not isinstance(node, (ast.For, ast.While, ast.expr)):
            pending += ast.iter_child_nodes(node)
    return any(isinstance(node, ast.Break) for node in pending)


def _is_compiled(node: ast.AST) -> bool:
    decorators = map(ast.dump, getattr(node, "decorator_list", ()))
    return any(word in decorator for decorator in decorators for word in _COMPILERS)


def _is_watched(node: ast.AST, parent: ast.AST) -> bool:
    if isinstance(node, ast.Tuple):  # as an index it may hold slices, which no call can take
        return isinstance(parent, ast.Call)
    if not isinstance(node, _WATCHED) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
        return False
    return not (isinstance(parent, ast.Call) and node is parent.func)


def _key(path: str, node: ast.AST) -> str:
    place = (getattr(node, name, 0) for name in ("lineno", "end_lineno", "col_offset", "end_col_offset"))
    return "\0".join([path, *map(str, place)])


def _wrap(node: ast.expr, key: str, path: str) -> ast.expr:
    name, constants = SEEN, [key]
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in _EFFECTS:
        name = SEEN_EFFECT
    elif isinstance(node, ast.Call):
        name, constants = SEEN_CALL, [key, _key(path, node.args[0]) if node.args else ""]
    elif isinstance(node, ast.Subscript):
        name, constants = SEEN_ITEM, [key, _key(path, node.value)]
    return _call(name, node, constants, node)


def _call(name: str, at: ast.expr, constants: Sequence[str | bool], *values: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), at)
    arguments: list[ast.expr] = [ast.copy_location(ast.Constant(constant), at) for constant in constants]
    return ast.copy_location(ast.Call(function, [*arguments, *values], []), at)
