"""Once a run has seen enough steps, its loops skip to their last turn, so that what follows them runs too."""

from __future__ import annotations

import itertools
import time
from collections import deque
from typing import Any, Iterator

from .recording import RECORDING
from .stopping import STOPPER

FEW = 2  # turns that are not worth skipping
MAX_DRAINED = 200  # items that are drawn from an iterator in search of its last
MAX_BATCHES = 1_000_000  # a sampler's are only indices
TURN_WORK = 0.1
_entered: dict[str, int] = {}  # by `while` loop: the steps that had been taken when it began


def each(iterable: Any) -> Iterator[Any]:
    """Stands round the iterable of a `for` loop. Only a loop that has trained is cut short."""
    began, iterator = STOPPER.total, iter(iterable)
    for taken, item in enumerate(iterator, 1):
        yield item
        if _is_done(began):
            yield from _last_turns(iterable, iterator, taken)
            return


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
    if STOPPER.enough_after is None:
        return False
    STOPPER.check_work()
    return STOPPER.total > began and STOPPER.may_skip


def _last_turns(iterable: Any, iterator: Iterator[Any], taken: int) -> Iterator[Any]:
    is_progress_bar = type(iterable).__module__.partition(".")[0] == "tqdm"
    items = iterable.iterable if is_progress_bar else iterable
    if not isinstance(items, (range, list, tuple)):
        return _drained(iterator, MAX_DRAINED)
    if not items[taken + FEW :]:
        return iterator
    STOPPER.note_skip()
    return iter([items[-1]])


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
