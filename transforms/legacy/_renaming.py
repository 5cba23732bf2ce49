"""Points a reference at another function, in the file's own style of import."""

from __future__ import annotations

import ast

from rlfix.kit.code import AnySite, bound_names
from rlfix.kit.rule import Change, Import, Rewrite, cst, syntax


def renaming(site: AnySite, old: str, new: str) -> list[Change]:
    """`site` is a name or an attribute that means `old`. Both are dotted names."""
    package, _, name = new.rpartition(".")
    if package != old.rpartition(".")[0]:
        return syntax.replaced(site, new)
    if isinstance(site.node, ast.Attribute):
        return [Rewrite(site, lambda node: node.with_changes(attr=cst.Name(name)))]
    would_clash = site.module.imported_names.get(name) != new and name in bound_names(site.module.tree)
    return (
        syntax.replaced(site, new)
        if would_clash
        else [Rewrite(site, syntax.becomes(name)), Import(site, package, name)]
    )
