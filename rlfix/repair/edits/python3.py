"""Rewrites Python 2 as Python 3 with fissix, which keeps comments and layout."""

from __future__ import annotations

import difflib
import io
import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from rlfix.repair.rules.syntax import CannotEdit
from rlfix.sources.text.draft import Edit
from rlfix.sources.text.file import LINE_END, line_starts, split_lines

SYNTAX = ("print", "exec", "except", "raise", "repr", "ne", "numliterals", "tuple_params", "paren")
# Code that still runs and means something else, so these are only for a file that is known to be Python 2.
MEANINGS = ("dict", "filter", "map", "zip", "xrange", "next", "nonzero", "metaclass", "input", "sys_exc", "funcattrs")
BY_NAME = {
    "basestring": ("basestring",),
    "execfile": ("execfile",),
    "has_key": ("has_key",),
    "long": ("long",),
    "raw_input": ("raw_input",),
    "reduce": ("reduce",),
    "os.getcwdu": ("getcwdu",),
    "sys.maxint": ("renames",),
    "xrange": ("xrange",),
    **dict.fromkeys(("unicode", "unichr"), ("unicode",)),
    **dict.fromkeys(("iteritems", "iterkeys", "itervalues"), ("dict",)),
    **{f"itertools.i{x}": ("itertools", "itertools_imports") for x in ("filter", "map", "zip", "zip_longest")},
    **dict.fromkeys(("urllib2", "urllib.urlencode", "urllib.urlopen", "urllib.urlretrieve"), ("urllib",)),
    **dict.fromkeys(("__builtin__", "ConfigParser", "copy_reg", "cPickle", "cStringIO", "httplib"), ("imports",)),
    **dict.fromkeys(("Queue", "SocketServer", "StringIO", "Tkinter", "urlparse"), ("imports",)),
}
_MAKE_LISTS = ("FixDict", "FixFilter", "FixMap", "FixZip", "FixXrange")
_IS_LAZY_ALREADY = re.compile(r"\bxrange\b|\.(iter|view)(items|keys|values)\b")
_OWN_ALIAS = re.compile(r"^([ \t]*import (pickle|queue|configparser)) as \2\b", re.MULTILINE)
_CHANGES_KEYS = re.compile(r"\bdel\b|\.(pop|popitem|update|setdefault|clear)\(|\]\s*=[^=]")


def converted(text: str, fixers: Collection[str], is_python2: bool) -> str:
    """With "\\n" for line ends. Raises `CannotEdit`."""
    from fissix.pgen2.parse import ParseError
    from fissix.pgen2.tokenize import TokenError

    plain = LINE_END.sub("\n", text)
    tool = _tool(tuple(sorted(fixers)), is_python2)
    try:
        new = str(tool.refactor_string(f"{plain}\n", "<source>"))[:-1]
    except (ParseError, TokenError, SyntaxError, RecursionError) as error:
        raise CannotEdit("it is not Python 2 either") from error
    return _OWN_ALIAS.sub(r"\1", new) if "imports" in fixers else new


def with_spaces(text: str) -> str:
    """Python 2 took a tab in the indentation to the next multiple of eight."""
    from fissix.pgen2 import token, tokenize

    try:
        tokens: list[Any] = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (tokenize.TokenError, SyntaxError):
        return text
    in_strings = {line for kind, _, start, end, _ in tokens if kind == token.STRING for line in range(start[0], end[0])}
    return "".join(
        line if number in in_strings else re.sub(r"^[ \t]+", lambda indent: indent[0].expandtabs(), line)
        for number, line in enumerate(split_lines(text))
    )


@cache
def _tool(fixers: tuple[str, ...], is_python2: bool) -> Any:
    from fissix.refactor import RefactoringTool

    options = {"print_function": "print" not in fixers}
    tool = RefactoringTool([f"fissix.fixes.fix_{name}" for name in fixers], options, explicit=True)
    for fixer in (*tool.pre_order, *tool.post_order):
        name = type(fixer).__name__
        if name in _MAKE_LISTS:
            _restrict(fixer, lambda node: _is_renamed(node) or (is_python2 and _needs_a_list(node)))
        elif name == "FixPrint":
            _restrict(fixer, lambda node: not _is_a_call_already(node))
        elif name == "FixUnicode":
            _restrict(fixer, lambda node: node.value.isidentifier())  # Python 3 reads u"..." as it stands
    return tool


def _restrict(fixer: Any, is_wanted: Callable[[Any], bool]) -> None:
    transform = fixer.transform
    fixer.transform = lambda node, results: transform(node, results) if is_wanted(node) else None


def _is_a_call_already(statement: Any) -> bool:
    """`print("a", b)` is left as its author thought of it, and `print("%d") % n` is for the rule to mend."""
    if len(statement.children) != 2 or str(statement.children[0]).split()[-1:] != ["print"]:
        return False
    first = statement.children[1]
    is_formatted = _kind(first) in ("term", "power", "arith_expr") and _kind(first.children[0]) == "atom"
    atom = first.children[0] if is_formatted else first
    if _kind(atom) != "atom" or atom.children[0].value != "(":
        return False
    return not is_formatted or (len(atom.children) == 3 and _kind(atom.children[1]) == "STRING")


def _kind(node: Any) -> str:
    from fissix.pgen2.token import tok_name
    from fissix.pytree import type_repr

    return str(tok_name.get(node.type) or type_repr(node.type))


def _is_renamed(node: Any) -> bool:
    """Whether the call itself is gone from Python 3, whatever its arguments hold."""
    own = "".join(str(child).strip() for child in node.children if not str(child).strip().startswith(("(", "[")))
    return _IS_LAZY_ALREADY.search(own) is not None


def _needs_a_list(call: Any) -> bool:
    """fissix would also put `list()` around what is only run through once."""
    user, text = call.parent, str(call).strip()
    if not text.endswith(")") or (not call.prefix.count("#") and _has_more_than_a_call(call)):
        return True
    kind = _kind(user)
    if kind == "for_stmt":
        owner = text.rpartition(".")[0]
        return any(owner in line and _CHANGES_KEYS.search(line) for line in str(user).splitlines()[1:])
    if kind in ("comp_for", "comparison", "star_expr") and (kind != "comparison" or "in" in str(user).split()):
        return False
    if str(call.prev_sibling).strip() == "*" and kind in ("argument", "arglist"):
        return False
    if kind == "expr_stmt" and _kind(user.children[0]) in ("testlist_star_expr", "atom"):
        return False
    if kind in ("trailer", "arglist"):
        function = str((user if kind == "trailer" else user.parent).prev_sibling).strip()
        return not (text.startswith("range(") or function in ("zip", "enumerate", "dict", "map", "filter", ".join"))
    return True


def _has_more_than_a_call(call: Any) -> bool:
    """As in `d.keys().index(x)`."""
    last = str(call.children[-2]).split()[-1].lstrip(".")
    return last not in ("keys", "values", "items", "range", "zip", "map", "filter")


def _same_start(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def line_edits(path: Path, old: str, new: str) -> Iterator[Edit]:
    """The smallest edits, line by line, that turn `old` into `new`, in the line ends that `old` has."""
    was, now, starts = LINE_END.split(old), new.split("\n"), [*line_starts(old), len(old)]
    newline = match[0] if (match := LINE_END.search(old)) else "\n"
    for tag, first, last, start, end in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if tag == "replace" and last - first == end - start:
            for number, line in enumerate(now[start:end], first):
                head = _same_start(was[number], line)
                tail = _same_start(was[number][head:][::-1], line[head:][::-1])
                at = starts[number]
                yield Edit(path, at + head, at + len(was[number]) - tail, line[head : len(line) - tail])
        elif tag != "equal":
            text = newline.join(now[start:end]) + (newline if last < len(was) and end > start else "")
            yield Edit(path, starts[first], starts[last], text)
