"""Tells, while a crash's frames are still alive, whether the program expected the old interface of gym."""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from types import FrameType
from typing import Any, Callable

from ..protocol import NEW_INTERFACE

_PACKAGES = ("gym", "gymnasium")
_HOOKS = ("_step", "_reset", "_observation", "_action", "_reward")
_REMOVED_NAME = re.compile(
    r"No module named 'gym'"
    r"|(?=.*'gym(nasium)?['.]).*\b(undo_logger_setup|[Mm]onitor|prng|set_level|setLevel)'"
    r"|.*render\(\) (got an unexpected keyword argument '(mode|close)'|takes 1 positional argument)"
)
_ABOUT_A_TUPLE = re.compile(r"tuple|sequence|dict")
_RESET_USED_WHOLE = re.compile(r"\([\w.]+\.reset\(\)[,)]|\.reset\(\)(\.|\s*[-+*/]|\[(None|:|np))")
_NAME_USED_WHOLE = re.compile(r"(?<![\w.*])(\w+)(?:\.(\w+))?\b(?!\[-?[01]\])")
_CONTINUED_LINES = 2


def expected_old_gym(error: BaseException, is_project_file: Callable[[str], bool]) -> bool:
    if not any(name in sys.modules for name in _PACKAGES) and getattr(error, "name", None) != "gym":
        return False
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if is_project_file(frame.f_code.co_filename)]
    if not own or any(NEW_INTERFACE.search("".join(_lines(frame))) for frame, _ in own):
        return False
    message = str(error)
    # NumPy's refusal of `bool8` lies one frame below gym's.
    if _REMOVED_NAME.match(message) or any(_refused_by_library(error, frame) for frame, _ in frames[-2:]):
        return True
    if isinstance(error, ValueError) and message.startswith("too many values to unpack (expected 4"):
        frame, line = frames[-1]
        return ".step(" in "".join(_lines(frame)[line - 1 : line + _CONTINUED_LINES])
    if missing_seed := re.match(r"'(\w+)' object has no attribute 'seed'", message):
        return missing_seed[1] in _environment_classes()
    return bool(_ABOUT_A_TUPLE.search(message)) and any(_took_reset_for_observation(*place) for place in own)


def _lines(frame: FrameType) -> list[str]:
    return linecache.getlines(frame.f_code.co_filename)


def _refused_by_library(error: BaseException, frame: FrameType) -> bool:
    if str(frame.f_globals.get("__name__")).partition(".")[0] not in _PACKAGES:
        return False
    if isinstance(error, NotImplementedError):
        return any(hasattr(type(frame.f_locals.get("self")), hook) for hook in _HOOKS)
    # gym 0.26 needs `numpy.bool8` for its first step, so under NumPy 2 an old program gets no further.
    refusal = r"DeprecatedEnv|NameNotFound: .*(Deterministic|-ram)|.*\(expected 5, got 4\)|.*attribute 'bool8'"
    return re.match(refusal, f"{type(error).__name__}: {error}") is not None


def _environment_classes() -> set[str]:
    pending = [sys.modules[name].Env for name in _PACKAGES if hasattr(sys.modules.get(name), "Env")]
    for found in pending:
        pending += type.__subclasses__(found)
    return {found.__name__ for found in pending}


def _took_reset_for_observation(frame: FrameType, line: int) -> bool:
    text = linecache.getline(frame.f_code.co_filename, line)
    if _RESET_USED_WHOLE.search(text):
        return True
    for name, attribute in _NAME_USED_WHOLE.findall(text):
        value = frame.f_locals.get(name, frame.f_globals.get(name))
        if _is_reset_result(value) or _is_reset_result(getattr(value, "__dict__", {}).get(attribute)):
            return True
    return False


def _is_reset_result(value: Any) -> bool:
    if type(value) is not tuple or len(value) != 2 or not isinstance(value[1], dict):
        return False
    return isinstance(value[0], (int, tuple, dict)) or type(value[0]).__module__ == "numpy"
