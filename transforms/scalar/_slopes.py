"""Tells a backward call that is made for each sample's slope from one that is made for the weights."""

from __future__ import annotations

import ast

from rlfix.kit.code import Stack, is_a, variable
from rlfix.kit.facts import CARRIERS, Backward, Facts, Node, Training, upstream


def is_made_for_slopes(facts: Facts, training: Training, backward: Backward) -> bool | None:
    """None where it may be for either."""
    # A run that fails here may not get to its first step.
    steps = (step for other in (training, *facts.source.trainings) for step in other.steps)
    stepped = {parameter.path for step in steps for parameter in step.parameters}
    if backward.accumulates:
        leaves = training.graph(backward).leaves
        inputs = [x for x in leaves if not _is_a_weight(x, stepped) and _has_its_gradient_read(x, backward)]
        if not inputs:
            return False
        is_applied = any(backward in calls for calls in training.feeds.values())
        return True if _have_a_row_for_each(inputs, backward) and not is_applied else None
    are_weights = {_is_a_weight(node, stepped) for node in backward.towards}
    has_rows = _have_a_row_for_each(list(backward.towards), backward)
    if are_weights == {False}:
        return True if has_rows else None
    is_a_batch_of_codes = has_rows and all(node.op != "parameter" for node in backward.towards)
    return None if False in are_weights or is_a_batch_of_codes else False


def _is_a_weight(node: Node, stepped: set[Stack]) -> bool:
    """A parameter, or what an inner update has made of one."""
    behind = upstream([node], lambda x: x.inputs[:1] if x.op in ("add", "sub") or x.op in CARRIERS else ())
    return any((x.op == "parameter" or x.path in stepped) and x.shape == node.shape for x in behind)


def _have_a_row_for_each(inputs: list[Node], backward: Backward) -> bool:
    rows = {node.shape[0] if node.shape else None for node in (*inputs, *backward.roots)}
    return len(rows) == 1 and None not in rows


def _has_its_gradient_read(leaf: Node, backward: Backward) -> bool:
    names = {(site.scope, variable(site.node)) for site in leaf.seen}
    reads = (part for call in backward.path for part in call.scope.walk() if is_a(part, ast.Attribute))
    return any(x.node.attr == "grad" and (x.scope, variable(x.node.value)) in names for x in reads)
