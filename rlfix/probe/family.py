"""Finds and ends all the processes of one run, including those that left their parent or their session."""

import contextlib
import os
import socket
import time
from collections.abc import Collection, Iterable

import psutil

from rlfix.probe.inside.protocol import FAILED, FINISHED, FLUSHED, FOLDER_VARIABLE, IMPORTED_TORCH, RunFolder

# They free the others' shared memory and semaphores, and then leave by themselves.
_CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_CLEANING_SECONDS = 0.5
_DYING_SECONDS = 5.0
# The system tells a process's age only roughly.
_CLOCK_SLACK_SECONDS = 3.0


class Family:
    """Create it before the run's first process, then call `lead`."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._strangers = frozenset(psutil.pids())
        self._events: dict[str, set[str]] = {}
        self._leader: int | None = None
        self._led_since = 0.0

    def lead(self, pid: int) -> None:
        self._leader, self._led_since = pid, time.time()

    def refresh(self) -> None:
        for entry in os.listdir(self._folder.events):
            process, _, event = entry.rpartition(".")
            self._events.setdefault(event, set()).add(process)

    @property
    def has_failed(self) -> bool:
        return FAILED in self._events

    @property
    def has_finished(self) -> bool:
        return FINISHED in self._events

    def unflushed(self) -> list[str]:
        """The live processes that may hold records in memory."""
        waiting = self._events.get(IMPORTED_TORCH, set()) - self._events.get(FLUSHED, set())
        return [name for name in waiting if (pid := _local_pid(name)) is None or _is_alive(pid)]

    def has_training_peers(self) -> bool:
        """Whether a process may be about to finish too. A finisher's launchers and data loaders are not."""
        finishers = {_local_pid(name) for name in self._events.get(FINISHED, ())}
        launchers = {ancestor for pid in finishers for ancestor in _ancestors(pid)}
        return any(
            pid is None or (pid not in launchers and finishers.isdisjoint(_ancestors(pid)))
            for pid in map(_local_pid, self.unflushed())
        )

    def may_train(self) -> bool:
        """Whether what a wrapper left in the background may be the training, and not just a display server."""
        return bool(self.unflushed()) if IMPORTED_TORCH in self._events else bool(self.members())

    def members(self) -> list[psutil.Process]:
        seen = {_local_pid(name): _start_time(name) for names in self._events.values() for name in names}
        seen[self._leader] = self._led_since
        known = {pid for pid, since in seen.items() if pid is not None and not _is_reused(pid, since)}
        members = []
        for pid in set(psutil.pids()) - self._strangers:
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if _is_alive(pid) and (pid in known or self._belongs(process, known)):
                    members.append(process)
        return members

    def kill(self) -> None:
        start = time.monotonic()
        with contextlib.suppress(OSError):
            self.refresh()
        # Again and again, since a process can fork between being found and being killed.
        while (members := self.members() or self._late_members()) and time.monotonic() < start + _DYING_SECONDS:
            for process in members:
                with contextlib.suppress(psutil.Error):
                    if time.monotonic() > start + _CLEANING_SECONDS or not _is_cleaner(process.cmdline()):
                        process.kill()
            time.sleep(0.005)

    def _late_members(self) -> list[psutil.Process]:
        """One look misses a process that is born while its parent exits, or that is just starting another program."""
        time.sleep(0.005)
        return self.members()

    def _belongs(self, process: psutil.Process, known: Collection[int]) -> bool:
        if os.name == "posix" and os.getsid(process.pid) in known:
            return True
        if any(ancestor in known for ancestor in _ancestors(process.pid)):
            return True
        return process.environ().get(FOLDER_VARIABLE) == self._folder.path


def _local_pid(name: str) -> int | None:
    _, pid, host = name.split("-", 2)
    return int(pid) if host == socket.gethostname() else None


def _start_time(name: str) -> float:
    return int(name.partition("-")[0]) / 1e9


def _is_reused(pid: int, since: float) -> bool:
    """Whether the id now belongs to a stranger, who must not be killed."""
    try:
        return psutil.Process(pid).create_time() > since + _CLOCK_SLACK_SECONDS
    except psutil.Error:
        return False


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _ancestors(pid: int | None) -> list[int]:
    try:
        return [] if pid is None else [parent.pid for parent in psutil.Process(pid).parents()]
    except psutil.Error:
        return []


def _is_cleaner(words: Iterable[str]) -> bool:
    return any(cleaner in word for word in words for cleaner in _CLEANERS)
