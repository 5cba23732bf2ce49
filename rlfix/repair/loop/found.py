"""What the analysis of some files gives. It holds no tree, so it can be sent from a worker and kept in the cache."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from rlfix.analysis.queries.coverage import Uncovered
from rlfix.repair.rules.result import Proposal
from rlfix.sources.text.file import SourceError

Unit = tuple[Path, ...]  # files that serve the same programs, and are judged together


@dataclass
class Found:
    proposals: list[Proposal] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)
    coverage: list[Uncovered] = field(default_factory=list)
    lacks_second_reading: bool = False  # which was put off, since the text is about to be edited
