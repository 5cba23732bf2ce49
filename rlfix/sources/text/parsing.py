"""Text to a syntax tree, or a refusal that names the cause. No input may crash the interpreter."""

from __future__ import annotations

import ast
import sys
import warnings
from itertools import accumulate
from pathlib import Path

from rlfix.sources.text.file import LINE_END, SourceError

MAX_DEPTH = 1000
TOO_DEEP = f"is nested too deeply: the limits are {MAX_DEPTH:,} levels of syntax, 200 brackets and 100 indents"

_CHAINING = "+-*/%@&|^<>.(["
_HARMLESS_CHAIN = 5000


def parse(path: Path, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # invalid escapes in the user's strings are not ours to report
            if sys.version_info < (3, 11):
                _guard_the_stack(text)
            # Given the name of a real file, Python would read a syntax error's line from there.
            tree = ast.parse(text, "<source>")
    except SyntaxError as error:
        if error.msg.startswith(("too many nested", "too many levels")):
            raise SourceError(path, TOO_DEEP, error.lineno) from None
        from rlfix.sources.text.dialects import explain

        line = "".join(LINE_END.split(text)[error.lineno - 1 : error.lineno]) if error.lineno else ""
        raise SourceError(path, explain(error.msg, line), error.lineno) from None
    except RecursionError:
        raise SourceError(path, TOO_DEEP) from None
    except MemoryError:  # also how the parser says that its own stack is full
        raise SourceError(path, f"{TOO_DEEP}; or it is too large for the memory at hand") from None
    except ValueError as error:
        raise SourceError(path, f"cannot be parsed: {error}") from None
    _check_depth(path, text, tree)
    return tree


def _guard_the_stack(text: str) -> None:
    """Python 3.10 overflows the C stack on a long chain (`a + a + ...`), where its symbol table raises."""
    if sum(map(text.count, _CHAINING)) > _HARMLESS_CHAIN:
        import symtable

        text = text.replace("__future__", "__former__")  # a faulty one would stop both checks early

        try:
            symtable.symtable(text, "<source>", "exec")
        except SyntaxError:
            # It may have stopped at a misplaced `nonlocal`, short of the chain. The optimiser visits everything.
            try:
                compile(text, "<source>", "exec", dont_inherit=True)
            except SyntaxError:
                return


def _check_depth(path: Path, text: str, tree: ast.Module) -> None:
    # Each level takes at least a character, so only the few nodes that span much text need a look inside.
    starts = [0, 0, *accumulate(map(len, text.encode().splitlines(keepends=True)))]
    pending: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
    while pending:
        parent, depth, line = pending.pop()
        if depth > MAX_DEPTH:
            raise SourceError(path, TOO_DEEP, line)
        for node in ast.iter_child_nodes(parent):
            if not isinstance(node, ast.stmt | ast.expr):
                if node._fields:
                    pending.append((node, depth + 1, line))
            elif getattr(node, "decorator_list", None) or depth + _extent(node, starts) >= MAX_DEPTH:
                pending.append((node, depth + 1, node.lineno))


def _extent(node: ast.stmt | ast.expr, starts: list[int]) -> int:
    last = len(starts) - 1  # before Python 3.12, positions inside an f-string can lie past the end
    return starts[min((node.end_lineno or node.lineno) + 1, last)] - starts[min(node.lineno, last)]
