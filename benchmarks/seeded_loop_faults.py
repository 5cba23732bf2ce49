"""Seeds the faults of the loop family into working trainers, and counts how many rlfix finds at their cause.

    python benchmarks/seeded_loop_faults.py FOLDER --manifest FILE [--python PATH] [--only GLOB ...] [--always-run]

A fault is found if a new finding names a line of its cause, or if the repaired program has the original's gradients.
rlfix first gets the source alone, and a run only if that does not find the fault; `--always-run` gives it one anyway.
Where a run shows that a fault changes nothing, it is not counted. A trainer that cannot run here is only read.
"""

from __future__ import annotations

import argparse
import ast
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from loop_mutations import Seeded, seeds
from seeded_faults import JUDGED_STEPS, Program, Workshop, describe, learns_like, programs_in

from rlfix.probe.runner import WarmInterpreter
from rlfix.repair.evidence.observation import Observation
from rlfix.repair.rules.result import Proposal, Result, Status
from rlfix.repair.rules.rule import Kind


class Score(Enum):
    RESTORED = "restored"
    EDITED = "edited-not-run"  # at the cause, in a trainer that cannot run here
    ADVISED = "advised"
    MISSED = "missed"
    WORSE = "WORSE"  # edited, and learns like neither the original nor the broken program
    NO_EFFECT = "no-effect"


FOUND = (Score.RESTORED, Score.EDITED, Score.ADVISED)


def alarms(result: Result) -> list[Proposal]:
    return [finding for finding in result.findings if finding.kind is not Kind.NOTE]


class Trainer:
    def __init__(self, workshop: Workshop, text: bytes, always_run: bool) -> None:
        self.workshop, self.text, self.always_run = workshop, text, always_run

    @cached_property
    def original(self) -> Observation | None:
        """None if it cannot run here."""
        run = self.workshop.run(self.text)
        return None if run.failure or run.step_count < JUDGED_STEPS else run

    @cached_property
    def usual(self) -> list[Proposal]:
        """What rlfix says of the working program."""
        return alarms(self.workshop.repair(self.text, with_a_run=self.original is not None)[1])

    def trial(self, fault: Seeded) -> tuple[Score, str]:
        if self.original is None or not self.always_run:
            score, details = self._repair(fault, with_a_run=False)
            if self.original is None or score is not Score.MISSED:
                return score, f"from the source | {details}"
        if not fault.is_latent and learns_like(self.original, self.workshop.run(fault.text)):
            return Score.NO_EFFECT, ""
        score, details = self._repair(fault, with_a_run=True)
        return score, f"with a run | {details}"

    def _repair(self, fault: Seeded, with_a_run: bool) -> tuple[Score, str]:
        repaired, result = self.workshop.repair(fault.text, with_a_run)
        new = [x for x in alarms(result) if all(x.message != y.message for y in self.usual)]
        at_the_cause = [x for x in new if x.position.path == self.workshop.script and x.position.line in fault.cause]
        outcome = [f"{result.run.outcome.value} {result.run.reason[:100]}"] if result.run else []
        details = " | ".join([*outcome, *map(describe, new), *(error.cause for error in result.errors)])
        if repaired == fault.text:
            return Score.ADVISED if at_the_cause else Score.MISSED, details
        if ast.dump(ast.parse(repaired)) == ast.dump(ast.parse(self.text)):
            return Score.RESTORED, details
        if self.original is None:
            is_edited = any(x.status is Status.FIXED for x in at_the_cause)
            return Score.EDITED if is_edited else Score.ADVISED if at_the_cause else Score.MISSED, details
        after = self.workshop.run(repaired)
        if learns_like(self.original, after) and (at_the_cause or not fault.is_latent):
            return Score.RESTORED, details
        if not learns_like(self.workshop.run(fault.text), after):
            return Score.WORSE, details
        return Score.ADVISED if any(x.is_left for x in at_the_cause) else Score.MISSED, details


def try_program(program: Program, warm: WarmInterpreter, options: argparse.Namespace) -> Iterator[tuple[str, Score]]:
    text = program.script.read_bytes()
    named = {f"{program.name}:{fault.line}:{fault.mutation}": fault for fault in seeds(text)}
    chosen = [name for name in named if any(fnmatchcase(name, f"*{pattern}*") for pattern in options.only)]
    if not chosen:
        return
    with tempfile.TemporaryDirectory() as scratch:
        workshop = Workshop(program, Path(scratch).resolve(), warm, "simulated", options.timeout, options.old_gym)
        trainer = Trainer(workshop, text, options.always_run)
        said = "; ".join(map(describe, trainer.usual)) or "no alarm"
        print(f"# unbroken {program.name}, {'run' if trainer.original else 'only read'}: {said}", flush=True)
        for name in chosen:
            score, details = trainer.trial(named[name])
            print(name, score.value, details, flush=True)
            yield named[name].mutation, score


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="the scripts to try, and their arguments")
    parser.add_argument("--python", type=Path, default=Path(sys.executable), help="the interpreter that runs them")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="faults whose name contains one")
    parser.add_argument("--always-run", action="store_true", help="give rlfix a run for every fault")
    parser.add_argument("--old-gym", action="store_true", help="as for rlfix")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for each run")
    options = parser.parse_args()
    with WarmInterpreter(options.python) as warm:
        programs = programs_in(options.folder.resolve(), options.manifest)
        tally = Counter(trial for program in programs for trial in try_program(program, warm, options))
    for mutation in sorted({mutation for mutation, _ in tally}):
        print(f"{mutation:20}" + ", ".join(f"{tally[mutation, x]} {x.value}" for x in Score if tally[mutation, x]))
    totals: Counter[Score] = Counter(score for _, score in tally.elements() if score is not Score.NO_EFFECT)
    print(
        f"{sum(totals[score] for score in FOUND)} of {totals.total()} faults are found at their cause; "
        f"{totals[Score.RESTORED]} restored, {totals[Score.WORSE]} made worse"
    )
    return int(totals[Score.WORSE] > 0)


if __name__ == "__main__":
    sys.exit(main())
