"""The record of one apply, from which it can be taken back. docs/files.md describes the format."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import time
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rlfix.sources.saving.atomic import Replacement, remove, sync_folder
from rlfix.sources.saving.store import IGNORE_FILE, STORE, locked_store, put
from rlfix.sources.text.file import MAX_NOTEBOOK_BYTES, SourceError, read_bytes, real_path

VERSION = 1
_NAME = re.compile(r"undo-\d{20}-[0-9a-f]{16}\.zip")
_POINTER = "elsewhere.json"
_MANIFEST, _SEALS = "manifest.json", "seals"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Entry:
    path: str  # from the root, with forward slashes
    before: str
    after: str


@dataclass(frozen=True)
class Journal:
    path: Path
    entries: tuple[Entry, ...]

    @property
    def root(self) -> Path:
        return self.path.parent.parent

    def temporary_for(self, file: Path) -> Path:
        """Its name follows from the journal, so that what a killed run leaves behind can be found."""
        name = f"{self.path.name}/{file.relative_to(self.root).as_posix()}"
        return file.with_name(f".rlfix-{digest(os.fsencode(name))[:16]}.tmp")

    def clear_temporaries(self) -> None:
        for entry in self.entries:
            remove(self.temporary_for(self.root / entry.path))

    def originals(self) -> Iterator[tuple[Entry, bytes]]:
        with _opened(self.path) as archive:
            for entry in self.entries:
                data = _member(archive, f"before/{entry.before}")
                if digest(data) != entry.before:
                    raise ValueError(f"its copy of {entry.path} has changed")
                yield entry, data


def record(store: Path, changes: Sequence[Replacement]) -> Journal:
    entries = tuple(
        Entry(change.path.relative_to(store.parent).as_posix(), digest(change.old), digest(change.new))
        for change in changes
    )
    manifest = json.dumps({"version": VERSION, "files": list(map(asdict, entries))}, indent=1).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        members = {_MANIFEST: manifest, _SEALS: "\n".join(_seals(store, manifest)).encode()}
        members.update({f"before/{entry.before}": change.old for entry, change in zip(entries, changes, strict=True)})
        for name, data in members.items():
            archive.writestr(name, data)
    path = store / f"undo-{time.time_ns():020}-{os.urandom(8).hex()}.zip"
    put(path, packed.getvalue())
    sync_folder(store)
    return Journal(path, entries)


def load(path: Path) -> Journal:
    with _opened(path) as archive:
        manifest = _member(archive, _MANIFEST)
        document = json.loads(manifest)
        if document["version"] != VERSION:
            raise SourceError(
                path, f"is a journal of another format version than {VERSION}; use the rlfix that wrote it"
            )
        seals = _member(archive, _SEALS).decode().split()[:2]  # a longer list could try every inode
        if set(seals).isdisjoint(_seals(path.parent, manifest)):
            raise SourceError(path, "is not a journal that rlfix wrote here: it was copied, cloned or edited")
        journal = Journal(path, tuple(Entry(file["path"], file["before"], file["after"]) for file in document["files"]))
        for entry in journal.entries:
            if (
                Path(entry.path).anchor
                or "\0" in entry.path
                or ".." in Path(entry.path).parts
                or not Path(entry.path).name
            ):
                raise ValueError("it names a file outside its project")
        return journal


def _seals(store: Path, manifest: bytes) -> list[str]:
    # No clone or archive can choose a file's inode or change time. Either will do, since `chown -R` alters the one,
    # and some mounts the other.
    status = (store / IGNORE_FILE).lstat()
    marks = [status.st_ino, status.st_ctime_ns]
    return [digest(b"%d\n%s" % (mark, manifest)) for mark in marks if mark]


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        if real_path(path) != path or not path.is_file():
            raise ValueError("it is a link, or no regular file")
        with zipfile.ZipFile(path) as archive:
            yield archive
    except OSError as error:
        raise SourceError(path, f"cannot be read: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, LookupError, TypeError) as error:
        raise SourceError(path, f"is a damaged journal: {error}") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed in an unknown way")
    with archive.open(name) as member:
        return member.read(MAX_NOTEBOOK_BYTES)


def journals_in(folder: Path) -> list[Path]:
    """Oldest first. There are two only after a killed apply."""
    try:
        return sorted(folder / STORE / name for name in os.listdir(folder / STORE) if _NAME.fullmatch(name))
    except OSError:
        return []


def point_to(journal: Journal, folder: Path) -> None:
    """Lets an undo in `folder` find a journal that does not lie above it."""
    with suppress(OSError), locked_store(folder) as store:  # the folder may be read-only, and is not the project
        put(store / _POINTER, json.dumps({"version": VERSION, "journal": str(journal.path)}).encode())


def pointed_to(folder: Path) -> list[Path]:
    """A journal's name is random, so a pointer that came with a clone leads nowhere."""
    with suppress(SourceError, OSError, ValueError, LookupError, TypeError, RecursionError):
        path = Path(json.loads(read_bytes(folder / STORE / _POINTER))["journal"])
        if path in journals_in(path.parent.parent):
            return [path]
    return []


def drop_dead_pointer(folder: Path) -> None:
    if os.path.lexists(folder / STORE / _POINTER):
        with suppress(OSError), locked_store(folder) as store:
            if not pointed_to(folder):
                remove(store / _POINTER)
