"""A column, (N, 1), meets a vector, (N,), and the loss compares every sample with every other.

Under a mean nothing raises, and a critic learns the batch's average. The column is squeezed, so that the samples
pair off. The same holds for a column of actions that is given to `log_prob`.

It is written where the loss over all pairs would see only the batch's average: a prediction against a target in a
criterion, a squared or absolute error, a per-sample weight, an advantage, or a policy's ratio.

Left alone where the square is only summed, which is harmless; where it is used by its rows or columns; and where it
has the form of a ranking, kernel or quantile loss. Only advice, with the patch, for any other loss, and where the
author shaped the column by hand.

Example:
    - loss = ((net(states) - returns) ** 2).mean()
    + loss = ((net(states).squeeze(1) - returns) ** 2).mean()
      loss.backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, holders, keyword, method_call
from rlfix.kit.facts import LOSSES, Facts, Node, upstream, value_inputs
from rlfix.kit.faults import Broadcast, broadcasts, harmful_broadcasts, is_elementwise, stretched_predictions
from rlfix.kit.rule import Finding, Rewrite, Rule, advice, as_advice, quoted, safe_if, shape_text, syntax

_PAIRWISE = "If every pair is meant, write both axes out: a[:, None] and b[None, :]."


def find(facts: Facts) -> Iterator[Finding]:
    for broadcast in facts.once(broadcasts):
        if broadcast.node.site and not _is_read_by_rows(facts, broadcast.node.site):
            yield _pair_off(facts, broadcast, broadcast.node.site)
    for criterion in stretched_predictions(facts):
        if criterion.site:
            predicted, wanted = (source.shape for source in criterion.inputs)
            message = (
                f"The prediction is {predicted} and its target {wanted}, so it is drawn to several values at once."
            )
            yield advice(criterion.site, message, "Find where the target got its shape; a sum may be missing.")


def _pair_off(facts: Facts, broadcast: Broadcast, site: AnySite) -> Finding:
    column, vector = (next(iter(holders([site], node)), None) for node in (broadcast.column, broadcast.vector))
    message = (
        f"{_described(column, broadcast.column)} and {_described(vector, broadcast.vector)}, "
        "so they broadcast, and each sample is paired with all the others."
    )
    loss, kind = broadcast.backward.site, safe_if(broadcast.certain)
    if widened := _shared_vector(facts, broadcast):
        site, fix = widened, Rewrite(widened, syntax.calling("unsqueeze", "1"))
    elif column and _is_always_so(facts, broadcast, column, vector):
        fix = Rewrite(column, syntax.calling("squeeze", "1"))
    else:
        return advice(site, message, "Give both the same shape, as with .squeeze(1).", _PAIRWISE, symptom=loss)
    finding = Finding(site, message, kind, [fix], loss, may_change=["loss values"])
    may_be_meant = broadcast.shaped_by_hand and broadcast.node.op not in LOSSES and not widened
    if may_be_meant or broadcast.pairing != "by sample":
        return as_advice(finding, "The samples are to pair off.", _PAIRWISE)
    return finding


def _is_read_by_rows(facts: Facts, site: AnySite) -> bool:
    """Whether any part of the source, such as a log line that a run may not reach, reduces one axis of the square."""
    for call in facts.source.reached(ast.Call):
        receiver = method_call(call, "min", "max", "sum", "mean", "any", "all", "argmax", "argmin", "topk", "sort")
        axis = keyword(call, "dim") or next(map(call.at, call.node.args), None)
        if receiver and axis and axis.text == "1":
            read = [value for value in facts.source.values(receiver) if isinstance(value, Node)]
            if any(x.site is site for x in upstream(read, lambda x: x.inputs if is_elementwise(x) else ())):
                return True
    return False


def _is_always_so(facts: Facts, broadcast: Broadcast, column: AnySite, vector: AnySite | None) -> bool:
    """A helper's other callers may bring shapes that agree."""
    widths = {node.shape and node.shape[1:2] for node in facts.tensors(column)}
    ranks = {node.rank for node in facts.tensors(vector)} if vector else set()
    return widths == {(1,)} and ranks <= {broadcast.vector.rank}


def _described(site: AnySite | None, node: Node) -> str:
    unnamed = "the batch of distributions" if node.op == "distribution" else "one operand"
    return f"{quoted(site) if site else unnamed} is {shape_text(node.shape)}"


def _shared_vector(facts: Facts, broadcast: Broadcast) -> AnySite | None:
    """Where one vector meets several columns and nothing else, it is the vector that has the wrong shape."""
    vector = broadcast.vector
    meetings = {other.node for other in harmful_broadcasts(broadcast.backward) if other.vector is vector}
    users = upstream(broadcast.backward.roots, value_inputs).get(vector, [])
    if len(meetings) < 2 or not all(user in meetings or any(x.rank == 2 for x in user.inputs) for user in users):
        return None
    passed = holders(broadcast.node.stack, vector)
    site = passed[-1] if passed else vector.site
    is_own = site is not None and (bool(passed) or site.scope is broadcast.node.path[-1].scope)
    return site if site and is_own and {node.rank for node in facts.tensors(site)} == {1} else None


RULE = Rule(
    "RLF202", "accidental-broadcast", find, errors=("only for scalar outputs", "Using a target size"), all_or_none=True
)
