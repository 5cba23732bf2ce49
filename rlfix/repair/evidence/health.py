"""Sums up the ledger of a run for each optimizer."""

from __future__ import annotations

from collections.abc import Iterable

from rlfix.analysis.autograd.graph import Training
from rlfix.analysis.autograd.ledger import Ledger, Optimizer
from rlfix.analysis.model.acts import Network, acts
from rlfix.analysis.model.sizes import known
from rlfix.analysis.model.trace import Event
from rlfix.analysis.model.values import Node
from rlfix.repair.evidence.observation import Observation
from rlfix.repair.evidence.process_run import Course
from rlfix.repair.rules.health import Health, OptimizerHealth, ParameterHealth
from rlfix.sources.text.file import Position


def health(run: Observation) -> Health:
    """Of the process that took most steps. What follows an error shows nothing."""
    if run.learner is None or run.failure:
        return Health()
    trace = run.learner.trace
    training = next((x for x in run.facts.trainings if x.trace is trace), None) or Training(trace)
    return _Summary(run.learner, Ledger(training)).health()


class _Summary:
    def __init__(self, course: Course, ledger: Ledger) -> None:
        self.course, self.ledger = course, ledger
        networks = reversed(list(acts(course.trace, Network)))
        self.names = {node.storage: (act.name, label) for act in networks for node, label in act.labels.items()}
        stepped = {node for step in course.steps for node in step.parameters}
        self._frozen = stepped.difference(*map(course.trainable, course.steps))

    def health(self) -> Health:
        alike: dict[object, dict[int, Optimizer]] = {}  # one that is made anew for every step counts once
        for number, optimizer in self.ledger.optimizers.items():
            place = optimizer.built[0].path if optimizer.built else None
            alike.setdefault((place, place and frozenset(x.storage for x in optimizer.parameters)), {})[number] = (
                optimizer
            )
        strays = (node for node in self.ledger.reached - self.ledger.owned if node.op == "parameter")
        return Health(tuple(map(self._optimizer, alike.values())), self._parameters(strays, {}))

    def _optimizer(self, alike: dict[int, Optimizer]) -> OptimizerHealth:
        built = [act for optimizer in alike.values() for act in optimizer.built]
        steps = [step for optimizer in alike.values() for step in optimizer.steps]
        norms: dict[Node, float] = {}
        for node, (norm, _) in (item for step in steps for item in step.gradients.items()):
            norms[node] = max(norm, norms.get(node, 0.0))
        rates = [step.rate for step in steps if step.rate is not None]
        return OptimizerHealth(
            built[0].kind if built else "",
            next(iter(_positions(built)), None),
            sum(self.course.taken.get(number, 0) for number in alike),
            _positions(steps),
            _positions(call for step in steps for call in self.ledger.training.feeds[step]),
            (rates[0], rates[-1]) if rates else None,
            self._parameters({node.storage for x in alike.values() for node in x.parameters}, norms),
        )

    def _parameters(self, nodes: Iterable[Node], norms: dict[Node, float]) -> tuple[ParameterHealth, ...]:
        kept = self.course.moved - self.course.undone
        return tuple(
            ParameterHealth(
                *self.names.get(node, ("", "")),
                tuple(known(size) or 0 for size in node.shape or ()),
                node.site.position if node.site else None,
                node in self._frozen or not node.graph,
                node in self.ledger.reached or node in norms,
                norms.get(node),
                node in kept and node in norms,
                *self.course.distances.get(node, (0.0, 0.0)),
            )
            for node in sorted(nodes, key=lambda node: node.time)
        )


def _positions(events: Iterable[Event]) -> tuple[Position, ...]:
    return tuple(site.position for site in dict.fromkeys(event.site for event in events) if site)
