"""One optimizer is stepped after each of two losses, and each loss leaves some of its parameters idle.

`zero_grad` once left them a gradient of zero, so momentum and weight decay moved them in the other loss's step too.
Now they have none, and stay. This is only a note, and only for files that use `Variable`: today's behaviour is what
most authors meant. `zero_grad(set_to_none=False)` brings the old one back.

Example:
      head = nn.Linear(4, 1)
      optimizer.add_param_group({"params": head.parameters(), "momentum": 0.9})
      for model in (net, head):
          optimizer.zero_grad()
          model(torch.autograd.Variable(states)).mean().backward()
          optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rule

from ._versions import is_in_old_file


def find(facts: Facts) -> Iterator[Finding]:
    for training in facts.trainings:
        for first, second in pairwise(training.steps):
            site = second.site
            if site is None or first.optimizer != second.optimizer or not is_in_old_file(site):
                continue
            before, now = training.moved(first), training.moved(second)
            if before - now and now - before and not first.excludes(second):
                message = (
                    "This step now leaves alone the parameters that only the previous loss reached; "
                    "momentum once moved them here too."
                )
                yield Finding(site, message, Kind.NOTE)


RULE = Rule("RLF409", "idle-momentum", find)
