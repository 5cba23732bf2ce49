"""The names under which a file knows a package, or something from one."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.analysis.code.module import AnySite, Module
from rlfix.analysis.code.project import Project
from rlfix.analysis.code.tree import last_name, statements_in


def possible_references(project: Project, module: Module, name: str) -> Iterator[AnySite]:
    """The expressions that read something called `name`, or an alias of it."""
    if name not in module.text and not module.has_star_import:
        return
    aliases = {name, *aliases_of(module, name), *_starred_aliases(project, module, name)}
    pattern = "|".join(alias for alias in aliases if alias in module.text)
    if not pattern:
        return
    for site in module.around(rf"\b(?:{pattern})\b"):
        match site.node:
            case ast.Name(id=word, ctx=ast.Load()) if word in aliases:
                yield site
            case ast.Attribute(attr=word, ctx=ast.Load()) if word == name:
                yield site


def _starred_aliases(project: Project, module: Module, name: str) -> Iterator[str]:
    if not module.has_star_import:
        return
    for path in project.imported_by(module):
        if project.mentions(path, name) and (other := project.readable(path)):
            yield from aliases_of(other, name)


def aliases_of(module: Module, name: str) -> Iterator[str]:
    """The other names that the file gives to something called `name`, by `import ... as` or by assignment."""
    if name not in module.text:
        return
    yield from (alias for alias, meant in module.imported_names.items() if meant.endswith(f".{name}"))
    for site in module.every(ast.Assign):
        if last_name(site.node.value) == name:
            yield from (target.id for target in site.node.targets if isinstance(target, ast.Name))


def import_name(module: Module, package: str) -> str | None:
    """The name under which the file's top level knows a package."""
    imports = (statement for statement in _top_level(module.tree.body) if isinstance(statement, ast.Import))
    for statement in imports:
        for alias in statement.names:
            if alias.name == package or (not alias.asname and alias.name.startswith(f"{package}.")):
                return alias.asname or package
    return None


def _top_level(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield from statements_in([statement]) if isinstance(statement, ast.Try) else [statement]
