"""An optimizer step changes weights that another loss has already used, before that loss's backward call.

Why it is wrong: the step modifies the weights in place, and backward needs their old values. Many DDPG, SAC and GAN
programs have this order, and PyTorch has raised an error for it since 1.5. Moving all the steps to the end would run,
but would add one loss's gradient to the other's network.

The fix: the affected part of the loss is computed after the step, which keeps the updates in your order. If that would
repeat a statement or move a random draw, and the two updates are independent, the later update is moved first instead,
from its `zero_grad` to its `step`. Either way, each loss trains the same networks as before.

When it will not edit:
- rlfix gives advice, with the patch, if the statements would draw random numbers again, modify an object again, or set
  an attribute after it is read.
- It gives advice without a patch if the code cannot be moved as whole statements, or if no `zero_grad` keeps the first
  loss's gradient out of the second step.

Example:
      critic = nn.Linear(1, 1)
      critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
    - actor_loss = -critic(net(states)).mean()
      critic_optimizer.zero_grad()
      critic(returns[:, None]).pow(2).mean().backward()
      critic_optimizer.step()
    + actor_loss = -critic(net(states)).mean()
      optimizer.zero_grad()
      actor_loss.backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from rlfix.kit.code import block_of, writes
from rlfix.kit.facts import RANDOM_FACTORIES, Backward, Clear, Event, Facts, Node, Step, upstream
from rlfix.kit.faults import Diagnosis, Staleness
from rlfix.kit.rule import Finding, Move, Rule, advice, as_advice, line_of, safe_if

from ._effects import effect_of_delaying, effect_of_repeating
from ._stale import STALE_ERRORS, diagnosed
from ._statements import Statement, common_block, makers, recomputation, statement_of
from ._swapping import swap

_RANDOM = {*RANDOM_FACTORIES, "dropout", "normal_", "uniform_", "multinomial"}
_UPDATE_FIRST = "Do the whole of the later update first: zero_grad, backward and step."


def find(facts: Facts) -> Iterator[Finding]:
    for diagnosis, loss in diagnosed(facts, "early step"):
        stale = diagnosis.stale
        step = min((stale.outdated[node] for node in diagnosis.nodes), key=lambda step: step.time)
        calls, block = common_block(step, stale.backward)
        site = statement_of(step.path, calls, block) or step.site or loss
        used = statement_of(diagnosis.nodes[0].path, calls, block) or diagnosis.nodes[0].site
        message = (
            f"This step changes weights that {line_of(used, site)} has used, "
            f"and the backward call at {line_of(loss, site)} still needs their old values."
        )
        later, swapped = _compute_later(diagnosis, step), swap(stale, step)
        if mixed := _mixed_in(stale, step):
            message += f" The later step would also apply the gradient from {line_of(mixed.site, site)}."
            choices: tuple[str, ...] = (
                "If each loss has its own network, call zero_grad before the later backward, and run rlfix again.",
                "If both losses should train the same network, add them up and call backward once.",
            )
            yield advice(site, message, *choices, symptom=loss)
        elif later and (swapped is None or not (later.keep or _draws(stale, later))):
            finding = Finding(site, message, safe_if(stale.certain), [later], loss, may_change=["loss values"])
            if effect := _effect(stale, later):
                yield as_advice(finding, f"Compute that part of the loss after the step. {effect}", _UPDATE_FIRST)
            else:
                yield replace(finding, message=f"{message} That part of the loss is now computed after the step.")
        elif swapped:
            yield Finding(site, f"{message} That update now comes first.", safe_if(stale.certain), [swapped], loss)
        else:
            choices = (
                "Compute the later loss after this step.",
                _UPDATE_FIRST,
            )
            yield advice(site, message, *choices, symptom=loss)


def _effect(stale: Staleness, move: Move) -> str | None:
    trace, statements = stale.training.trace, [site.statement for site in move.statements]
    if move.keep:
        return effect_of_repeating(trace, statements)
    block = block_of(statements[0])
    return effect_of_delaying(trace, statements, block[block.index(statements[0]) : block.index(move.before.statement)])


def _mixed_in(stale: Staleness, early: Step) -> Backward | None:
    """A backward call for the early step whose gradient the waiting update would apply as well."""
    training = stale.training
    fed = (call for step in training.next_steps(stale.backward) for call in training.feeds[step])
    return next((call for call in fed if call in training.feeds[early] and call.path != stale.backward.path), None)


def _draws(stale: Staleness, move: Move) -> bool:
    """Whether the statements draw random numbers, so that others would be drawn at another place."""
    history = upstream(stale.backward.roots, lambda node: node.inputs)
    draws = (x for x in history if x.callee in ("sample", "rsample") or x.op.removesuffix("_like") in _RANDOM)
    return any(statement.contains(site) for node in draws for site in node.path for statement in move.statements)


def _compute_later(diagnosis: Diagnosis, step: Step) -> Move | None:
    """Moves the statements that wait with outdated weights as far down as can be: to the first that needs them."""
    stale = diagnosis.stale
    calls, block = common_block(step, stale.backward)
    last_step = max((stale.outdated[node] for node in diagnosis.nodes), key=lambda other: other.time)
    tainted = stale.graph.above(diagnosis.nodes)
    statements = makers((node for node in tainted if node.time < last_step.time), calls, block)
    stepped = statement_of(last_step.path, calls, block)
    if not statements or stepped is None or any(len(writes(x)) > 1 and _serves_others(stale, x) for x in statements):
        return None
    clears = (event for event in stale.training.after(last_step) if isinstance(event, Clear))
    parts: tuple[Node | Event, ...] = (*tainted, *clears, stale.backward)
    update = {statement_of(x.path, calls, block) for x in parts if last_step.time < x.time <= stale.backward.time}
    before = next((statement for statement in block[block.index(stepped) + 1 :] if statement in update), None)
    if before is None:
        return None
    passed = block[block.index(statements[0]) : block.index(before)]
    return recomputation(statements, before, passed, passed)


def _serves_others(stale: Staleness, statement: Statement) -> bool:
    """Whether a statement with several results also makes another backward call's loss."""
    others = (call for call in stale.training.backwards if call.path != stale.backward.path)
    return any(statement.contains(site) for call in others for root in call.roots for site in root.path)


RULE = Rule("RLF303", "step-too-early", find, errors=STALE_ERRORS)
