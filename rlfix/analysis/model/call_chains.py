"""Whether a run has come to a place by the same calls as the source does."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from rlfix.analysis.code.module import Stack
from rlfix.analysis.model.trace import Trace

Calls = tuple[tuple[Path, int], ...]  # the statements that led somewhere, outermost first


def calls_of(path: Stack) -> Calls:
    return tuple(dict.fromkeys((site.module.path, site.statement.line) for site in path))


def times_through(runs: Iterable[Trace], calls: Calls) -> list[tuple[int, int]]:
    """The first and last time of each operation that these calls led to."""
    return [(first, last) for run in runs for path, first, last in run.passes if _holds(calls_of(path), calls)]


def _holds(taken: Calls, calls: Calls) -> bool:
    """The source may begin within a function, and skips the frames of decorators."""
    rest = iter(taken)
    return all(call in rest for call in calls)
