"""Which lines two versions of a file share, in near-linear time. difflib alone is quadratic on many small edits."""

from __future__ import annotations

import bisect
import difflib
from collections import Counter
from collections.abc import Iterator, Sequence

_SMALL_GAP = 60
Pair = tuple[int, int]


class LineMatcher(difflib.SequenceMatcher[bytes]):
    """Anchors on the lines that each version has once, and leaves only the small gaps between them to difflib."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(None, old, new, autojunk=False)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in _pairs(self._old, self._new):
            if blocks and (i, j) == (blocks[-1].a + blocks[-1].size, blocks[-1].b + blocks[-1].size):
                blocks[-1] = difflib.Match(blocks[-1].a, blocks[-1].b, blocks[-1].size + 1)
            else:
                blocks.append(difflib.Match(i, j, 1))
        return [*blocks, difflib.Match(len(self._old), len(self._new), 0)]


def _pairs(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Pair]:
    i = j = 0
    for next_i, next_j in (*_anchors(old, new), (len(old), len(new))):
        yield from ((i + a, j + b) for a, b in _gap(old[i:next_i], new[j:next_j]))
        if next_i < len(old):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _anchors(old: Sequence[bytes], new: Sequence[bytes]) -> list[Pair]:
    """The longest run of unique lines that keep their order (patience sorting)."""
    in_old, in_new, places = Counter(old), Counter(new), {line: j for j, line in enumerate(new)}
    piles: list[Pair] = []
    below: dict[Pair, Pair | None] = {}
    for i, line in enumerate(old):
        if in_old[line] == in_new[line] == 1:
            pile = bisect.bisect(piles, places[line], key=lambda top: top[1])
            below[i, places[line]] = piles[pile - 1] if pile else None
            piles[pile : pile + 1] = [(i, places[line])]
    run, pair = [], piles[-1] if piles else None
    while pair:
        run.append(pair)
        pair = below[pair]
    return run[::-1]


def _gap(old: Sequence[bytes], new: Sequence[bytes]) -> Iterator[Pair]:
    if old != new and max(len(old), len(new)) <= _SMALL_GAP:
        for block in difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            yield from ((block.a + step, block.b + step) for step in range(block.size))
        return
    i = j = 0
    while pair := _nearest_match(old, new, i, j):
        yield pair
        i, j = pair[0] + 1, pair[1] + 1


def _nearest_match(old: Sequence[bytes], new: Sequence[bytes], i: int, j: int) -> Pair | None:
    seen_old: dict[bytes, int] = {}
    seen_new: dict[bytes, int] = {}
    for step in range(max(len(old) - i, len(new) - j)):
        if i + step < len(old):
            seen_old.setdefault(old[i + step], i + step)
            if old[i + step] in seen_new:
                return i + step, seen_new[old[i + step]]
        if j + step < len(new):
            seen_new.setdefault(new[j + step], j + step)
            if new[j + step] in seen_old:
                return seen_old[new[j + step]], j + step
    return None
