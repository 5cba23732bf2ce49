"""What to run and how, from the flags and the configuration. It is shown before anything starts."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlfix.cli.streams import err
from rlfix.configuration import FILE_NAME, Configuration
from rlfix.probe.commands import script_command, split_command
from rlfix.probe.options import RunOptions
from rlfix.report.findings import count
from rlfix.report.safe import shown


def announced_run(
    what: str | Path | None, flags: Mapping[str, Any], configuration: Configuration, can_skip: bool
) -> RunOptions:
    """`what` is a command, a script, or None for the configured command."""
    here, file = Path.cwd(), shown(configuration.folder / FILE_NAME)
    if isinstance(what, Path):
        command, folder = script_command(what), here
        words = shlex.join(command[1:])
    else:
        command = split_command(configuration.run or "" if what is None else what)
        folder = configuration.folder if what is None else here
        words = shlex.join(command) + (f" (from {file})" if what is None else "")
    if flags["python"] is None and configuration.interpreter:
        words += f" under {shlex.quote(shown(configuration.interpreter))} (from {file})"
    options = configuration.run_options(command, folder, **flags)
    skip = " (--no-run to skip)" if can_skip else ""
    how_far = "to its end" if options.to_end else f"for {count(options.steps, 'step')}"
    notice = f"Running {words} {how_far}; files that it writes go to a temporary folder{skip}"
    err.say([*err.look.prose(notice), ""])
    return options
