"""The files through which the runner and the probed processes talk. Both sides import this module."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

PACKAGE_FOLDER = os.path.dirname(os.path.realpath(__file__))
PACKAGE_VARIABLE = "RLFIX_PROBE_PACKAGE"
FOLDER_VARIABLE = "RLFIX_PROBE_FOLDER"
# Set below a probed Python process, as opposed to in a wrapper.
PROBED_VARIABLE = "RLFIX_PROBE_ACTIVE"

# A run writes to these as it would without the probe.
SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")

# What a process can announce, as an empty file `<process>.<event>` that the runner polls for.
STARTED = "started"
IMPORTED_TORCH = "torch"
FINISHED = "finished"
FAILED = "failed"
FLUSHED = "flushed"


class Settings(NamedTuple):
    root: str
    served: list[str]
    steps: int
    wanted: list[tuple[str, int, int]]
    timeout: float
    device: str
    seed: int
    visible_gpus: str | None
    runner_host: str
    runner_pid: int
    old_gym: bool = False
    to_end: bool = False
    patient: bool = False
    hurry_after: int | None = None
    placement: str = "strict"
    is_wrapped: bool = False


class RunFolder:
    """One run's scratch space. Its parent folder holds what the runs of one runner share."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.shared = os.path.dirname(path)
        self.startup = os.path.join(self.shared, "startup")
        self.settings = os.path.join(path, "settings.json")
        self.records = os.path.join(path, "records")
        self.events = os.path.join(path, "events")
        self.stop = os.path.join(path, "stop")
        self.temporary = os.path.join(path, "tmp")
        self.copies = os.path.join(path, "files")
        self.moves = os.path.join(path, "moves")

    def create(self, settings: Settings) -> None:
        for folder in (self.records, self.events, self.temporary, self.copies):
            os.makedirs(folder)
        with open(self.moves, "wb"), open(self.settings, "w", encoding="utf-8") as file:
            json.dump(settings._asdict(), file)

    def read_settings(self) -> Settings:
        with open(self.settings, encoding="utf-8") as file:
            return Settings(**json.load(file))

    def copy_of(self, path: str) -> str:
        """Where the run keeps its own version of an absolute, resolved path."""
        if os.name == "nt":
            return os.path.join(self.copies, path.replace(":", "", 1).lstrip("\\"))
        return self.copies + path

    def original_of(self, path: str) -> str:
        """The inverse of `copy_of`; any other path is returned as it is."""
        if not is_within(path, self.copies):
            return path
        rest = path[len(self.copies) :]
        return f"{rest[1:2]}:\\{rest[3:]}" if os.name == "nt" else rest or os.sep


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
