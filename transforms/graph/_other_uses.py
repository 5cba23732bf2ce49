"""What else a cut serves, and would change if it were undone."""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.code import AnySite
from rlfix.kit.facts import CARRIERS, LOSSES, Backward, Edge, Facts, Node, roles, upstream, value_inputs
from rlfix.kit.faults import Cut, History
from rlfix.kit.rule import line_of, quoted


def other_use(facts: Facts, backward: Backward, cut: Cut, edited: list[AnySite]) -> str | None:
    """Why more than one program would come of undoing the cut, as a sentence."""
    places = {node.path for node in cut.route}
    for site in edited:
        made = [x for x in (*facts.values(site), *facts.source.values(site)) if isinstance(x, Node) and x.site is site]
        if any(node.path not in places and node.stack for node in made):
            return f"{quoted(site)} is also used for other values, which may be meant as constants."
    if meeting := next(_meetings_with_itself(cut), None):
        place = line_of(meeting.site, cut.nodes[0].site)
        return f"The same values are on both sides at {place}, and one side may be meant as a constant."
    if product := next(_weighted_by_itself(cut), None):
        place = line_of(product.site, cut.nodes[0].site)
        return f"At {place} they are weighted by a NumPy result of their own, which may be meant as a constant."
    if reader := _numpy_reader(facts, cut):
        return f"The same values go to NumPy at {line_of(reader.site, cut.nodes[0].site)}, which needs them detached."
    if other := _retaining_user(facts, backward, cut):
        return f"The loss at {line_of(other.site, cut.nodes[0].site)} uses the same values, perhaps as constants."
    return None


def target_within(cut: Cut) -> Edge | None:
    """The side that looks like the target, where the cut values stand on both."""
    for node in _meetings_with_itself(cut):
        targets = [side for side in node.inputs if roles.is_bootstrapped(side)]
        if len(targets) == 1 or node.op in LOSSES:
            return node, targets[0] if len(targets) == 1 else node.inputs[1]
    return None


def _meetings_with_itself(cut: Cut) -> Iterator[Node]:
    """Differences between two of the cut values. `x - x.mean()` and a sum of terms are none."""
    for node in sorted(cut.route, key=lambda node: node.time):
        if (node.op == "sub" or node.op in LOSSES) and len(node.inputs) == 2 and set(node.inputs) <= cut.route:
            first, second = node.inputs
            is_centred = second.shape != first.shape and second in cut.above([first])
            if not is_centred and cut.mixes(node, ()):
                yield node


def _weighted_by_itself(cut: Cut) -> Iterator[Node]:
    """Products of two of the cut values, of which only one has been through NumPy."""
    through_numpy = cut.above([node for node in cut.route if node.kind == "array"])
    for node in sorted(cut.route, key=lambda node: node.time):
        is_of_two = node.op in ("mul", "div") and len(node.inputs) == 2 and set(node.inputs) <= cut.route
        if is_of_two and sum(side in through_numpy for side in node.inputs) == 1:
            yield node


def _numpy_reader(facts: Facts, cut: Cut) -> Node | None:
    """The source is asked too, since a run may stop before the first log line."""
    places = {node.path for node in cut.route if node.kind == "tensor" and not node.graph}
    seen = (x for trace in (*facts.traces, *facts.source.traces) for values in trace.values.values() for x in values)
    for node in (x for x in seen if isinstance(x, Node) and x.op.startswith("numpy") and not x.muted):
        read = upstream(node.inputs, lambda x: value_inputs(x) if x.op in CARRIERS else ())
        if node.path not in {x.path for x in cut.route} and any(source.path in places for source in read):
            return node
    return None


def _retaining_user(facts: Facts, backward: Backward, cut: Cut) -> Backward | None:
    """Without retain_graph, a second loss on the restored graph raises, and RLF302 then detaches it there."""
    calls = (call for training in facts.trainings for call in training.backwards if call.path != backward.path)
    others = (call for call in calls if call.retains is not False or backward.retains is not False)
    return next((call for call in others if not History(call).consumers.keys().isdisjoint(cut.nodes)), None)
