"""An advantage or a bootstrapped target is not detached, and no error is raised.

Why it is wrong: through the advantage, the policy's loss also trains the critic. Through a target, the loss pulls the
target towards the prediction, as well as the prediction towards the target.

The fix: an advantage is detached if the program shows that it is meant as a constant. It must multiply the
log-probability of a chosen action, which is where PyTorch's documentation puts a constant, and another loss must fit
the baseline that it subtracts.

When it will not edit: rlfix never detaches a target by itself, because residual-gradient methods train through it on
purpose. If a policy gradient in the same program detaches that target, rlfix gives advice, with the patch. So it
does if another term would still train through the baseline. For any other advantage or target, it leaves a note.

Example:
      critic = nn.Linear(4, 1)
      optimizer.add_param_group({"params": critic.parameters()})
      policy = torch.distributions.Normal(net(states).squeeze(1), 1.0)
      advantages = returns - critic(states).squeeze(1)
    - loss = advantages.pow(2) - policy.log_prob(policy.sample()) * advantages
    + loss = advantages.pow(2) - policy.log_prob(policy.sample()) * advantages.detach()
      loss.mean().backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.code import holders
from rlfix.kit.facts import LOSSES, Edge, Facts, Graph, Node, gradient_inputs, roles, upstream
from rlfix.kit.faults import Constant, trained_constants
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, as_advice, quoted, safe_if, syntax

from ._detaching import places_to_detach

_HARM = {
    "weight": "weights the policy gradient and is not detached, so the policy's loss also trains the critic.",
    "target": "is a bootstrapped target and is not detached, so the loss pulls it towards the prediction.",
}
_ROLE = {"weight": "the weight of a policy gradient", "target": "a bootstrapped target"}


def find(facts: Facts) -> Iterator[Finding]:
    by_loss: dict[object, list[Constant]] = {}
    for constant in facts.once(trained_constants):
        by_loss.setdefault((constant.training, constant.backward.site), []).append(constant)
    for constants in by_loss.values():
        evident = [constant for constant in constants if constant.is_evident]
        repair = _detached(facts, evident) if evident else None
        yield from [repair] if repair else (note for constant in constants for note in _notes(constant))


def _detached(facts: Facts, constants: list[Constant]) -> Finding | None:
    """One fix for them all, since detaching only some would give a third way of learning."""
    first = constants[0]
    edges = [_narrowest(*constant.edge) for constant in constants]
    places = places_to_detach(facts, first.training, edges)
    sites = [place for place in places if place]
    if len(sites) < len(places):
        return None
    fix = [Rewrite(site, syntax.calling("detach")) for site in sites]
    kind = safe_if(all(constant.is_certain for constant in constants))
    message = f"{quoted(sites[0])} {_HARM[first.role]}"
    finding = Finding(sites[0], message, kind, fix, first.backward.site, may_change=["feeds", "cuts"])
    if any(constant.role == "target" for constant in constants):
        return as_advice(finding, "Detach it, to make it a constant.", "If you train through it on purpose, leave it.")
    if _has_another_way(first.training.graph(first.backward), edges):
        why = "Another term of the loss trains through it too."
        return as_advice(finding, "Detach it in this term only.", "Or detach it where it is computed.", because=why)
    return finding


def _has_another_way(graph: Graph, edges: list[Edge]) -> bool:
    """Whether a gradient would still reach a detached value, other than through the loss that fits it."""
    cut = {(user.path, value.path) for user, value in edges}

    def inputs(node: Node) -> list[Node]:
        is_a_fit = node.op in LOSSES or node.op in roles.PENALTIES or len(node.inputs) > len(set(node.inputs))
        return [] if is_a_fit else [source for source in graph.inputs(node) if (node.path, source.path) not in cut]

    reached = upstream(graph.roots, inputs)
    return any(value in reached for _, value in edges)


def _narrowest(user: Node, value: Node) -> Edge:
    """In `log_probs * (returns - values)`, it is `values` that a person would detach."""
    is_written_in_place = value.site and user.site and user.site.contains(value.site)
    if is_written_in_place and value.op in ("sub", "neg") and len(inputs := gradient_inputs(value)) == 1:
        return _narrowest(value, inputs[0])
    return user, value


def _notes(constant: Constant) -> Iterator[Finding]:
    user, value = constant.edge
    for site in holders(user.path[-1:], value)[:1]:
        message = f"{quoted(site)} is {_ROLE[constant.role]}. Gradients flow through it; detach it if they should not."
        yield Finding(site, message, Kind.NOTE)


RULE = Rule("RLF310", "trained-constant", find)
