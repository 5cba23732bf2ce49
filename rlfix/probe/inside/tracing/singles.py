"""Whether a batch of one may still come. Many programs work for every other size."""

from __future__ import annotations

from typing import Any, Sequence

from .recording import Frames, user_frames

_MAX_AHEAD = 1000  # items of a list that are looked at


class Singles:
    def __init__(self) -> None:
        self._squeezed: dict[tuple[Frames, int], set[tuple[int, ...]]] = {}  # by place and rank: what `squeeze()` got
        self.loops: dict[int, tuple[Sequence[Any], list[int]]] = {}  # those over a list: its items, and the turns begun
        self.unfinished = 0  # iterators that fed the training, and whose end the run has not seen

    def note_bare_squeeze(self, tensor: Any) -> None:
        shape = tuple(tensor.shape)
        self._squeezed.setdefault((user_frames()[0][-1:], len(shape)), set()).add(shape)

    def at_risk(self, sizes: int = 1) -> list[Frames]:
        """The bare squeezes with an axis that never was of size one, and has had so many sizes. A batch comes first."""
        return [
            place
            for (place, _), shapes in list(self._squeezed.items())
            for axis, seen in enumerate(map(set, zip(*list(shapes))))
            if len(seen) >= max(sizes, 2 if axis else 1) and 1 not in seen
        ]

    def are_awaited(self) -> bool:
        return bool(self.at_risk(2)) or any(
            1 not in map(rows_of, items[: turns[0]][:_MAX_AHEAD]) and 1 in map(rows_of, items[:_MAX_AHEAD])
            for items, turns in list(self.loops.values())
        )

    def untried(self) -> list[Frames]:
        """Once the run is cut short. Two sizes are only those of a full batch and of the last one."""
        return self.at_risk(1 if self.unfinished else 3)


def rows_of(batch: Any, depth: int = 2) -> int:
    """Those of its first tensor or array; 0 if it has none. It may come with its number, as from `enumerate`."""
    if depth and type(batch) in (list, tuple, dict):
        parts = (x for x in (batch.values() if type(batch) is dict else batch[:2]) if type(x) not in (int, str))
        return rows_of(next(parts, None), depth - 1)
    return int(batch.shape[0]) if type(batch).__name__ in ("Tensor", "ndarray") and batch.ndim else 0


SINGLES = Singles()
