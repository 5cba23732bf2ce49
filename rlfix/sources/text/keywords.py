"""`x.cuda(async=True)` has not parsed since Python 3.7, so the keyword is masked before any parser sees it."""

from __future__ import annotations

import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from itertools import accumulate

ASYNC_MASK = "aSYNC"  # as long as the keyword, so that no position moves

_CANDIDATE = re.compile(r"async[\s\\]*=")
_MASK = re.compile(rf"{ASYNC_MASK}(?=[\s\\]*=)")
_LAYOUT = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)


def mask_async(text: str) -> str:
    """The text with each keyword argument `async=` renamed. Text that parses has none, and is returned as it is."""
    if not _CANDIDATE.search(text) or ASYNC_MASK in text:
        return text
    lines = io.StringIO(text, newline="").readlines()
    starts = [0, *accumulate(map(len, lines))]
    parts, done = [], 0
    for line, column in _keyword_arguments(_tokens(lines)):
        start = starts[line - 1] + column
        parts += [text[done:start], ASYNC_MASK]
        done = start + len(ASYNC_MASK)
    return "".join(parts) + text[done:]


def unmask_async(text: str) -> str:
    return _MASK.sub("async", text)


def _tokens(lines: list[str]) -> list[tokenize.TokenInfo]:
    plain = (line.rstrip("\r\n") + "\n" for line in lines)  # the tokenizer knows no lone CR
    tokens = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            for token in tokenize.generate_tokens(lambda: next(plain, "")):
                if token.type not in _LAYOUT:
                    tokens.append(token)
        except (tokenize.TokenError, SyntaxError, ValueError):
            return tokens  # the parser will name what is wrong with the rest
    return tokens


def _keyword_arguments(tokens: list[tokenize.TokenInfo]) -> Iterator[tuple[int, int]]:
    words = ["", "", *(token.string for token in tokens), ""]
    # For each open bracket or lambda: whether `name=` in it is an argument, and not a parameter.
    opened: list[str] = []
    for index, token in enumerate(tokens, 2):
        word = words[index]
        if token.type == tokenize.OP:
            if word in ("(", "[", "{"):
                opened.append("call" if word == "(" and words[index - 2] != "def" else "other")
            elif opened and (word in (")", "]", "}") or (word == ":" and opened[-1] == "lambda")):
                opened.pop()
        elif token.type == tokenize.NAME and word == "lambda":
            opened.append("lambda")
        elif word == "async" and opened[-1:] == ["call"] and words[index - 1] in ("(", ",") and words[index + 1] == "=":
            yield token.start
