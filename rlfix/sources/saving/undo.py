"""Takes back the last apply."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from rlfix.sources.saving.atomic import Replacement, remove, replace_together, writing
from rlfix.sources.saving.journal import Entry, Journal, digest, drop_dead_pointer, journals_in, load, pointed_to
from rlfix.sources.saving.store import locked_store
from rlfix.sources.text.file import SourceError, read_bytes, real_path


@dataclass(frozen=True)
class Undone:
    restored: list[Path] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)

    @property
    def nothing_to_undo(self) -> bool:
        return not self.restored and not self.errors


def undo(root: Path) -> Undone:
    """Restores the files of the last apply in, or from, the project `root`: that of the current folder, as a rule."""
    root, here = real_path(root), real_path(Path.cwd())
    start = here if here.is_relative_to(root) else root
    undone = Undone()
    if path := _last_journal(start, root):
        try:
            with writing(path.parent), locked_store(path.parent.parent):
                if os.path.lexists(path):  # another undo may have held the lock
                    _restore_all(load(path), undone)
        except SourceError as error:
            undone.errors.append(error)
        drop_dead_pointer(start)
    return undone


def _last_journal(start: Path, root: Path) -> Path | None:
    found: list[Path] = []
    for folder in (start, *start.parents):
        journals = journals_in(folder)[-1:] + pointed_to(folder)
        # Above the project may lie the journal of quite another one.
        found += journals if folder.is_relative_to(root) else [path for path in journals if _touches(path, root)]
    return max(found, key=lambda path: path.name, default=None)


def _touches(path: Path, folder: Path) -> bool:
    with suppress(SourceError):
        journal = load(path)
        return any((journal.root / entry.path).is_relative_to(folder) for entry in journal.entries)
    return False


def _restore_all(journal: Journal, undone: Undone) -> None:
    journal.clear_temporaries()
    for entry, original in journal.originals():
        try:
            if _restore(journal, entry, original):
                undone.restored.append(journal.root / entry.path)
        except SourceError as error:
            undone.errors.append(error)
    if not undone.errors:  # else it stays, for another try
        remove(journal.path)


def _restore(journal: Journal, entry: Entry, original: bytes) -> bool:
    path = journal.root / entry.path
    if real_path(path) != path:
        raise SourceError(path, "has become a link since the apply, and is left as it is")
    present = read_bytes(path)
    if present == original:
        return False
    if digest(present) != entry.after:
        raise SourceError(path, "was edited since the apply, and is left as it is")
    # In a shared folder, another user could seal a journal of their own making.
    if sys.platform != "win32" and journal.path.stat().st_uid not in (0, os.geteuid(), path.stat().st_uid):
        raise SourceError(path, "is left as it is, since the journal is another user's")
    replace_together([(Replacement(path, present, original), journal.temporary_for(path))])
    return True
