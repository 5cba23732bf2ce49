"""Leads libraries that open files in native code, past Python's `open`, to the overlay."""

from __future__ import annotations

import functools
import os
from typing import Any, Callable, NamedTuple

from ..imports import when_imported
from .overlay import Overlay

READ = os.O_RDONLY
REPLACE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
UPDATE = os.O_RDWR | os.O_CREAT
_H5_MODES = {"r": READ, "w": REPLACE}


class _Call(NamedTuple):
    module: str
    function: str
    position: int
    keyword: str
    flags: int | Callable[[tuple[Any, ...], dict[str, Any]], int]


def _h5_flags(arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
    return _H5_MODES.get(arguments[2] if len(arguments) > 2 else options.get("mode") or "r", UPDATE)


def _mapping_flags(arguments: tuple[Any, ...], options: dict[str, Any]) -> int:
    return UPDATE if (arguments[1] if len(arguments) > 1 else options.get("shared")) else READ


_CALLS = (
    _Call("torch", "serialization._open_zipfile_writer_file.__init__", 1, "name", REPLACE),
    _Call("torch", "UntypedStorage.from_file", 0, "filename", _mapping_flags),
    _Call("torch", "from_file", 0, "filename", _mapping_flags),
    _Call("torch", "_C.ScriptModule.save", 1, "filename", REPLACE),
    _Call("torch", "_C.ScriptFunction.save", 1, "filename", REPLACE),
    _Call("torch", "_C.import_ir_module", 1, "filename", READ),
    _Call("torch", "_C._distributed_c10d.FileStore.__init__", 1, "file_name", UPDATE),
    _Call("sqlite3", "connect", 0, "database", UPDATE),
    _Call("sqlite3", "dbapi2.connect", 0, "database", UPDATE),
    _Call("h5py", "File.__init__", 1, "name", _h5_flags),
    _Call("safetensors", "serialize_file", 1, "filename", REPLACE),
    _Call("safetensors", "safe_open", 0, "filename", READ),
    _Call("cv2", "imwrite", 0, "filename", REPLACE),
    _Call("cv2", "imread", 0, "filename", READ),
    _Call("cv2", "VideoWriter", 0, "filename", REPLACE),
)


def install(overlay: Overlay) -> None:
    for call in _CALLS:
        when_imported(call.module, functools.partial(_divert, call, overlay))
    when_imported("numpy", functools.partial(_map_large_files_privately, overlay))


def _divert(call: _Call, overlay: Overlay, module: Any) -> None:
    *owners, name = call.function.split(".")
    owner = functools.reduce(lambda parent, child: getattr(parent, child, None), owners, module)
    if owner is None or not hasattr(owner, name):
        return  # not in this version
    original = getattr(owner, name)

    def diverted(*arguments: Any, **options: Any) -> Any:
        flags = call.flags if isinstance(call.flags, int) else call.flags(arguments, options)
        if len(arguments) > call.position:
            path = _locate(overlay, arguments[call.position], flags)
            arguments = (*arguments[: call.position], path, *arguments[call.position + 1 :])
        elif call.keyword in options:
            options[call.keyword] = _locate(overlay, options[call.keyword], flags)
        return original(*arguments, **options)

    is_static = isinstance(owner, type) and call.position == 0
    setattr(owner, name, staticmethod(diverted) if is_static else diverted)


def _locate(overlay: Overlay, path: Any, flags: int) -> Any:
    if not isinstance(path, (str, bytes, os.PathLike)):
        return path  # a file object
    name = os.fsdecode(path)
    if name.startswith("file:"):  # SQLite's URIs
        from urllib.parse import quote, unquote, urlsplit

        uri = urlsplit(name)
        if "mode=memory" in uri.query:
            return path
        located = _locate(overlay, unquote(uri.path), READ if "mode=ro" in uri.query else flags)
        return f"file:{quote(located, safe='/:')}?{uri.query}"
    if name in ("", ":memory:"):
        return path
    try:
        located, granted = overlay.for_opening(overlay.resolve(name), flags)
    except OSError as error:
        error.filename = name
        raise
    if granted != flags:
        raise PermissionError(f"{name} is too large for rlfix to copy, so it cannot be opened for update in a run")
    return located


def _map_large_files_privately(overlay: Overlay, numpy: Any) -> None:
    """`numpy.memmap` maps for update by default. Copy-on-write does the same for one process, without a copy."""
    if not hasattr(numpy, "memmap"):
        return
    create = numpy.memmap.__new__

    def create_private(
        kind: Any, filename: Any, dtype: Any = numpy.uint8, mode: str = "r+", *rest: Any, **options: Any
    ) -> Any:
        is_update = mode in ("r+", "readwrite") and isinstance(filename, (str, os.PathLike))
        if is_update and overlay.is_too_large_to_update(overlay.resolve(os.fsdecode(filename))):
            mode = "c"
        return create(kind, filename, dtype, mode, *rest, **options)

    numpy.memmap.__new__ = staticmethod(create_private)
