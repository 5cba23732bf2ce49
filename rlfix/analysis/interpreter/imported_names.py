"""What the imports alone say of a name, with nothing followed."""

from __future__ import annotations

from rlfix.analysis.code.module import AnySite
from rlfix.analysis.code.project import Project
from rlfix.analysis.code.scopes import variable
from rlfix.analysis.interpreter.library.dispatch import external


def imported_name(project: Project, site: AnySite) -> str:
    """The dotted name of the outside thing that an expression is, where nothing can have rebound it; else ""."""
    module = site.module
    root, dot, rest = (variable(site.node) or "").partition(".")
    imported = module.imported_names.get(root)
    if imported is None or imported.startswith("."):
        return ""
    if project.find(module.path, imported.partition(".")[0]) or module.rebinds(root):
        return ""
    return external(f"{imported}{dot}{rest}").name
