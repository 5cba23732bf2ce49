"""Whether a batch of one may still come. Many programs work for every other size."""

from __future__ import annotations

from typing import Any, Sequence

from .recording import user_frames

_MAX_AHEAD = 1000  # items of a list that are looked at


class Singles:
    def __init__(self) -> None:
        self._squeezed: dict[Any, set[tuple[int, ...]]] = {}  # by place and rank: the shapes that `squeeze()` got
        self.loops: dict[int, tuple[Sequence[Any], list[int]]] = {}  # those over a list: its items, and the turns begun

    def note_bare_squeeze(self, tensor: Any) -> None:
        shape = tuple(tensor.shape)
        self._squeezed.setdefault((user_frames()[0][-1:], len(shape)), set()).add(shape)

    def are_awaited(self) -> bool:
        sizes = (set(axis) for shapes in list(self._squeezed.values()) for axis in zip(*list(shapes)))
        return any(len(seen) > 1 and 1 not in seen for seen in sizes) or any(
            not any(map(_is_single, items[: turns[0]][:_MAX_AHEAD])) and any(map(_is_single, items[:_MAX_AHEAD]))
            for items, turns in list(self.loops.values())
        )


def _is_single(batch: Any) -> bool:
    first = batch[0] if type(batch) in (list, tuple) and batch else batch
    return type(first).__name__ in ("Tensor", "ndarray") and tuple(first.shape[:1]) == (1,)


SINGLES = Singles()
