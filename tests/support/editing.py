"""Repairs a program given as text, from its source alone."""

import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from rlfix.probe.runner import RunOptions
from rlfix.repair.engine import Engine, Request
from rlfix.repair.rules.registry import select
from rlfix.repair.rules.settings import Settings


@dataclass
class Repaired:
    text: str
    findings: list

    @property
    def codes(self):
        return [finding.code for finding in self.findings]


def settings(rules=(), **options):
    return Settings(tuple(rule.code for rule in select(rules)), **options)


def repaired(source, folder, *, rules=(), traceback=None, others=None, **options):
    """`others` are more files of the project, by name. The remaining options are those of Settings."""
    for name, text in {"train.py": source, **(others or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(textwrap.dedent(text).encode())
    engine = Engine(Request([folder], settings(rules, **options), root=folder.resolve(), traceback=traceback))
    result = engine.repair()
    assert [error.cause for error in result.errors] == []
    for draft in result.drafts:
        draft.path.write_bytes(draft.data)
    return Repaired((folder / "train.py").read_bytes().decode(), result.findings)


def engine_with_run(folder, warm, entry="train.py", *, rules=(), **options):
    """The options are those of RunOptions."""
    folder = folder.resolve()
    run = RunOptions(("python", entry), folder, folder, python=Path(sys.executable), **options)
    return Engine(Request([folder], settings(rules), root=folder, run=run, warm=warm))
