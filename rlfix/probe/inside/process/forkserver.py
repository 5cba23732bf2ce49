"""The warm interpreter: imports torch once, then forks for each run that is asked for on stdin.

It must never touch CUDA nor run a backward pass, since neither survives a fork.
"""

from __future__ import annotations

import atexit
import builtins
import contextlib
import gc
import importlib
import json
import multiprocessing.process
import os
import pkgutil
import runpy
import sys
import tempfile
import threading
from collections.abc import Collection
from types import ModuleType
from typing import Any, NoReturn

from .. import imports
from ..files import guard
from ..protocol import FOLDER_VARIABLE, RunFolder
from . import boot, crashes, serving

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


def serve(present_at_start: Collection[str]) -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def reply(**message: object) -> None:
        print(json.dumps(message), file=replies, flush=True)

    # Before torch, so that modules which keep their own reference to `open` get the guarded one.
    guard.install()
    gc.disable()
    try:
        torch = importlib.import_module("torch")
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        reply(error=f"{type(error).__name__}: {error}", missing=missing)
        return
    loaded_with_torch = set(sys.modules)
    _import_what_runs_need(torch)
    loaded_early = set(sys.modules).difference(present_at_start)
    gc.freeze()  # or a fork's first collection would copy every page
    gc.enable()
    reply(ready=True)

    for line in requests:
        child = os.fork()
        if child == 0:
            requests.close()
            replies.close()
            _run(json.loads(line), torch, loaded_early, loaded_early - loaded_with_torch)
        reply(pid=child)
        status = os.waitpid(child, 0)[1]
        reply(status=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
    os._exit(0)


def _import_what_runs_need(torch: Any) -> None:
    # Some versions of the compiler ask for a GPU as they are imported.
    is_available, is_importing = torch.cuda.is_available, True
    torch.cuda.is_available = lambda: not is_importing and torch.cuda.is_available()
    for name in ("torch._dynamo", "numpy.random"):  # every optimizer imports the compiler
        with contextlib.suppress(Exception):  # the program finds out for itself, if it needs them
            importlib.import_module(name)
    torch.cuda.is_available, is_importing = is_available, False
    for package in ("tracing", "gpu"):
        module = importlib.import_module(f"..{package}", __package__)
        for part in pkgutil.iter_modules(module.__path__, f"{module.__name__}."):
            importlib.import_module(part.name)


def _run(request: dict[str, Any], torch: Any, loaded_early: set[str], loaded_after_torch: set[str]) -> NoReturn:
    status = 70
    try:
        _adopt(request)
        boot.start(RunFolder(os.environ[FOLDER_VARIABLE]))
        _follow_thread_variables(torch)
        crashes.run_main(lambda: _run_program(request, loaded_early, loaded_after_torch))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            status = leaving.code or 0
        else:
            status = 1
            print(leaving.code, file=sys.stderr)
        # The interpreter's own shutdown, less the slow dismantling of torch.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
    except BaseException:
        sys.__excepthook__(*sys.exc_info())
    finally:
        os._exit(status & 0xFF)


def _adopt(request: dict[str, Any]) -> None:
    """Take on what a newly started process would have been given."""
    os.setsid()
    output = os.open(request["output"], os.O_WRONLY)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(request["cwd"])
    # What torch set for itself on import stays, as it would in a plain run.
    for name in request["unset"]:
        os.environ.pop(name, None)
    os.environ.update(request["environment"])
    tempfile.tempdir = None
    multiprocessing.process.ORIGINAL_DIR = os.getcwd()  # type: ignore[attr-defined]


def _run_program(request: dict[str, Any], loaded_early: set[str], loaded_after_torch: set[str]) -> None:
    target, is_module = request["target"], request["is_module"]
    # The second name is the one under which spawned workers send back instances of the script's classes.
    main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = ["-m" if is_module else target, *request["arguments"]]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(target)))
    serving.unload_project_modules()
    imports.unload_shadowed(loaded_early, sys.path[0])
    sys.path = search_path = imports.WatchedPath(sys.path)
    search_path.loaded_early = loaded_after_torch
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    else:
        serving.run_script(os.path.join(os.getcwd(), target) if sys.version_info >= (3, 9) else target, main)


def _follow_thread_variables(torch: Any) -> None:
    """Scripts set these before they import torch, which here has read them long ago."""
    environment_class: Any = type(os.environ)
    set_variable = environment_class.__setitem__

    def set_and_apply(environment: Any, name: Any, value: Any) -> None:
        set_variable(environment, name, value)
        if name in _THREAD_VARIABLES and value.isdigit() and int(value) > 0:
            torch.set_num_threads(int(value))

    environment_class.__setitem__ = set_and_apply
