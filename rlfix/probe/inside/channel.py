"""A process's line to the runner, and the ways in which the process ends."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from typing import Callable, NoReturn

from .protocol import FAILED, FINISHED, FLUSHED, IMPORTED_TORCH, STARTED, Record, RunFolder, Settings

POLL_SECONDS = 0.02
# The runner normally kills a process that has stopped. One that it cannot reach leaves by itself.
LINGER_SECONDS = 1.0
OVERTIME_SECONDS = 10.0

# Taken before the probe wraps them.
exit_at_once = os._exit
_start_thread = _thread.start_new_thread
_open = os.open
_access = os.access
_sleep = time.sleep


class Channel:
    def __init__(self, folder: RunFolder, settings: Settings, flush_tracing: Callable[[], None]) -> None:
        self._folder = folder
        self._settings = settings
        self._flush_tracing = flush_tracing
        self._host = socket.gethostname()
        self._runner_is_visible = os.name == "posix" and self._host == settings.runner_host and self._runner_lives()
        self._name = ""
        self._pid = 0
        self._has_torch = False
        self.is_flushed = False
        self.before_flush: list[Callable[[], None]] = []
        self.follows_forks = True

    def open(self) -> None:
        self._begin_process()
        atexit.register(self.flush)
        os._exit = self._exit
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._begin_process)

    def emit(self, record: Record) -> None:
        """Append a record. One unbuffered write, so that it needs no lock and survives a kill."""
        if self._pid != os.getpid():  # another fork handler got here before ours
            self._begin_process()
        line = json.dumps(record, default=repr) + "\n"
        self._append(os.path.join(self._folder.records, self._name), line.encode())

    def announce(self, event: str) -> None:
        self._append(os.path.join(self._folder.events, f"{self._name}.{event}"), b"")

    def finish(self) -> NoReturn:
        """This process has trained enough. It waits to be stopped, since its peers would take an exit for a crash."""
        self.flush()
        self.announce(FINISHED)
        self._park()

    def refuse(self, cause: str) -> NoReturn:
        """The run cannot be done as it was asked for."""
        self.emit({"kind": "probe.error", "cause": cause})
        self.announce(FAILED)
        self._park()

    def flush(self) -> None:
        """Write out all that is still held in memory. Only the first call does anything."""
        with self._flush_lock:
            if self.is_flushed:
                return
            self.is_flushed = True
            for step in (self._flush_tracing, *self.before_flush):
                try:
                    step()
                except Exception:
                    traceback.print_exc()
            self.announce(FLUSHED)

    def is_stopping(self) -> bool:
        return _access(self._folder.stop, os.F_OK)

    def begin_tracing(self) -> None:
        """From now on this process, and its forks, hold records that must be flushed before they are killed."""
        self._has_torch = True
        self.announce(IMPORTED_TORCH)
        # Pools and parents end their workers with SIGTERM. A handler of the program's own is left alone.
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)

    def _begin_process(self) -> None:
        if not self.follows_forks or self._pid == os.getpid():
            return
        self._pid = os.getpid()
        self._name = f"{time.time_ns():020d}-{self._pid}-{self._host}"
        self._flush_lock = threading.RLock()
        self.is_flushed = False
        self.emit({"kind": "probe.start", "pid": self._pid, "parent": os.getppid(), "python": sys.executable})
        self.announce(IMPORTED_TORCH if self._has_torch else STARTED)
        # A raw thread, which the program neither counts nor joins.
        _start_thread(self._watch, ())

    def _watch(self) -> None:
        deadline = time.monotonic() + self._settings.timeout + OVERTIME_SECONDS
        while not self.is_stopping() and time.monotonic() < deadline and not self._is_abandoned():
            _sleep(POLL_SECONDS)
        self.flush()
        _sleep(LINGER_SECONDS)
        exit_at_once(0)

    def _is_abandoned(self) -> bool:
        return not _access(self._folder.path, os.F_OK) or (self._runner_is_visible and not self._runner_lives())

    def _runner_lives(self) -> bool:
        try:
            os.kill(self._settings.runner_pid, 0)
        except OSError:
            return False
        return True

    def _exit(self, status: int) -> NoReturn:
        self.flush()
        exit_at_once(status)

    def _terminate(self, number: int, _frame: object) -> None:
        # The signal may have interrupted the tracer while it held a lock, so flush from another thread.
        flushed = threading.Event()

        def flush() -> None:
            self.flush()
            flushed.set()

        _start_thread(flush, ())
        flushed.wait(LINGER_SECONDS)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    @staticmethod
    def _park() -> NoReturn:
        while True:
            with contextlib.suppress(BaseException):  # whatever the program's signal handlers raise
                _sleep(60)

    @staticmethod
    def _append(path: str, data: bytes) -> None:
        # Opened anew each time, since programs close descriptors that they do not know.
        with contextlib.suppress(FileNotFoundError):  # the run is over, and its folder is gone
            descriptor = _open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
            try:
                os.write(descriptor, data)
            finally:
                os.close(descriptor)
