"""Stops recording the operations of a warm-up that repeats itself and keeps no tensor.

Whatever is new to the warm-up, be it an operation or an expression, is recorded again at once. If the record turns
out to need a tensor that was made in between, it says so, and the runner makes the run again in full.
"""

from __future__ import annotations

import gc
import sys
from typing import Hashable

from .recording import RECORDING, Node

FIRST_WINDOW = 5000  # operations and expressions that are watched before any is left out
IN_FLIGHT = 16  # tensors that one turn may hand to the next


class Skimming:
    def __init__(self) -> None:
        self.is_watching = self.is_on = False
        self.has_missed = False  # an error, or something else that cannot be made up for
        self.strangers: set[Node] = set()  # the tensors that were made while it was on, and outlived that
        self._usual: set[Hashable] = set()
        self._is_plain = True
        self._window, self._count, self._since = FIRST_WINDOW, 0, 0

    def passes(self, what: Hashable) -> bool:
        """Whether this operation, or this expression's tensor, is left out of the record."""
        if self.is_on and what in self._usual:
            return True
        if self.is_watching:
            self.stop()
            self._usual.add(what)
            self._count += 1
        return False

    def note_trace_left(self) -> None:
        """A write, a random draw, a float or an error can bear on the training although no new tensor is kept."""
        self._is_plain = False

    def turned(self) -> None:
        if RECORDING.events:
            self.stop()
            self.is_watching = False
        elif self._count >= self._window and not self.is_on:
            self.is_on = self._is_plain and RECORDING.alive_since(self._since) <= IN_FLIGHT
            if not self.is_on:
                self._watch_anew()

    def stop(self) -> None:
        if not self.is_on:
            return
        self.is_on = False
        self._watch_anew()
        parameter = sys.modules["torch"].nn.Parameter
        tensors = (x for x in gc.get_objects() if issubclass(type(x), RECORDING.tensor_type))
        unknown = [x for x in tensors if not isinstance(x, parameter) and RECORDING.known(x) is None]
        self.strangers.update(map(RECORDING.node_of, unknown))

    def failed(self) -> None:
        self.has_missed |= self.is_on
        self.stop()

    def _watch_anew(self) -> None:
        """For twice as long, so that the search for tensors never costs much."""
        self._usual, self._is_plain = set(), True
        self._window, self._count, self._since = 2 * self._window, 0, RECORDING.tick()


SKIMMING = Skimming()
