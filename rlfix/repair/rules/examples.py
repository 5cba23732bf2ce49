"""Reads a rule's explanation and example out of its docstring."""

from __future__ import annotations

from dataclasses import dataclass

from rlfix.repair.rules.registry import text_of
from rlfix.repair.rules.rule import Rule

# What every example may take for granted.
PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

net = nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
states, returns = torch.randn(6, 4), torch.randn(6)
"""


@dataclass(frozen=True)
class Explanation:
    summary: str
    details: tuple[str, ...]
    diff: str  # each line opens with "- ", "+ " or two spaces

    @property
    def before(self) -> str:
        return self._without("+")

    @property
    def after(self) -> str:
        return self._without("-")

    def _without(self, sign: str) -> str:
        return "".join(f"{line[2:]}\n" for line in self.diff.splitlines() if not line.startswith(sign))


def explanation(rule: Rule) -> Explanation:
    prose, _, example = text_of(rule).partition("\nExample:\n")
    summary, *details = (" ".join(paragraph.split()) for paragraph in prose.strip().split("\n\n"))
    lines = example.rstrip().splitlines()
    return Explanation(summary, tuple(details), "".join(f"{line[4:]}\n" for line in lines))
