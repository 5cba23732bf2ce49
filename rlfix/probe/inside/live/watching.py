"""Puts the tracer into torch, and takes it out again."""

from __future__ import annotations

import ast
import contextlib
import inspect
import math
import os
from types import CodeType, FunctionType
from typing import Any, Callable, Iterator, Mapping

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import tracing
from ..protocol import Record, Settings
from ..tracing import acts, backward, gpu_features, updates
from ..tracing.dump import records
from ..tracing.mode import Tracer
from ..tracing.recording import RECORDING
from ..tracing.stopping import STOPPER
from .functions import Place, alive, builtins_put_back, instrumented

_PACKAGE = __name__.rpartition(".live.")[0]


class Enough(BaseException):
    """Ends the call. Like KeyboardInterrupt, it passes the program's own handlers."""


class _Channel:
    def __init__(self) -> None:
        self.records: list[Record] = []

    def emit(self, record: Record) -> None:
        self.records.append(record)
        if record["kind"] == "probe.enough":
            STOPPER.finish()

    def finish(self) -> None:
        raise Enough

    def is_stopping(self) -> bool:
        return False


def watch(
    action: Callable[[Mapping[str, ast.Module]], object],
    texts: Mapping[str, str],
    place_of: Callable[[CodeType], Place],
    steps: int | None,
) -> tuple[list[Record], Exception | None]:
    """`action` gets the instrumented trees of the user's files. Without `steps`, it runs to its end."""
    trees = {path: tracing.instrument(ast.parse(text), path) for path, text in texts.items()}
    pairs = [(_compiled(texts[path], path), _compiled(tree, path)) for path, tree in trees.items()]
    channel, error = _Channel(), None
    RECORDING.start(channel)
    STOPPER.start(Settings("", [], steps or 1, [], math.inf, "", 0, None, "", os.getpid(), to_end=steps is None))
    with builtins_put_back(), instrumented(pairs, place_of), _patches(), _hooks(), gpu_features.install():
        tracing.prepare()
        try:
            with backward.shown_to_modes(), Tracer(), contextlib.suppress(Enough):
                action(trees)
        except Exception as raised:
            tracing.crashed(error := raised)
        _adopt_the_idle()
    return [*channel.records, records()], error


def _compiled(source: str | ast.Module, path: str) -> CodeType:
    return compile(source, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)  # type: ignore[no-any-return]


def _adopt_the_idle() -> None:
    """An optimizer that the call has not used still owns its parameters."""
    for optimizer in alive(torch.optim.Optimizer):
        owned = (parameter for group in vars(optimizer).get("param_groups", ()) for parameter in group["params"])
        if any(map(RECORDING.known, owned)):
            updates.adopt(optimizer)


@contextlib.contextmanager
def _hooks() -> Iterator[None]:
    """An optimizer that was made earlier has a `step` that no patch of its class reaches, if it has a scheduler."""
    running: list[contextlib.ExitStack] = []

    def before(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        running.append(contextlib.ExitStack())
        if RECORDING.thread.quiet:
            return None
        updates.adopt(optimizer)
        rest, named = running[-1].enter_context(updates.stepping(optimizer, args[1:], kwargs))
        return (optimizer, *rest), named

    with register_optimizer_step_pre_hook(before), register_optimizer_step_post_hook(lambda *_: running.pop().close()):
        yield


@contextlib.contextmanager
def _patches() -> Iterator[None]:
    updates.install()
    acts.install()
    try:
        yield
    finally:
        updates.forget_optimizers()
        schedulers = filter(inspect.isclass, vars(torch.optim.lr_scheduler).values())
        utilities = (torch.nn.utils, torch.nn.utils.clip_grad)
        for owner in (*utilities, torch.nn.Module, *schedulers, *_with_subclasses(torch.optim.Optimizer)):
            for name, value in list(vars(owner).items()):
                if type(value) is FunctionType and value.__globals__["__name__"].startswith(f"{_PACKAGE}."):
                    delattr(owner, name)
                    if getattr(owner, name, None) is not vars(value)["__wrapped__"]:  # else it was inherited
                        setattr(owner, name, vars(value)["__wrapped__"])


def _with_subclasses(cls: type) -> list[type]:
    found = [cls]
    for current in found:
        found += current.__subclasses__()
    return found
