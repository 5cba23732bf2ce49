"""What some fixes have written, as it shows in a run of the patched text."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from rlfix.analysis.code.module import AnySite
from rlfix.analysis.code.project import Project
from rlfix.analysis.model.values import Node
from rlfix.probe.options import Lines
from rlfix.repair.rules.result import Proposal
from rlfix.repair.rules.rule import Aspect
from rlfix.sources.text.draft import Edit


@dataclass(frozen=True)
class Patch:
    project: Project
    spans: tuple[tuple[Path, int, int], ...]  # in the project's present text
    may_change: frozenset[Aspect] = frozenset()
    is_picked: bool = False  # it is a reading that the user has chosen

    @classmethod
    def of(cls, project: Project, fixes: Collection[Proposal]) -> Patch:
        spans = cls.of_edits(project, (edit for fix in fixes for edit in fix.edits)).spans
        may_change = frozenset(aspect for fix in fixes for aspect in fix.may_change)
        return cls(project, spans, may_change, any(fix.meaning for fix in fixes))

    @classmethod
    def of_edits(cls, project: Project, edits: Iterable[Edit]) -> Patch:
        spans = tuple((edit.path, *project.draft(edit.path).span_of(edit)) for edit in edits if edit.text)
        return cls(project, spans)

    @property
    def lines(self) -> list[Lines]:
        return [
            (path, self._line(path, start), self._line(path, max(start, end - 1))) for path, start, end in self.spans
        ]

    def touches(self, site: AnySite) -> bool:
        return any(
            path == site.module.path and start < site.end and site.start < end for path, start, end in self.spans
        )

    def made(self, node: Node) -> bool:
        return node.site is not None and self.touches(node.site)

    def added(self, node: Node) -> bool:
        """Whether it wrote the operation itself, and not only one of its operands."""
        site = node.site
        return site is not None and any(
            path == site.module.path and start < site.end <= end for path, start, end in self.spans
        )

    def gave(self, node: Node) -> bool:
        """Whether one of its expressions has made the value, or has handed it on."""
        return self.made(node) or any(map(self.touches, node.seen))

    def _line(self, path: Path, offset: int) -> int:
        return self.project.draft(path).text.count("\n", 0, offset) + 1
