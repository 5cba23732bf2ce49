"""Keeps what `subprocess` and `multiprocessing` start under the probe, even with an environment of its own."""

from __future__ import annotations

import functools
import os
from typing import Any

from ..files.overlay import Overlay
from ..imports import when_imported
from ..protocol import FOLDER_VARIABLE, PACKAGE_FOLDER, PACKAGE_VARIABLE, PROBED_VARIABLE, RunFolder
from . import seeds

# `Popen`'s parameters after the command.
_POSITIONAL = """
    bufsize executable stdin stdout stderr preexec_fn close_fds shell cwd env
    universal_newlines startupinfo creationflags restore_signals start_new_session pass_fds
"""


def install(folder: RunFolder, overlay: Overlay) -> None:
    os.environ[PROBED_VARIABLE] = "1"
    inherited = {name: os.environ[name] for name in ("PYTHONHASHSEED", "PYTHONUNBUFFERED") if name in os.environ}

    def probed_environment(given: Any) -> dict[str, str]:
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
        search_path = environment.get("PYTHONPATH", "")
        if search_path.split(os.pathsep)[0] != folder.startup:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [folder.startup, search_path]))
        environment[FOLDER_VARIABLE] = folder.path
        environment[PACKAGE_VARIABLE] = PACKAGE_FOLDER
        environment[seeds.LINEAGE_VARIABLE] = seeds.next_child("subprocess")
        return {**inherited, **environment}

    def watch_popen(subprocess: Any) -> None:
        initialise = subprocess.Popen.__init__

        @functools.wraps(initialise)
        def probed_initialise(process: Any, args: Any, *positional: Any, **options: Any) -> None:
            options.update(zip(_POSITIONAL.split(), positional))
            options["env"] = probed_environment(os.environ if options.get("env") is None else options["env"])
            if options.get("cwd") is not None:
                options["cwd"] = overlay.working_folder(overlay.resolve(os.fsdecode(options["cwd"])))
            initialise(process, args, **options)

        subprocess.Popen.__init__ = probed_initialise

    def watch_workers(process: Any) -> None:
        start = process.BaseProcess.start

        def start_probed(worker: Any) -> None:
            # Programs overwrite PYTHONPATH for their workers' sake.
            os.putenv("PYTHONPATH", os.pathsep.join(filter(None, [folder.startup, os.environ.get("PYTHONPATH")])))
            os.putenv(seeds.LINEAGE_VARIABLE, seeds.next_child("worker"))
            start(worker)

        process.BaseProcess.start = start_probed

    when_imported("subprocess", watch_popen)
    when_imported("multiprocessing.process", watch_workers)
