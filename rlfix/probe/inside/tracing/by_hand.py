"""Records what a program does to parameters and gradients itself, and not through an optimizer."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Iterable

from .instrument import PATHS
from .positions import instruction_at
from .recording import RECORDING, Node
from .stopping import STOPPER

MAX_BEHIND = 24  # operations that are searched for the parameters that a written value comes from
_TORCH = ("torch.nn.", "torch.optim.", "torch.amp.", "torch.cuda.amp.")
touched: set[Node] = set()  # the leaves whose gradients it has read or written
_told: set[Any] = set()


def _is_new(*key: Any) -> bool:
    """Whether the program, and not a part of torch, does this here for the first time."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename not in PATHS:
        if str(frame.f_globals.get("__name__")).startswith(_TORCH):
            return False
        frame = frame.f_back
    key += (instruction_at(frame),) if frame else ()
    if key in _told:
        return False
    _told.add(key)
    return True


def note_gradient(leaf: Node, is_written: bool) -> None:
    if _is_new(leaf, is_written):
        touched.add(leaf)
        RECORDING.act("handled", nodes=[leaf], is_written=is_written)


def note_change(op: str, targets: Iterable[Node], sources: tuple[Node, ...]) -> None:
    for target in targets:
        storage = target.base or target
        if storage.op == "parameter" and (sources or STOPPER.total) and _is_new(storage):
            RECORDING.act("copy", nodes=[storage], source=[x for x in _parameters_in(sources) if x is not storage])
        elif storage.from_grad and op not in ("clamp_", "clip_", "zero_"):
            for leaf in _parameters_in([storage]):
                note_gradient(leaf, is_written=True)


def _parameters_in(nodes: Iterable[Node]) -> list[Node]:
    pending = list(nodes)
    for node in pending:
        if len(pending) < MAX_BEHIND:
            pending += node.inputs
    return [node.base or node for node in pending if node.op == "parameter"]
