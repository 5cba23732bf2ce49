"""The code calls `action.reinforce(reward)`, which has been removed.

Why it is wrong: a sampled action was once part of the graph, and `reinforce` gave it its reward. Today a sample has no
graph, and the call raises an error.

The fix: sample from a distribution such as `Categorical`, keep `log_prob(action)`, and use `-log_prob * reward` as the
loss.

When it will not edit: this rule never edits, because the fix changes what the program stores for each action. It gives
advice.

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
