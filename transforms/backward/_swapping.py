"""Moves a whole update, from its zero_grad to its step, before another."""

from __future__ import annotations

import ast
from itertools import takewhile

from rlfix.kit.code import reads, writes
from rlfix.kit.facts import Backward, Clear, Event, Step, Training, Write
from rlfix.kit.faults import Staleness
from rlfix.kit.rule import Move

from ._statements import Statement, common_block, statement_of


def swap(stale: Staleness, early: Step) -> Move | None:
    """Puts the update of the stale loss before that of the early step, if the two are independent."""
    training, own = stale.training, stale.training.next_steps(stale.backward)
    if len(own) != 1 or stale.shared:
        return None
    my_start, their_start = _start_of_update(training, own[0]), _start_of_update(training, early)
    if my_start is None or their_start is None:
        return None
    overtaken = [event for event in training.trace.events if their_start.time <= event.time < my_start.time]
    is_computed_meanwhile = any(their_start.time <= node.time <= my_start.time for node in stale.graph.inner)
    if is_computed_meanwhile or any(_must_stay_before(training, event, own[0]) for event in overtaken):
        return None
    calls, block = common_block(early, stale.backward)
    places = [statement_of(event.path, calls, block) for event in (their_start, early, my_start, own[0])]
    if None in places:
        return None
    target, stepped, first, last = (block.index(place) for place in places if place)
    moved, passed = block[first : last + 1], block[target:first]
    return Move(moved, block[target]) if target <= stepped < first <= last and _commute(moved, passed) else None


def _start_of_update(training: Training, step: Step) -> Event | None:
    """The first event since the step before. None if no zero_grad of this optimizer precedes its backward calls."""
    since = list(takewhile(lambda event: not isinstance(event, Step), reversed(training.before(step))))[::-1]
    events = [event for event in since if event.site]
    clears = takewhile(lambda event: isinstance(event, Clear), events)
    is_cleared = any(isinstance(clear, Clear) and clear.parameters & step.parameters for clear in clears)
    return events[0] if is_cleared and any(isinstance(event, Backward) for event in events) else None


def _must_stay_before(training: Training, event: Event, step: Step) -> bool:
    if isinstance(event, Backward):  # its graph would be outdated in turn
        return bool(training.graph(event).leaves & step.parameters)
    if isinstance(event, Step):  # without a zero_grad, it would apply what the moved update leaves behind
        return _start_of_update(training, event) is None
    return isinstance(event, Write) and event.target.storage.op == "parameter"


def _commute(one: list[Statement], other: list[Statement]) -> bool:
    are_plain = all(isinstance(statement.node, ast.Expr | ast.Assign) for statement in (*one, *other))
    return are_plain and not any(_depends(a, b) or _depends(b, a) for a in one for b in other)


def _depends(statement: Statement, on: Statement) -> bool:
    return bool(writes(on) & (reads(statement) | writes(statement)))
