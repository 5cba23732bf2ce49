"""Asks the analysis about a program given as text."""

import ast
import textwrap
from pathlib import Path

from rlfix.analysis.code.project import Project
from rlfix.analysis.facts import Facts
from rlfix.sources.load import decode
from rlfix.sources.text.draft import Draft


def inferred(program, expression, folder=Path("/nowhere")):
    """What `expression` gives at the end of `program`, which may import from `folder`."""
    path = folder / "program.py"
    project = Project(folder, [Draft(decode(path, f"{textwrap.dedent(program)}\n{expression}\n".encode()))])
    module = project.module(path)
    last = module.tree.body[-1]
    assert isinstance(last, ast.Expr)
    return Facts(project, [module]).values(module.site(last.value))[-1]
