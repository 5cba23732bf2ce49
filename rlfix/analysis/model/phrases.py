"""How messages speak of places, code and shapes."""

from __future__ import annotations

from rlfix.analysis.code.module import AnySite
from rlfix.analysis.model.sizes import known
from rlfix.analysis.model.values import Shape


def line_of(thing: AnySite | None, seen_from: AnySite | None = None) -> str:
    """Words like "line 12", with the file's name where that is another than the reader is looking at."""
    if thing is None:
        return "an unknown place"
    place = thing.position
    cell = "" if place.cell is None else f" of cell {place.cell}"
    file = f" of {place.path.name}" if seen_from and seen_from.module is not thing.module else ""
    return f"line {place.line}{cell}{file}"


def quoted(site: AnySite) -> str:
    text = " ".join(site.text.split())
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def shape_text(shape: Shape) -> str:
    """With N for a size that is not known."""
    return str(shape and tuple(map(known, shape))).replace("None", "N")
