"""The outcome of a run. A run can refute a patch; it cannot choose one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rlfix.repair.evidence.observation import Observation
from rlfix.repair.rules import registry
from rlfix.repair.rules.result import Outcome, Proposal, RunSummary
from rlfix.repair.rules.rule import Kind, Rule

# Some rules list these, but they have a thousand other causes, so by themselves they refute nothing.
_GENERAL = (
    "NameError",
    "TypeError: unsupported",
    "AttributeError",
    "KeyError",
    "ModuleNotFoundError",
    "TypeError: can't multiply",
    "TypeError: can only",
)
_BEYOND_THE_SIMULATION = ("SimulationLimit", "not linked with support for cuda", "not compiled with CUDA")
_TO_END = "--to-end settles it"


def judge(run: Observation, left: Sequence[Proposal] = ()) -> tuple[Outcome, str]:
    """The outcome that a run allows. The findings that are `left` can lower it, and can never raise it."""
    raw, shown = run.raw, [finding for finding in left if finding.evidence == "run" and finding.is_left]
    if run.problems:
        return Outcome.FAILED, "; ".join(problem.text for problem in run.problems)
    if run.failure is not None:
        return _judge_error(run.error, is_diagnosed=bool(shown))
    for finding in sorted(shown, key=lambda finding: finding.kind is not Kind.SAFE):
        what = f"{finding.code} {finding.rule.name} at line {finding.position.line}"
        if finding.kind is Kind.SAFE:
            return Outcome.FAILED, f"it runs, and shows {what}"
        return Outcome.INCONCLUSIVE, f"it runs, but {what} is still to be decided"
    if raw.ending == "timeout":
        return Outcome.INCONCLUSIVE, f"it timed out after {raw.seconds:.0f} s and {run.step_count} steps"
    if raw.exit_status:
        return Outcome.INCONCLUSIVE, f"it exited with status {raw.exit_status}"
    if not run.steps:
        return Outcome.INCONCLUSIVE, "it ended without a training step"
    if run.doubts:
        return Outcome.INCONCLUSIVE, f"so far, {'; '.join(doubt.text for doubt in run.doubts)}; {_TO_END}"
    if run.late and run.late.failure and run.late.failure.event:
        return Outcome.INCONCLUSIVE, f"after it skipped ahead, torch raised {run.late.error}; {_TO_END}"
    return Outcome.CONFIRMED, ""


def rules_for(error: str) -> list[Rule]:
    """Those of which this very error is a sign."""
    return [] if error.startswith(_GENERAL) else [rule for rule in registry.all_rules() if rule.explains(error)]


def _judge_error(error: str, is_diagnosed: bool) -> tuple[Outcome, str]:
    if any(words in error for words in _BEYOND_THE_SIMULATION):
        return Outcome.INCONCLUSIVE, f"the simulated GPU cannot do what the program asks: {error}"
    if is_diagnosed or rules_for(error):
        return Outcome.FAILED, f"it raises {error}"
    return Outcome.INCONCLUSIVE, f"it died of {error}"


def remarks(run: Observation) -> Iterator[str]:
    if late := run.late:
        where = f" at line {late.failed_line[2]}" if late.failed_line else ""
        ending = f"raised {late.error}{where}" if late.failure else f"exited with status {late.raw.exit_status}"
        yield f"After it skipped ahead, the program {ending}. That may come from the skip; {_TO_END}."
    learner = run.learner
    if learner and run.steps and not run.failure:
        idle = learner.optimizers - len({step.optimizer for step in run.steps if step.optimizer >= 0})
        if idle > 0:
            yield f"{idle} of its {learner.optimizers} optimizers never stepped."


def summary(run: Observation) -> RunSummary:
    failure, learner = run.failure, run.learner
    owned = {node for step in run.steps for node in learner.trainable(step) if node.graph} if learner else set()
    return RunSummary(
        run.step_count,
        failure.error if failure else "",
        failure.site.position if failure and failure.site else None,
        len({node for step in run.steps for node in step.gradients} & owned),
        len(owned),
        tuple(problem.text for problem in run.problems),
        failure.traceback if failure else "",
        run.raw.output,
        len(owned & learner.moved - learner.undone) if learner else 0,
    )
