"""An optimizer's gradients are not cleared between its steps.

Why it is wrong: `backward` adds to the gradients that are there. Each step then applies the sum of all the gradients so
far, which grows without bound.

The fix: `zero_grad()` is added before the backward call, or after the step where gradients are accumulated. If another
optimizer is cleared in that place to no purpose, that call is corrected instead.

When it will not edit: it gives advice if the gradients are cleared in an outer loop, since the step may be the call
that is in the wrong place; and if the program changes its gradients by hand. Several backward calls before one step are
gradient accumulation, and are left alone.

Example:
      for epoch in range(3):
    +     optimizer.zero_grad()
          net(states).mean().backward()
          optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, is_a, method_call, variable, writes
from rlfix.kit.facts import Backward, Clear, Entry, Facts, Ledger, Loan, Step, beside, ledgers, one_per_place
from rlfix.kit.rule import Finding, Insert, Reading, Rewrite, Rule, Unhandled, advice, line_of, quoted, safe_if, syntax

from ._order import between, is_alone, is_conditional, is_for_an_input, nearest, plain_optimizer, side_by_side


def find(facts: Facts) -> Iterator[Finding]:
    for ledger in ledgers(facts):
        if _names_zero_grad_uncalled(ledger) or (not facts.from_run and _may_clear_unseen(ledger)):
            continue
        lent = {node for loan in ledger.trace.every(Loan) for node in (loan.owner, loan.borrower)}
        told: set[object] = set()
        for cohort, history in ledger.histories.items():
            is_known = cohort.isdisjoint(lent if facts.from_run else ledger.gradients_set)
            for earlier, step in _reapplying(history) if is_known else ():
                if step.site and step.path not in told:
                    told.add(step.path)
                    yield from _finding(facts, ledger, history, earlier, step)


def _names_zero_grad_uncalled(ledger: Ledger) -> bool:
    """That is RLF701."""
    named = (x for module in ledger.trace.modules for x in module.around(r"\.zero_grad\b(?!\s*\()"))
    return any(is_a(x, ast.Attribute) and x.node.attr == "zero_grad" and is_a(x.parent, ast.Expr) for x in named)


def _may_clear_unseen(ledger: Ledger) -> bool:
    clears = list(ledger.trace.every(Clear))
    followed = {site for clear in clears for site in clear.path}
    if any(method_call(x, "zero_grad") and x not in followed for x in ledger.trace.calls.get("zero_grad", ())):
        return True
    return any(node.op in ("unknown", "either") for clear in clears for node in clear.parameters)


def _reapplying(history: list[Entry]) -> Iterator[tuple[Step, Step]]:
    """Two steps of one optimizer, with the same backward call before each and no clearing between."""
    held: set[object] = set()
    applied: dict[int, tuple[Step, set[object]]] = {}
    renewed: set[int] = set()
    for entry in history:
        if isinstance(entry, Clear):
            held, applied, renewed = set(), {}, set()
        elif isinstance(entry, Backward):
            held.add(entry.path)
            renewed |= {number for number, (_, places) in applied.items() if entry.path in places}
        elif isinstance(entry, Step):
            if entry.optimizer in renewed and not entry.excludes(applied[entry.optimizer][0]):
                yield applied[entry.optimizer][0], entry
            renewed.discard(entry.optimizer)
            applied[entry.optimizer] = entry, set(held)


def _finding(facts: Facts, ledger: Ledger, history: list[Entry], earlier: Step, step: Step) -> Iterator[Finding]:
    calls = [x for x in ledger.made_for(step) if x in history] or [x for x in history if isinstance(x, Backward)][:1]
    site, assumes = calls[0].site, [Unhandled(step.parameters, earlier, step)]
    if site is None:
        return
    message = (
        f"The gradients of this backward call are not cleared between the steps at {line_of(step.site, site)}, so each "
        "step applies the earlier ones again."
    )
    insertion = _insertion(ledger, calls, step)
    cleared = next((entry for entry in history if isinstance(entry, Clear) and _may_repeat(ledger, entry)), None)
    if insertion is None:
        yield advice(site, message, "Clear these gradients once for each step.", assumes=assumes)
    elif cleared or not step.parameters.isdisjoint(ledger.gradients_set):
        reading = Reading("Clear them for each step.", [insertion], ["feeds"])
        others = [f"To accumulate them, step only as often as {line_of(cleared.site, site)} clears."] if cleared else []
        yield advice(site, message, reading, *others, assumes=assumes)
    else:
        kind = safe_if(facts.from_run or step.parameters.isdisjoint(ledger.gradients_read))
        wrong = _misnamed_clear(ledger, calls[0], step)
        if wrong and wrong.site and (receiver := method_call(wrong.site, "zero_grad")):
            name = insertion.code.removesuffix(".zero_grad()")
            message = f"{quoted(wrong.site)} clears other gradients than those of `{name}`, which are never cleared."
            fix = [Rewrite(receiver, syntax.becomes(name))]
            yield Finding(wrong.site, message, kind, fix, site, may_change=["feeds"], assumes=assumes)
        else:
            yield Finding(site, message, kind, [insertion], may_change=["feeds"], assumes=assumes)


def _may_repeat(ledger: Ledger, clear: Clear) -> bool:
    """One call before all the training is no sign that gradients are meant to accumulate."""
    is_from_the_top = bool(clear.path) and isinstance(clear.path[0].scope.node, ast.Module)
    is_single = sum(other.path == clear.path for other in ledger.trace.every(Clear)) == 1
    return not is_from_the_top or not is_single or any(site.loops() for site in clear.path)


def _insertion(ledger: Ledger, calls: list[Backward], step: Step) -> Insert | None:
    optimizer, statements = plain_optimizer(step) or _scaled_optimizer(step), side_by_side(calls[0], step)
    if optimizer is None or step.site is None or step.optimizer < 0 or any(is_for_an_input(ledger, x) for x in calls):
        return None
    code, own = f"{optimizer.text}.zero_grad()", {call.path for call in calls}
    histories = ledger.histories_of(step.parameters)
    has_others = any(isinstance(x, Backward) and x.path not in own for history in histories for x in history)
    # With several losses and several optimizers, any of the losses may be meant for another.
    is_clear_cut = len(own) == 1 or not any(_steps_beside(ledger, step))
    if not is_clear_cut or any(
        x.optimizer != step.optimizer for h in histories for x in _steps_beside(ledger, step) if x in h
    ):
        return None
    if statements and is_alone(step, statements[1]) and statements[0].line < statements[1].line:
        start = statements[0]
        is_named = not any(variable(optimizer.node) in writes(x) for x in (start, *between(*statements)))
        is_whole = all((pair := side_by_side(x, step)) and pair[1] is statements[1] for x in calls)
        is_first = calls[0].stack == step.stack or not has_others
        if is_named and is_whole and is_first and not is_conditional(calls[0], start):
            return Insert(start, code, "before")
    return Insert(step.site.statement, code) if not has_others and is_alone(step, step.site.statement) else None


def _scaled_optimizer(step: Step) -> AnySite | None:
    """The `optimizer` of `scaler.step(optimizer)`, which `scaler.update()` follows."""
    call, scaler = step.site, method_call(step.site, "step")
    if scaler is None or not is_a(call, ast.Call) or len(call.node.args) != 1 or not variable(call.node.args[0]):
        return None
    updated = (method_call(part, "update") for part in call.scope.walk())
    return call.at(call.node.args[0]) if any(x and x.text == scaler.text for x in updated) else None


def _steps_beside(ledger: Ledger, step: Step) -> Iterator[Step]:
    """The other steps that follow the same backward calls."""
    for direction in (-1, 1):
        for entry in beside(ledger.entries, step, direction):
            if isinstance(entry, Backward):
                break
            if isinstance(entry, Step):
                yield entry


def _misnamed_clear(ledger: Ledger, call: Backward, step: Step) -> Clear | None:
    """The call just before, if it clears another optimizer's gradients and could be left out."""
    clear = nearest(ledger.entries, call, -1, Clear, Backward, Step)
    statements = side_by_side(clear, call, step) if clear else []
    if not isinstance(clear, Clear) or not statements or not is_alone(clear, statements[0]):
        return None
    if not is_alone(step, statements[2]) or not _is_a_bare_call(clear) or clear.parameters & step.parameters:
        return None
    for history in ledger.histories_of(clear.parameters):
        repeats = [entry for entry in history if entry.path == clear.path]
        rest = [entry for entry in history if entry.path != clear.path]
        if any(isinstance(nearest(history, x, 1, Step, Clear), Step) for x in repeats):
            return None
        if not one_per_place(x for x in rest if isinstance(x, Clear)) and any(isinstance(x, Step) for x in rest):
            return None
    return clear


def _is_a_bare_call(clear: Clear) -> bool:
    return clear.site is not None and isinstance(clear.site.node, ast.Call) and not clear.site.node.args


RULE = Rule("RLF704", "never-cleared", find)
