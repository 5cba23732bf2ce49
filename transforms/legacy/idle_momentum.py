"""One optimizer steps after each of two losses, and each loss reaches only some of its parameters.

Why it is wrong: it may not be, but it trains differently than it once did. `zero_grad` used to leave a gradient of
zero, so momentum and weight decay also updated the parameters that the loss did not reach. Their gradient is now
`None`, and the step skips them.

The fix: if you need the old behaviour, call `zero_grad(set_to_none=False)`.

When it will not edit: this rule never edits, because today's behaviour is what most authors meant. It leaves a note,
and only in files that use `Variable`.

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
                    "This step skips the parameters that only the previous loss reached. "
                    "In older PyTorch, momentum and weight decay updated them here too."
                )
                yield Finding(site, message, Kind.NOTE)


RULE = Rule("RLF409", "idle-momentum", find)
