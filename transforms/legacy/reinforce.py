"""`action.reinforce(reward)` has been removed, and raises.

Sampling once was a node of the graph, and `reinforce` told it its reward. Today the log-probability is kept when the
action is drawn, and `-log_prob * reward` is the loss. That changes what the program stores, so it is left to you.

Example:
      action = net(states).softmax(0).t().multinomial(1)
      action.reinforce(1.0)
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Rule, advice, quoted

from ._calls import method_calls

_CHOICE = (
    "Draw with `policy = Categorical(probabilities)` (or Normal) and `action = policy.sample()`, keep "
    "`policy.log_prob(action)`, and call backward on the sum of `-log_prob * reward` in place of the actions."
)


def find(facts: Facts) -> Iterator[Finding]:
    for call, receiver, _ in method_calls(facts, ("reinforce",)):
        if len(call.node.args) != 1 or call.node.keywords:
            continue
        is_tensor = facts.is_tensor(receiver)
        text = call.module.text
        samples = ".multinomial(" in text or "autograd.backward(" in text
        if is_tensor or (is_tensor is None and samples and "def reinforce(" not in text):
            yield advice(call, f"{quoted(call)} raises: a sample no longer carries a graph.", _CHOICE)


RULE = Rule("RLF418", "reinforce", find, errors=("reinforce() was removed",), source_only=True)
