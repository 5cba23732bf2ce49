"""The adapter for old `gym`, as the rest of rlfix sees it."""

from pathlib import Path

from rlfix.probe.inside.protocol import OLD_GYM_ADAPTER
from rlfix.probe.results import RawRun


def source() -> str:
    """The text that a user saves as `gym.py`."""
    return Path(OLD_GYM_ADAPTER).read_text(encoding="utf-8")


def died_of_old_gym(raw: RawRun) -> bool:
    """Whether the run lacked `gym`, or met the new interface where it expected the old one."""
    return raw.crash is not None and raw.crash.expected_old_gym and not raw.used_old_gym
