"""Tells from the line of a syntax error whether it was written for an older or a newer Python."""

from __future__ import annotations

import re
import sys

_LONGEST_LINE = 500  # keeps the patterns quick
_STATEMENT = r"(?:^|[:;])\s*"
_GENERIC = r"^\s*(?:async\s+def|def|class|type)\s+\w+\s*\["
_STRING_OR_COMMENT = re.compile(r"""("|')(?:\\.|(?!\1)[^\\])*\1|#.*""")

IS_PYTHON_2 = "is Python 2"
_PYTHON_2 = {
    "a print statement": _STATEMENT + r"print(?:\s+[\w\[{]|\s*[\"'])",
    "an exec statement": _STATEMENT + r"exec(?:\s+\w|\s*[\"'])",
    "`except Error, name`": r"^\s*except\b.*,\s*[a-z_]\w*\s*:",
    "`raise Error, message`": _STATEMENT + r"raise\s+[\w.]+\s*,",
    "backticks": r"`[^`]+`",
    "the operator <>": r"<>",
    "a long or octal number": r"(?<![\w.])(?:(?:\d+|0[xX][\da-fA-F]+)[lL]|0+[1-7][0-7]*)(?![\w.])",
    "a ur string": r"\b[uU][rR][\"']",
    "a tuple as a parameter": r"\blambda\s*\(|^\s*def\s+\w+\s*\((?:[\w\s,]*,)?\s*\(",
}
_NEWER = (
    ((3, 15), "a lazy import", r"^\s*lazy\s+(?:import|from)\s"),
    ((3, 14), "a template string", r"\b(?:[tT][rR]?|[rR][tT])[\"']"),
    ((3, 14), "`except` with several types and no brackets", r"^\s*except\b[\w\s.*]+,[\w\s.,]+:"),
    ((3, 13), "a default for a type parameter", _GENERIC + r"[^\]=]*="),
    ((3, 12), "type parameters", _GENERIC),
    ((3, 12), "a type statement", r"^\s*type\s+\w+\s*="),
    ((3, 11), "`except*`", r"^\s*except\s*\*"),
    ((3, 11), "`*` in a subscript or an annotation", r"\w\[(?:[^\[\]]*,)?\s*\*\w|\*\w+\s*:\s*\*\w"),
)
_QUOTE_IN_FIELD = re.compile(r"""\b(?:[fF][rR]?|[rR][fF])(["'])(?:(?!\1).)*\{(?:(?!\1)[^}])*\1.*\1.*\}.*\1""")
_ASYNC_AS_NAME = re.compile(r"\basync\b(?!\s+(?:def|for|with)\b)")


def explain(message: str, line: str) -> str:
    line = line[:_LONGEST_LINE]
    code = _STRING_OR_COMMENT.sub(lambda match: '""' if match[1] else "", line)
    if _QUOTE_IN_FIELD.search(line) or message.startswith("f-string expression part cannot include"):
        if sys.version_info < (3, 12):
            return _needs((3, 12), "an f-string with its own quotes, a backslash or a comment in a field")
    elif _ASYNC_AS_NAME.search(code):
        return "uses `async` as a name, which Python has not allowed since 3.7; rename it (to `non_blocking`, say)"
    for feature, pattern in _PYTHON_2.items():
        if re.search(pattern, code):
            return f"{IS_PYTHON_2} ({feature}); `rlfix apply` converts such a file where it can"
    for version, feature, pattern in _NEWER:
        if sys.version_info < version and re.search(pattern, code):
            return _needs(version, feature)
    return f"syntax error: {message}"


def _needs(version: tuple[int, int], feature: str) -> str:
    needed, running = "{}.{}".format(*version), "{}.{}".format(*sys.version_info)
    return f"needs Python {needed} or later ({feature}), and rlfix runs on {running}; install rlfix under {needed}"
