"""A process of the user's interpreter that has imported torch, and forks for each run."""

import contextlib
import json
import os
import queue
import subprocess
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlfix.probe.commands import Program, find_interpreter
from rlfix.probe.environment import STARTUP_SCRIPT, base_environment
from rlfix.probe.options import ProbeError
from rlfix.probe.output import OutputTail
from rlfix.probe.results import missing_torch

# Variables that are read as Python starts or torch is imported, so that a fork cannot take on other values.
_STARTUP_PREFIXES = ("PYTHON", "LD_", "DYLD_", "OMP_", "MKL_", "OPENBLAS_", "KMP_", "TORCH", "PYTORCH", "LC_", "LANG")
_IMPORT_SECONDS = 600
_REPLY_SECONDS = 30


class WarmInterpreter:
    """Starts importing at once, in the background. Several runners can share one; their runs take turns."""

    def __init__(self, python: Path | None = None, environment: Mapping[str, str] | None = None) -> None:
        self.python = find_interpreter(python)
        self._environment = dict(base_environment({}, 0, Path.cwd()) if environment is None else environment)
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._turn = threading.Lock()
        self._greeting: dict[str, Any] | None = None
        self._has_greeted = False
        self._status: int | None = None
        # Modules on PYTHONPATH are the user's, and get no __pycache__.
        flags = ["-B"] if self._environment.get("PYTHONPATH") else []
        reader, writer = os.pipe()
        self._output = OutputTail(reader)
        try:
            self._process = subprocess.Popen(
                [self.python, *flags, STARTUP_SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=writer,
                env=self._environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ProbeError(f"{self.python} cannot be started: {error.strerror}") from None
        finally:
            os.close(writer)
        threading.Thread(target=self._read_replies, daemon=True).start()

    def __enter__(self) -> "WarmInterpreter":
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def suits(self, python: Path, environment: Mapping[str, str]) -> bool:
        """Whether a fork of this process is as good as starting `python` under `environment`."""
        return python == self.python and _startup_variables(environment) == _startup_variables(self._environment)

    @property
    def is_importing(self) -> bool:
        return not self._has_greeted and self._replies.empty()

    def wait_until_ready(self) -> None:
        with self._turn:
            if not self._has_greeted:
                self._greeting = self._next_reply(_IMPORT_SECONDS)
                self._has_greeted = True
        if self._greeting is not None and self._greeting.get("missing"):
            raise missing_torch(self.python)
        if self._greeting is not None and "error" in self._greeting:
            raise ProbeError(f"{self.python} cannot import torch: {self._greeting['error'].strip().splitlines()[0]}")
        if self._greeting is None or self._process.poll() is not None:
            raise self._death()

    @contextlib.contextmanager
    def fork(self, program: Program, cwd: Path, environment: Mapping[str, str], output: Path) -> Iterator[int]:
        """Start a program that prints to the named pipe `output`. The block gets its id, and must end it."""
        request = {
            "target": program.target,
            "is_module": program.is_module,
            "arguments": program.arguments,
            "cwd": str(cwd),
            "environment": dict(environment),
            "unset": [name for name in self._environment if name not in environment],
            "output": str(output),
        }
        assert self._process.stdin is not None
        with self._turn:
            self._status = None
            try:
                with contextlib.suppress(BrokenPipeError):
                    self._process.stdin.write(json.dumps(request).encode() + b"\n")
                    self._process.stdin.flush()
                started = self._next_reply(_REPLY_SECONDS)
            except BaseException:
                self.close()  # its replies would be out of step from now on
                raise
            if started is None:
                raise self._death()
            try:
                yield started["pid"]
            finally:
                if self._status is None and self._next_reply(_REPLY_SECONDS) is None:
                    self.close()

    def poll(self) -> int | None:
        """The exit status of the running fork, once it has one."""
        if self._status is None and not self._replies.empty():
            reply = self._next_reply(_REPLY_SECONDS)
            if reply is None:
                raise self._death()
            self._status = reply["status"]
        return self._status

    def _next_reply(self, seconds: float) -> dict[str, Any] | None:
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            return None
        if reply is None:
            self._replies.put(None)  # the end stays the end
        return reply

    def _read_replies(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                # A `.pth` file or a launcher may print before the server has taken stdout for itself.
                if line.startswith((b'{"ready"', b'{"error"', b'{"pid"', b'{"status"')):
                    self._replies.put(json.loads(line))
        self._replies.put(None)

    def _death(self) -> ProbeError:
        self.close()
        last_words = self._output.text().strip().splitlines()[-1:] or [f"exit status {self._process.returncode}"]
        return ProbeError(f"{self.python} cannot be used for a run, which needs Python 3.8 or later: {last_words[0]}")


def _startup_variables(environment: Mapping[str, str]) -> dict[str, str]:
    # Importing torch's compiler sets its cache folder, which each run replaces anyway.
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_STARTUP_PREFIXES) and name != "TORCHINDUCTOR_CACHE_DIR"
    }
