"""Where in the source an instruction stands. Python 3.10 and older record only its line."""

from __future__ import annotations

import dis
import functools
import itertools
from types import CodeType, FrameType
from typing import Any

from .instrument import SEEN, SEEN_CALL, SEEN_EFFECT, SEEN_ITEM

_WATCHERS = (SEEN, SEEN_CALL, SEEN_EFFECT, SEEN_ITEM)


class Instruction:
    """There is one of these for each, so it is hashed by its address. A code object hashes all that it holds."""

    __slots__ = ("code", "line", "offset")

    def __init__(self, code: CodeType, offset: int, line: int) -> None:
        self.code, self.offset, self.line = code, offset, line


INSTRUCTIONS: dict[tuple[int, int], Instruction] = {}  # by the address of the code, which each keeps alive


def instruction_at(frame: FrameType) -> Instruction:
    code, offset = frame.f_code, frame.f_lasti
    return INSTRUCTIONS.setdefault((id(code), offset), Instruction(code, offset, frame.f_lineno))


def position(place: Instruction) -> tuple[Any, ...]:
    """The file, the first and last line, and the first and last column."""
    code, instruction, line = place.code, place.offset, place.line
    positions = getattr(code, "co_positions", None)
    exact = next(itertools.islice(positions(), instruction // 2, None), None) if positions else None
    if exact and exact[0] and exact[2] is not None:
        return (code.co_filename, *exact)
    keys = _watched(code)
    while instruction > 0 and instruction not in keys:  # a frame may point into the cache behind its instruction
        instruction -= 2
    if key := keys.get(instruction):
        return (code.co_filename, *map(int, key.split("\0")[1:]))
    return (code.co_filename, line, line, None, None)


@functools.lru_cache(maxsize=None)
def _watched(code: CodeType) -> dict[int, str]:
    """By offset, the key of the innermost watched expression. That lasts for as long as its key is on the stack."""
    keys: dict[int, str] = {}
    begun: list[tuple[str, int]] = []
    landings: dict[int, int] = {}  # the depth of the stack at the end of each jump
    depth, previous = 0, None
    for step in dis.get_instructions(code):
        depth = landings.get(step.offset, depth)
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            landings[step.argval] = depth + dis.stack_effect(step.opcode, step.arg, jump=True)
        depth += dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opname == "LOAD_CONST" and previous in _WATCHERS:
            begun.append((step.argval, depth))
        keys[step.offset] = begun[-1][0] if begun else ""
        if begun and step.opname.startswith("CALL") and depth < begun[-1][1]:
            begun.pop()
        if step.opname not in ("EXTENDED_ARG", "PUSH_NULL"):
            previous = step.argval if step.opname in ("LOAD_NAME", "LOAD_GLOBAL") else None
    return keys
