"""GitHub's workflow commands, which annotate the lines of a pull request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rlfix.repair.rules.result import Outcome, Result, Status
from rlfix.report import text
from rlfix.report.findings import level, sentences
from rlfix.report.regions import Regions
from rlfix.report.safe import inert, place, shown
from rlfix.sources.text.file import Position


def commands(result: Result, regions: Regions) -> Iterator[str]:
    def at(position: Position, severity: str, title: str, first: str, *rest: str) -> str:
        line, column = regions.point(position)
        # The log shows the message alone, so that names the place too.
        message = [f"{place(position)}: {first}", *rest]
        return _command(severity, message, title=title, file=shown(position.path), line=line, col=column)

    for error in result.errors:
        name = shown(error.path)
        yield _command("error", [f"{name}: {error.cause}"], title="rlfix", file=name, line=error.line)
    for blocker in result.blockers:
        yield at(blocker.position, "warning", "rlfix blocker", blocker.message)
    for finding in result.findings:
        if not (result.written and finding.status is Status.FIXED):
            severity = level(finding).replace("note", "notice")
            yield at(finding.position, severity, f"{finding.code} {finding.rule.name}", *sentences(finding))
    if result.unexplained:
        yield _command("error", [text.unexplained(result)], title="rlfix")
    if run := result.run:
        severity = "notice" if run.outcome is Outcome.CONFIRMED else "error"
        yield _command(severity, [text.verdict(run), *run.remarks], title="rlfix run")


def _command(severity: str, message: Sequence[str], **properties: str | int | None) -> str:
    pairs = (f"{key}={_property(str(value))}" for key, value in properties.items() if value is not None)
    return f"::{severity} {','.join(pairs)}::{'%0A'.join(map(_data, message))}"


def _data(line: str) -> str:
    return inert(line).replace("%", "%25")


def _property(value: str) -> str:
    return _data(value).replace(":", "%3A").replace(",", "%2C")
