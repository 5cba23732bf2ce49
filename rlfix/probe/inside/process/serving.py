"""Compiles the project's own files from the served text, instrumented, and past any `.pyc`."""

from __future__ import annotations

import ast
import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from .. import tracing
from ..channel import Channel
from ..files.overlay import Overlay
from ..protocol import PACKAGE_FOLDER, Settings, is_within

_INSTALLATION_FOLDERS = frozenset({"site-packages", "dist-packages"})
_STANDARD_LIBRARY = os.path.realpath(os.path.dirname(ast.__file__))


class _Project:
    def __init__(self, settings: Settings, channel: Channel, overlay: Overlay) -> None:
        self.root = settings.root
        self.served = frozenset(settings.served)
        self.channel = channel
        self.overlay = overlay
        # An environment can lie inside the project, but one that contains the project (/usr) says nothing.
        environments = {os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)}
        self.foreign = [PACKAGE_FOLDER, _STANDARD_LIBRARY]
        self.foreign += [folder for folder in environments if not is_within(self.root, folder)]

    def resolve(self, path: str) -> str | None:
        """The resolved path of a project file, or None for any other."""
        if _is_installed(path) and not _is_installed(self.root):
            return None
        try:
            resolved = self.overlay.resolve(path)
        except OSError:  # inside a zip file, say
            return None
        if resolved in self.served:
            return resolved
        if not is_within(resolved, self.root) or _is_installed(resolved[len(self.root) :]):
            return None
        return None if any(is_within(resolved, folder) for folder in self.foreign) else resolved

    def compile(self, path: str) -> CodeType:
        global ran_project_code
        # The served texts lie in the overlay, so `linecache` and `inspect` read the same bytes as this does.
        with open(path, "rb") as file:
            text = file.read()
        ran_project_code = True
        self.channel.emit({"kind": "probe.loaded", "path": path})
        tree = compile(text, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        assert isinstance(tree, ast.Module)
        return compile(tracing.instrument(tree, path), path, "exec", dont_inherit=True)


_project: _Project
ran_project_code = False


def install(settings: Settings, channel: Channel, overlay: Overlay) -> None:
    global _project
    _project = _Project(settings, channel, overlay)
    sys.dont_write_bytecode = True
    _serve_imports()
    _serve_run_path()


def is_project_file(path: str) -> bool:
    return _project.resolve(path) is not None and os.path.isfile(path)


def unload_project_modules() -> None:
    """Through PYTHONPATH, a warm interpreter may have imported a project's module in place of a library."""
    for name, module in list(sys.modules.items()):
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if isinstance(path, str) and path.startswith(_project.root) and is_project_file(path):
            del sys.modules[name]


def run_script(path: str, main: ModuleType) -> None:
    """Do what the interpreter does with a script."""
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader)
    if path.lower().endswith(".ipynb"):
        vars(builtins)["display"] = _display
    code = loader.get_code("__main__")
    assert code is not None
    exec(code, vars(main))


def _display(*values: object, **_options: object) -> None:
    """IPython gives every notebook this name."""
    print(*values, sep="\n")


def _serve_imports() -> None:
    get_code = SourceFileLoader.get_code

    def get_served_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        resolved = _project.resolve(loader.path)
        if resolved is not None:
            return _project.compile(resolved)
        if name == "__main__":
            return loader.source_to_code(loader.get_data(loader.path), loader.path)
        return get_code(loader, name)

    SourceFileLoader.get_code = get_served_code  # type: ignore[method-assign,assignment]


def _serve_run_path() -> None:
    """`runpy.run_path` is how a spawned worker loads the main script."""
    code_from_file = runpy._get_code_from_file  # type: ignore[attr-defined]

    def served_code_from_file(*arguments: Any) -> Any:
        path = os.fsdecode(arguments[-1])
        resolved = _project.resolve(path)
        if resolved is None or path.endswith(".pyc"):
            return code_from_file(*arguments)
        code = _project.compile(resolved)
        return (code, path) if len(arguments) == 2 else code  # the signature changed within 3.12

    runpy._get_code_from_file = served_code_from_file  # type: ignore[attr-defined]


def _is_installed(path: str) -> bool:
    return not _INSTALLATION_FOLDERS.isdisjoint(path.split(os.sep))
