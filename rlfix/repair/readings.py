"""Lowers a fix that lacks its proof to advice, without losing its patch."""

from __future__ import annotations

from dataclasses import replace

from rlfix.repair.rule import Finding, Kind, Reading


def as_advice(finding: Finding, meaning: str, *others: str | Reading, because: str = "") -> Finding:
    """The fix becomes the first reading."""
    choices = (Reading(meaning, finding.fix, finding.may_change), *others)
    message = f"{finding.message} {because}".rstrip()
    return replace(finding, message=message, kind=Kind.ADVICE, fix=(), may_change=(), choices=choices)
