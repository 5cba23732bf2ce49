"""Keeps the end of what a program prints."""

import os
import re
import threading

from rlfix.probe.inside.protocol import PACKAGE_FOLDER

TAIL_BYTES = 32_000
# torch blames a warning on its caller, which in a run is the probe. The place would only send the user astray.
_PROBE_WARNING = re.compile(
    rf"{re.escape(PACKAGE_FOLDER)}[/\\].*:\d+: \w*Warning: .*\n(?:(?:(?:[^ \n].*)?\n){{0,8}}  \S.*\n)?"
)
_TRACEBACK = re.compile(
    r"^[\w.]*RemoteTraceback: |(?: +\+ Exception Group )?Traceback \(most recent call last\):", re.M
)


def without_tracebacks(output: str) -> str:
    """What a program that crashed had printed before. Its other processes may have crashed in their own ways."""
    start = _TRACEBACK.search(output)
    return output[: start.start()] if start else output


class OutputTail:
    """Drains a pipe in the background, and closes it at its end."""

    def __init__(self, descriptor: int) -> None:
        self._tail = b""
        self._reader = threading.Thread(target=self._drain, args=(descriptor,), daemon=True)
        self._reader.start()

    def text(self) -> str:
        """For when the writers have ended. The wait is bounded, in case one was out of reach."""
        self._reader.join(1)
        return _PROBE_WARNING.sub("", self._tail.decode(errors="replace"))

    def _drain(self, descriptor: int) -> None:
        with open(descriptor, "rb", buffering=0):
            while chunk := os.read(descriptor, 1 << 16):
                self._tail = (self._tail + chunk)[-TAIL_BYTES:]
