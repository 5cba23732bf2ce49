"""A list of loss terms or log-probabilities is not cleared after an update.

Why it is wrong: the next loss includes the last episode's items, whose graphs have been freed and whose weights have
changed, so backward raises an error.

The fix: clear the list after each update, along with the lists that belong with it, such as rewards and masks. The
patch that rlfix shows clears all the lists that are filled beside it.

When it will not edit: this rule never edits by itself, because only you know which lists belong together, and whether
you meant to train on old episodes again. It gives advice.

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

from rlfix.kit.code import (
    AnySite,
    block_of,
    class_of,
    container_of,
    is_a,
    mentions,
    method_call,
    receiver_name,
    variable,
)
from rlfix.kit.facts import Facts, Seq, upstream
from rlfix.kit.faults import Diagnosis
from rlfix.kit.rule import Finding, Insert, Reading, Rule, advice, quoted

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
            _emptying(facts, diagnosis, holder),
            "To train on old episodes again, keep their states and actions, and recompute these values.",
        )
        yield advice(site, message, *choices, symptom=loss, assumes=diagnosis.assumes)


def _emptying(facts: Facts, diagnosis: Diagnosis, holder: AnySite | None) -> Reading | str:
    meaning, step = "Empty it after each update, with the lists that go with it.", diagnosis.stale.step
    for update in reversed(step.path) if step and holder else ():
        lists = _filled_beside(update, holder) or _read_beside(facts.source, update, holder) if holder else ()
        if lists and not isinstance(update.statement.node, ast.Return):
            return Reading(meaning, [Insert(update.statement, "\n".join(f"{x}.clear()" for x in dict.fromkeys(lists)))])
    return meaning


def _filled_beside(update: AnySite, holder: AnySite) -> list[str]:
    beside = (x.at(x.node.value) for x in block_of(holder.statement) if is_a(x, ast.Expr) and _sees(update, holder))
    return [filled.text for call in beside if (filled := method_call(call, "append")) and _sees(update, filled)]


def _read_beside(source: Facts, update: AnySite, holder: AnySite) -> list[str]:
    """Where the update knows the list by another name: the growing lists that it takes from the same object."""
    uses = ((name, use) for name, use in mentions(update.scope, ast.Load) if "." in name and use.scope is update.scope)
    filled = {name: x.filled_at for name, use in uses for x in source.values(use) if isinstance(x, Seq) and x.filled_at}
    owners = {name.rpartition(".")[0] for name, site in filled.items() if site.statement is holder.statement}
    return [name for name in filled if name.rpartition(".")[0] in owners]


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
