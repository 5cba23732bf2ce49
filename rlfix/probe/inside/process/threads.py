"""Brings every thread under the probe: torch's modes are per thread, and so are uncaught exceptions."""

from __future__ import annotations

import _thread
import builtins
import threading
from collections.abc import Sequence
from typing import Any, Callable

from . import crashes

_entries: Sequence[Callable[[], None]] = ()
_this_thread = threading.local()


def install() -> None:
    thread_class: Any = threading.Thread
    bootstrap = thread_class._bootstrap_inner
    start_raw_thread = _thread.start_new_thread

    def watched_bootstrap(thread: Any) -> None:
        run = thread.run

        def watched_run() -> None:
            del thread.run  # or the thread would keep itself alive
            _run_thread(run)

        thread.run = watched_run
        bootstrap(thread)

    def start_watched_thread(function: Callable[..., object], arguments: Any, options: Any = None) -> int:
        return start_raw_thread(_run_thread, (lambda: function(*arguments, **(options or {})),))

    thread_class._bootstrap_inner = watched_bootstrap
    _thread.start_new_thread = start_watched_thread


def enter_everywhere(entries: Sequence[Callable[[], None]]) -> None:
    """Call `entries` in this thread, in every later one, and as soon as possible in those that already run."""
    global _entries
    _entries = entries
    _enter()
    if threading.active_count() > 1:
        _enter_older_threads()


def _enter() -> None:
    if _entries and not getattr(_this_thread, "entered", False):
        _this_thread.entered = True
        for entry in _entries:
            entry()


def _run_thread(run: Callable[[], object]) -> None:
    _enter()
    try:
        run()
    except SystemExit:
        raise
    except BaseException as error:
        crashes.report_and_show(error)


def _enter_older_threads() -> None:
    """A thread can only enter a mode itself. It gets at torch by an import, or by waiting for the importer."""

    def then_enter(function: Callable[..., Any]) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            result = function(*arguments, **options)
            _enter()
            return result

        return call

    builtins.__import__ = then_enter(builtins.__import__)
    threading.Thread.join = then_enter(threading.Thread.join)  # type: ignore[method-assign]
    threading.Condition.wait = then_enter(threading.Condition.wait)  # type: ignore[method-assign]
