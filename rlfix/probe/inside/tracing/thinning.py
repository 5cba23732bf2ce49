"""Keeps the record of a long run short: its first steps, its last, and those that brought something new."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

from .recording import RECORDING

FIRST_STEPS, LAST_STEPS = 450, 20


class Thinning:
    def __init__(self) -> None:
        self.since: int | None = None  # from this time on, steps may be missing
        self._steps = 0
        self._sorts: set[Any] = set()
        self._start = 0  # of the events that lead up to the next step
        self._ordinary: deque[list[dict[str, Any]]] = deque()

    def stepped(self) -> None:
        events = RECORDING.events
        latest, self._steps = events[self._start :], self._steps + 1
        sort = tuple(map(_sort_of, latest))
        if self._steps > FIRST_STEPS and sort in self._sorts:
            self._ordinary.append(latest)
        self._sorts.add(sort)
        if len(self._ordinary) > LAST_STEPS:
            dropped = self._ordinary.popleft()
            self.since = self.since or dropped[0]["time"]
            identities = set(map(id, dropped))
            events[:] = [event for event in events if id(event) not in identities]
        self._start = len(events)


def _sort_of(event: dict[str, Any]) -> Any:
    lengths = (digest and (digest[0] > 0, math.isfinite(digest[0])) for digest in event.get("digests", ()))
    return (event["event"], event["frames"], event.get("error"), math.isfinite(event.get("value") or 0), *lengths)


THINNING = Thinning()
