"""The error of a run, as the verdict names it and as the traceback above the verdict shows it."""

from __future__ import annotations

import re
from pathlib import Path

from rlfix.analysis.code.module import Stack
from rlfix.analysis.code.project import Project
from rlfix.analysis.model.trace import Failure
from rlfix.repair.evidence.run_trace import site_in
from rlfix.repair.rules.result import Call, Raised

_FROM_A_WORKER = re.compile(r"[\w.]+: Caught \w+ in (?:DataLoader worker process|replica|pin memory thread) ")
_CHAINED = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above exception).*\n\n")
_FRAME = re.compile(r'^  File "(.+)", line (\d+).*\n(?:    .*\n)*', re.MULTILINE)


def raised(failure: Failure, project: Project, loaded: frozenset[Path]) -> Raised:
    """`loaded` are the user's files. Lines count as in those, though a patch may have shifted the ones that ran."""
    error, path = failure.error, failure.path
    if _FROM_A_WORKER.match(error):  # torch raises it again in the parent, with the worker's traceback as its message
        error = _CHAINED.split(error)[-1]
        error, path = _error_of(error), path + _sites_in(error, project, {str(file) for file in loaded})
    causes = (_error_of(part) for part in _CHAINED.split(failure.traceback)[:-1])
    calls = tuple(Call(site.position, site.module.line(site.line).strip()) for site in path)
    return Raised(error, calls, tuple(cause for cause in causes if cause != error), failure.traceback)


def _error_of(traceback: str) -> str:
    end = max((frame.end() for frame in _FRAME.finditer(traceback)), default=0)
    return traceback[end:].strip()


def _sites_in(traceback: str, project: Project, files: set[str]) -> Stack:
    frames = ((file, int(line)) for file, line in _FRAME.findall(traceback) if file in files)
    return tuple(site for file, line in frames if (site := site_in(project, file, line, line, None, None)))
