"""Which of the user's files a run has deleted or renamed, as a journal that all its processes replay."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Mapping

from ..protocol import is_within
from . import originals


class Moves:
    """Maps a path as the program sees it to the user's file behind it, so that renaming copies nothing."""

    def __init__(self, journal: str) -> None:
        self._journal = journal
        self._replayed = 0
        # folder -> name -> the user's path that now shows there, or None for nothing
        self._redirects: dict[str, dict[str, str | None]] = {}
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def source_of(self, path: str) -> str | None:
        """Reflects other processes' moves as of the last `refresh`."""
        folder = path
        while self._redirects:
            moved = folder
            folder, _, name = moved.rpartition(os.sep)
            if not name:
                break
            folder += "" if os.sep in folder else os.sep  # the top of the tree keeps its separator
            if name in self._redirects.get(folder, ()):
                source = self._redirects[folder][name]
                return None if source is None else source + path[len(moved) :]
        return path

    def redirects_in(self, folder: str) -> Mapping[str, str | None]:
        return dict(self._redirects.get(folder, ()))

    def record(self, old: str, new: str | None, is_folder: bool) -> None:
        """What showed at `old` now shows at `new`, or nowhere."""
        descriptor = originals.open(self._journal, os.O_WRONLY | os.O_APPEND | originals.BINARY)
        try:
            os.write(descriptor, json.dumps([old, new, is_folder]).encode() + b"\n")
        finally:
            os.close(descriptor)
        self.refresh()

    def refresh(self) -> None:
        size = originals.stat(self._journal).st_size
        if size == self._replayed:
            return
        with self._lock:
            descriptor = originals.open(self._journal, os.O_RDONLY | originals.BINARY)
            try:
                os.lseek(descriptor, self._replayed, os.SEEK_SET)
                news = os.read(descriptor, max(0, size - self._replayed))
            finally:
                os.close(descriptor)
            for line in news.split(b"\n")[:-1]:
                self._apply(*json.loads(line))
                self._replayed += len(line) + 1

    def _apply(self, old: str, new: str | None, is_folder: bool) -> None:
        source = self.source_of(old)
        inner = self._take_within(old) if is_folder else {}
        self._redirect(old, None)
        if new is not None:
            self._redirect(new, source)
            for folder, names in inner.items():
                self._redirects[new + folder[len(old) :]] = names

    def _take_within(self, top: str) -> dict[str, dict[str, str | None]]:
        return {folder: self._redirects.pop(folder) for folder in list(self._redirects) if is_within(folder, top)}

    def _redirect(self, path: str, source: str | None) -> None:
        folder, name = os.path.split(path)
        self._redirects.setdefault(folder, {})[name] = source

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()
