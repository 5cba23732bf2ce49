"""Whether the steps move the weights, and whether the moves last."""

from __future__ import annotations

import math
from typing import Any, Iterable, NamedTuple

from ..protocol import NEGLIGIBLE
from .recording import Node


class Weights(NamedTuple):
    digest: list[float]
    sample: list[float]  # the first few elements
    spread: list[float]  # as many, from all over the tensor
    checksum: int

    def is_near(self, other: Weights) -> bool:
        """Clipped or averaged weights are; weights that are drawn anew are not."""
        return 4 * sum((x - y) ** 2 for x, y in zip(self.sample, other.sample)) < sum(x * x for x in self.sample)


class _Step(NamedTuple):
    before: Weights
    after: Weights | None  # unknown for a step by hand
    is_first: bool


class Movement:
    def __init__(self) -> None:
        self.moved: set[Node] = set()
        self.kept: set[Node] = set()
        self.undone: set[Node] = set()  # moved, and so far always overwritten before the next step
        self.distances: dict[Node, tuple[float, float]] = {}
        self._origins: dict[Node, list[float]] = {}
        self._latest: dict[Node, _Step] = {}
        self._learning: set[int] = set()  # the optimizers that have had a gradient, and have kept a move

    def note(self, node: Node, before: Weights, after: Weights | None) -> None:
        self.measure(node, before)
        latest = self._latest.get(node)
        if latest is not None and _has_lasted(latest, before):
            self.moved.add(node)
            self.kept.add(node)
            self.undone.discard(node)
        elif node in self.moved:
            self.undone.add(node)
        if after is not None and after != before:
            self.moved.add(node)
        self._latest[node] = _Step(before, after, latest is None)

    def measure(self, node: Node, now: Weights) -> None:
        """How far the weights are from where they stood when this was first asked."""
        origin = self._origins.setdefault(node, now.spread)
        self.distances[node] = _typical(x - y for x, y in zip(now.spread, origin)), _typical(origin)

    def stepped(self, step: dict[str, Any], optimizer: int) -> None:
        pushed = (
            node for node, digest in zip(step["nodes"], step["digests"]) if digest and not digest[0] <= NEGLIGIBLE
        )
        if not self.kept.isdisjoint(pushed):
            self._learning.add(optimizer)

    def is_undecided(self, optimizers: Iterable[int]) -> bool:
        return not self._learning.issuperset(optimizers) or any(len(x.shape or ()) > 1 for x in self.undone)


def _typical(numbers: Iterable[float]) -> float:
    squares = [x * x for x in numbers]
    return math.sqrt(sum(squares) / max(len(squares), 1))


def _has_lasted(step: _Step, now: Weights) -> bool:
    if now == step.before:
        return False
    # Weights that are loaded after every step differ once from those that the program began with.
    return now == step.after or (not step.is_first and (step.after is None or step.after.is_near(now)))


MOVEMENT = Movement()
