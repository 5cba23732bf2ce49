"""A list still holds the last episode's terms, with their graphs.

Only advice: the lists that belong with it (rewards, masks) must be emptied too, and whether old episodes are meant to
be trained on again is the author's to say. The patch that is shown empties all the lists that are filled beside it.

Example:
      terms = []
      for episode in range(3):
          terms.append(net(states).pow(2).mean())
          optimizer.zero_grad()
          torch.stack(terms).sum().backward()
          optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.analysis.calls import method_call
from rlfix.analysis.diagnoses import Diagnosis
from rlfix.analysis.facts import Facts
from rlfix.analysis.gradients import upstream
from rlfix.analysis.module import AnySite, is_a
from rlfix.analysis.scopes import block_of, class_of, receiver_name, variable
from rlfix.analysis.storing import container_of
from rlfix.analysis.wording import quoted
from rlfix.repair.rule import Finding, Insert, Reading, Rule, advice

from ._stale import STALE_ERRORS, diagnosed, what_happened


def find(facts: Facts) -> Iterator[Finding]:
    for diagnosis, loss in diagnosed(facts, "uncleared"):
        if not diagnosis.stale.certain:
            continue
        holder = _list(diagnosis)
        site = holder or diagnosis.nodes[0].site or loss
        message = (
            f"{quoted(site)} still holds values from before the last update, "
            f"whose graph {what_happened(diagnosis.stale, site)}."
        )
        choices = (
            _emptying(diagnosis, holder),
            "To train on old episodes again, keep their states and actions, and compute these values anew.",
        )
        yield advice(site, message, *choices, symptom=loss, assumes=diagnosis.assumes)


def _emptying(diagnosis: Diagnosis, holder: AnySite | None) -> Reading | str:
    meaning, step = "Empty it after each update, with the lists that go with it.", diagnosis.stale.step
    calls = reversed(step.path) if step else ()
    update = next((call for call in calls if holder and _sees(call, holder)), None)
    if holder is None or update is None or isinstance(update.statement.node, ast.Return):
        return meaning
    beside = (x.at(x.node.value) for x in block_of(holder.statement) if is_a(x, ast.Expr))
    lists = [filled.text for call in beside if (filled := method_call(call, "append")) and _sees(update, filled)]
    lines = "\n".join(f"{name}.clear()" for name in dict.fromkeys(lists))
    return Reading(meaning, [Insert(update.statement, lines)]) if lines else meaning


def _sees(call: AnySite, holder: AnySite) -> bool:
    """Whether the list goes by the same name there."""
    owner = (variable(holder.node) or "").partition(".")[0]
    in_same_object = owner == receiver_name(holder) and class_of(call) is class_of(holder)
    return bool(owner) and (call.scope is holder.scope or in_same_object)


def _list(diagnosis: Diagnosis) -> AnySite | None:
    """The list that the stale values were appended to."""
    nodes = [node for node in upstream(diagnosis.nodes, diagnosis.stale.graph.inputs) if not node.leaf]
    step = diagnosis.stale.step
    old = sorted((node for node in nodes if step is None or node.time < step.time), key=lambda node: -node.time)
    return next(filter(None, (container_of(site) for node in old for site in node.seen)), None)


RULE = Rule("RLF307", "list-never-cleared", find, errors=STALE_ERRORS)
