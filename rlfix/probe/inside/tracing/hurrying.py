"""Once a run has seen enough steps, its loops skip to their last turn, so that what follows them runs too."""

from __future__ import annotations

import itertools
import time
from collections import deque
from typing import Any, Iterator

from .recording import RECORDING
from .singles import SINGLES, rows_of
from .skimming import SKIMMING
from .stopping import STOPPER

FEW = 2  # turns that are not worth skipping
MAX_DRAINED = 200  # items that are drawn from an iterator in search of its last
MAX_SEARCHED = 2000  # and in search of a batch of one, where that would lose its axis
MAX_BATCHES = 1_000_000  # a sampler's are only indices
TURN_WORK = 0.1
_entered: dict[str, int] = {}  # by `while` loop: the steps that had been taken when it began
_loops: dict[int, list[int]] = {}  # the `for` loops that are running, by when they began: turns begun, and in all


def each(iterable: Any) -> Iterator[Any]:
    """Stands round the iterable of a `for` loop. Only a loop that has trained is cut short."""
    began, iterator, items = STOPPER.total, iter(iterable), _items(iterable)
    time, turns = RECORDING.tick(), [0, len(items) if type(items) in (range, list, tuple) else 0]
    _loops[time] = turns
    if type(items) in (list, tuple):
        SINGLES.loops[time] = items, turns
    try:
        for taken, item in enumerate(iterator, 1):
            turns[0] = taken
            yield item
            if _is_done(began):
                turns[0] = turns[1]
                yield from _last_turns(items, iterator, taken, item)
                return
    finally:
        del _loops[time]
        SINGLES.loops.pop(time, None)


def progress(since: int) -> float | None:
    """The share of its turns that the outermost loop of known length has begun, of those that began after `since`."""
    shares = (taken / length for time, (taken, length) in list(_loops.items()) if time > since and length)
    return next(shares, None)


def _items(iterable: Any) -> Any:
    return getattr(iterable, "iterable", None) if type(iterable).__module__.partition(".")[0] == "tqdm" else iterable


def enter(key: str) -> None:
    _entered[key] = STOPPER.total


def again(key: str, can_end: bool) -> bool:
    """Stands before the test of a `while` loop."""
    if not _is_done(_entered[key]):
        return True
    if not can_end:  # what follows it never runs
        STOPPER.finish()
    STOPPER.note_skip()
    return False


def _is_done(began: int) -> bool:
    RECORDING.work += TURN_WORK
    if SKIMMING.is_watching:
        SKIMMING.turned()
    if STOPPER.enough_after is None:
        return False
    STOPPER.check_work()
    return STOPPER.total > began and STOPPER.may_skip


def _last_turns(items: Any, iterator: Iterator[Any], taken: int, latest: Any) -> Iterator[Any]:
    if not isinstance(items, (range, list, tuple)):
        return _searched(iterator) if rows_of(latest) > 1 and SINGLES.at_risk() else _drained(iterator, MAX_DRAINED)
    if not items[taken + FEW :]:
        return iterator
    STOPPER.note_skip()
    return iter([items[-1]])


def _searched(iterator: Iterator[Any]) -> Iterator[Any]:
    """The first batch of one, as soon as it comes; else the last batch."""

    def up_to_a_single() -> Iterator[Any]:
        SINGLES.unfinished += 1
        for item in iterator:
            if rows_of(item) == 1:
                SINGLES.unfinished -= 1
                yield item
                return
            yield item
        SINGLES.unfinished -= 1

    return _drained(up_to_a_single(), MAX_SEARCHED)


def _drained(iterator: Iterator[Any], limit: int) -> Iterator[Any]:
    """The last item, if it comes soon enough. Its source may have moved on, so even one item is a skip."""
    last: deque[Any] = deque(maxlen=1)
    for item in itertools.islice(iterator, limit):
        STOPPER.note_skip()
        STOPPER.check_work()
        last.append(item)
    return iter(last)


def install(torch: Any) -> None:
    """Shortens every pass over a DataLoader, in evaluation and in a library's loop too; and skips pauses."""
    sampler, sleep = torch.utils.data.BatchSampler, time.sleep
    all_batches = sampler.__iter__

    def batches(self: Any) -> Iterator[Any]:
        iterator = iter(all_batches(self))
        for taken, batch in enumerate(iterator, 1):
            yield batch
            if taken >= FEW and STOPPER.may_skip:
                yield from _drained(iterator, MAX_BATCHES)
                return

    def pause(seconds: float) -> None:
        if not STOPPER.is_hurrying:
            sleep(seconds)

    sampler.__iter__, time.sleep = batches, pause  # type: ignore[assignment]
