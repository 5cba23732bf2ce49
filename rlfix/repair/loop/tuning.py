"""Two habits of CPython that suit the analysis badly. Neither has any bearing on a result."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_ROOM = 1 << 17  # words of stack


def tuned(function: Callable[P, T]) -> Callable[P, T]:
    """Runs the function without the garbage collector, and with room for deep calls.

    Trees are millions of objects that all stay alive, so looking for garbage among them would double the time.

    From Python 3.11 on, frames are kept in chunks of 16 kB, which are fetched from the system and given back each time
    that the depth crosses a chunk's end. That took a tenth of the time. A frame that claims a megabyte gets a chunk of
    two, and the calls below it use the other half.
    """

    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return function(*arguments, **keywords)
        finally:
            if was_enabled:
                gc.enable()

    run.__code__ = run.__code__.replace(co_stacksize=_ROOM)
    return wraps(function)(run)
