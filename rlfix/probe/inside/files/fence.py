"""The backstop behind the overlay: on Linux, the kernel (Landlock) refuses the writes that were not diverted.

Those come from native code and from commands that the program starts. Without Landlock this does nothing.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys

from ..protocol import SYSTEM_FOLDERS

# The same numbers on every common architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE_BETWEEN_FOLDERS = 1 << 13
_TRUNCATE = 1 << 14


def kernel_version() -> int:
    """The version of Landlock that can be used, or 0."""
    if sys.platform != "linux":
        return 0
    version = _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    return version if version >= 2 else 0  # the first forbids every move between folders, even in scratch space


def confine_writes(scratch: str) -> None:
    """From now on, this process and all that it starts can write only to `scratch` and to devices."""
    version = kernel_version()
    if not version:
        return
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | _MOVE_BETWEEN_FOLDERS | (_TRUNCATE if version >= 3 else 0)
    ruleset = _system_call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return
    for folder in (scratch, *SYSTEM_FOLDERS):
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
            os.close(descriptor)
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _system_call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _system_call(*arguments: int | bytes | None) -> int:
    return _call("syscall", *arguments)


def _call(function: str, *arguments: int | bytes | None) -> int:
    try:
        import ctypes
    except ImportError:  # an interpreter built without libffi
        return -1
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    return int(getattr(ctypes.CDLL(None), function)(*words))
