"""Reads a rule's explanation and example out of its docstring."""

from __future__ import annotations

from collections.abc import Iterator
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
# The words that open the parts of a docstring, between its summary and its example.
HEADINGS = ("Why it is wrong:", "The fix:", "When it will not edit:")


@dataclass(frozen=True)
class Paragraph:
    heading: str  # empty where it continues the part before it
    text: str
    items: tuple[str, ...]  # the list that follows the text


@dataclass(frozen=True)
class Explanation:
    summary: str
    paragraphs: tuple[Paragraph, ...]
    diff: str  # each line opens with "- ", "+ " or two spaces

    @property
    def details(self) -> Iterator[str]:
        """The paragraphs as lines of plain text."""
        for paragraph in self.paragraphs:
            yield f"{paragraph.heading} {paragraph.text}".strip()
            yield from (f"- {item}" for item in paragraph.items)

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
    summary, *paragraphs = map(_paragraph, prose.strip().split("\n\n"))
    lines = example.rstrip().splitlines()
    return Explanation(summary.text, tuple(paragraphs), "".join(f"{line[4:]}\n" for line in lines))


def _paragraph(source: str) -> Paragraph:
    heading = next(filter(source.startswith, HEADINGS), "")
    text, *items = (" ".join(piece.split()) for piece in f"\n{source.removeprefix(heading)}".split("\n- "))
    return Paragraph(heading, text, tuple(items))
