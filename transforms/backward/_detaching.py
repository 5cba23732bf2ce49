"""Chooses the expression to detach, so that a value is a constant where it must be, and nowhere else."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from rlfix.kit.code import AnySite, container_of, holders
from rlfix.kit.facts import CARRIERS, NOTHING, Edge, Facts, Node, Training, gradient_inputs, is_undecided, upstream


def places_to_detach(facts: Facts, training: Training, edges: Sequence[Edge]) -> list[AnySite | None]:
    """The expressions that cut these edges. None stands for an edge that has no such expression."""
    chooser = _Chooser(facts, training, edges)
    distinct = {(user.path, value.path): (user, value) for user, value in edges}.values()
    return list(dict.fromkeys(chooser.place(user, value) for user, value in distinct))


@dataclass(frozen=True)
class _Chooser:
    facts: Facts
    training: Training
    edges: Sequence[Edge]

    def place(self, user: Node, value: Node) -> AnySite | None:
        """Where the value is stored; or defined, if it has several uses; or else used."""
        carried = list(upstream([value], lambda node: gradient_inputs(node) if node.op in CARRIERS else ()))
        if store := self._store(carried):
            return store
        definition = self._definition(value)
        if definition and isinstance(definition.parent.node, ast.Assign) and self._has_several_uses(value):
            return definition
        constants = [*(constant for _, constant in self.edges), *carried]
        for use in holders(user.path, value):
            if self._gives_only(use, constants) and not self._is_needed_at(use):
                return use
        if user.op in CARRIERS and user.site and self._gives_only(user.site, [user]):  # as `torch.stack(values)`
            return user.site if len({source.path for source in gradient_inputs(user)}) == 1 else None
        return definition

    def _store(self, carried: list[Node]) -> AnySite | None:
        stores = {x for node in carried for x in node.seen if container_of(x) and self._gives_only(x, carried)}
        origins = {node.path for node in carried if node.op not in CARRIERS}
        stored = [node for node in carried if stores & node.seen.keys()]
        return stores.pop() if len(stores) == len(origins) == 1 and self._is_constant_everywhere(stored) else None

    def _definition(self, value: Node) -> AnySite | None:
        site = value.site
        return site if site and self._gives_only(site, [value]) and self._is_constant_everywhere([value]) else None

    def _has_several_uses(self, value: Node) -> bool:
        graphs = map(self.training.graph, self.training.backwards)
        return len({user.site for graph in graphs for user in graph.consumers.get(value, ())}) > 1

    def _gives_only(self, site: AnySite, constants: Sequence[Node]) -> bool:
        """Whether the expression is always a tensor, and has a graph only when it is one of the constants.

        A helper that other callers hand their predictions to does not qualify.
        """
        paths = {node.path for node in constants}
        values = [*self.facts.values(site), *self.facts.source.values(site)]
        if not values or not all(isinstance(x, Node) and x.kind in ("tensor", "unknown") for x in values):
            return False
        seen, inferred = (
            [node for node in facts.tensors(site) if node.graph and not is_undecided(node)]
            for facts in (self.facts, self.facts.source)
        )
        has_other_callers = len({node.stack for node in inferred}) > 1 and any(x.path not in paths for x in inferred)
        return all(node.path in paths for node in seen) and not has_other_callers

    def _is_needed_at(self, use: AnySite) -> bool:
        """Whether a loss, once the edges are cut, still needs a gradient through this expression.

        It may do so with the very same value, as when a GAN's fakes pass its discriminator for a second time.
        """
        for backward in self.training.backwards:
            graph, purpose = self.training.graph(backward), self.training.purpose(backward)
            for value, users in graph.without(self.edges).items():
                is_passed_on = use in value.seen and any(use in holders(user.path, value) for user in users)
                if is_passed_on and graph.under.get(value, NOTHING) & purpose:
                    return True
        return False

    def _is_constant_everywhere(self, nodes: Sequence[Node]) -> bool:
        """Whether no loss, once the edges are cut, needs a gradient through a value made as these were."""
        paths = {node.path for node in nodes}
        for backward in self.training.backwards:
            graph, purpose = self.training.graph(backward), self.training.purpose(backward)
            if any(x.path in paths and graph.under.get(x, NOTHING) & purpose for x in graph.without(self.edges)):
                return False
        return True
