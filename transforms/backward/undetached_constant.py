"""A value that a loss uses as a constant still has its graph.

Advantages, targets, old log-probabilities, temperatures and a GAN's fakes take part in a loss without being trained
by it. Their graph is freed by another backward call, or outdated by a step. They are detached where they are stored,
or else where they are used; `retain_graph` would leak, raise, or train on stale gradients.

A value counts as a constant only if every parameter that the loss is meant to train is still reached without it.
Only advice, with each patch, where it is made once from parameters that go on learning, since a detach would freeze it;
and where another network's step would apply this loss's gradient, which may be meant.

Example:
      old = net(states).exp()
      for epoch in range(3):
    -     ratio = net(states).exp() / old
    +     ratio = net(states).exp() / old.detach()
          optimizer.zero_grad()
          ratio.mean().backward()
          optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from rlfix.kit.code import AnySite, mentions, method_call
from rlfix.kit.facts import NOTHING, Backward, Edge, Facts, Training, is_module, parameters
from rlfix.kit.faults import Diagnosis, Staleness
from rlfix.kit.rule import Finding, Reading, Rewrite, Rule, advice, as_advice, line_of, quoted, safe_if, syntax

from ._detaching import places_to_detach
from ._outdated import computed_anew, left_behind
from ._stale import STALE_ERRORS, diagnosed, needless_retain, what_happened


def find(facts: Facts) -> Iterator[Finding]:
    for diagnosis, loss in diagnosed(facts, "advantage", "foreign", "constant"):
        stale = diagnosis.stale
        if not diagnosis.edges or diagnosis.within is None:
            continue
        places = places_to_detach(facts, stale.training, diagnosis.edges)
        site = next((place for place in places if place), diagnosis.edges[0][1].site or loss)
        if diagnosis.within is stale.backward:
            role = "weighs the policy's gradient" if diagnosis.cause == "advantage" else "is a constant in the loss"
            message = f"{quoted(site)} {role}, but keeps a graph that {what_happened(stale, site)}."
        else:
            message = (
                f"{quoted(site)} is a constant in this loss, but keeps its graph, "
                "so this loss frees what another still needs."
            )
        if _is_needed_by_another(stale.training, diagnosis.within, diagnosis.edges):
            yield _restricted(facts, diagnosis, site, loss)
            continue
        if None in places:
            yield advice(
                site,
                message,
                "Detach it where it is stored or used, or compute it under torch.no_grad().",
                symptom=loss,
                assumes=diagnosis.assumes,
            )
            continue
        fix = [Rewrite(place, syntax.calling("detach")) for place in places if place]
        fix += needless_retain(stale.training, stale.backward) if diagnosis.within is stale.backward else []
        kind = safe_if(stale.certain)
        finding = Finding(site, message, kind, fix, loss, may_change=["feeds", "cuts"], assumes=diagnosis.assumes)
        if frozen := left_behind(facts, diagnosis):
            why = f"It is made once, at {line_of(frozen.site, site)}, from parameters that go on learning."
            anew = computed_anew(frozen, [place for place in places if place])
            yield as_advice(finding, "It is to keep its first value.", anew, because=why)
        elif diagnosis.cause == "foreign" and _would_be_applied(diagnosis.stale, diagnosis.within):
            both = Reading("Both losses are to train that network.", _retaining(diagnosis.within))
            yield as_advice(finding, "Each loss is to train its own network only.", both)
        else:
            yield finding


def _would_be_applied(stale: Staleness, earlier: Backward) -> bool:
    """Whether the later step would apply the earlier loss's gradient too. Adversaries pass through each other."""
    training = stale.training
    is_fed = any(earlier in training.feeds[step] for step in training.next_steps(stale.backward))
    return is_fed and not stale.graph.leaves & training.purpose(earlier)


def _retaining(call: Backward) -> list[Rewrite]:
    return [Rewrite(site, lambda node: syntax.with_keyword(node, "retain_graph", "True")) for site in call.path[-1:]]


def _is_needed_by_another(training: Training, within: Backward, edges: Sequence[Edge]) -> bool:
    """Whether another loss trains its own parameters through the very same operation."""
    for other in (call for call in training.backwards if call.path != within.path):
        graph, purpose = training.graph(other), training.purpose(other)
        if any(
            user in graph and graph.under.get(value, NOTHING) & (purpose - training.purpose(within))
            for user, value in edges
        ):
            return True
    return False


def _restricted(facts: Facts, diagnosis: Diagnosis, site: AnySite, loss: AnySite) -> Finding:
    """Nothing can be detached, so the backward call is told to stop at its own parameters."""
    stale, call = diagnosis.stale, diagnosis.within.site if diagnosis.within else None
    message = f"This loss runs on into {quoted(site)}, whose graph only another loss needs."
    purpose = stale.training.purpose(diagnosis.within or stale.backward)
    names = (
        name
        for name, use in mentions(loss.scope, ast.Load)
        for x in facts.values(use)
        if is_module(x) and set(parameters(x)) == purpose
    )
    name = next(names, None)
    if name is None or call is not loss or diagnosis.within is not stale.backward or not method_call(loss, "backward"):
        choice = "Give this loss a forward pass of its own, on a detached input."
        return advice(loss, message, choice, "Or restrict it with backward(inputs=list(model.parameters())).")
    fix = [Rewrite(loss, lambda node: syntax.with_keyword(node, "inputs", f"list({name}.parameters())"))]
    return Finding(loss, message, safe_if(stale.certain), fix, may_change=["feeds"], oldest_torch=(1, 8))


RULE = Rule("RLF302", "undetached-constant", find, errors=STALE_ERRORS, may_prove_needless=True)
