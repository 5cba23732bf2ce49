"""`softmax`, `log_softmax` or `softmin` is not told its dimension, and warns.

torch then takes dimension 0 of a tensor with 0, 1 or 3 dimensions, and dimension 1 of any other. The same choice is
written out: as `dim=-1` for vectors and matrices, since that is right for both.

It is edited only where the rank is known for every call, from the source or from a run that made that call. Any other
gets a note. Where torch's choice looks like a fault, RLF428 reports it.

Example:
    - probabilities = F.softmax(states)
    + probabilities = F.softmax(states, dim=-1)
      net(probabilities).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rule, quoted

from ._softmaxes import implicit_axis, softmaxes


def find(facts: Facts) -> Iterator[Finding]:
    for softmax in softmaxes(facts):
        if softmax.suspect:
            continue
        ranks = set(map(len, softmax.shapes))
        dims = {-1} if ranks <= {1, 2} else set(map(implicit_axis, ranks))
        if softmax.is_settled and len(dims) == 1:
            message = "Leaving the dimension to torch is deprecated."
            yield Finding(softmax.call, message, Kind.SAFE, softmax.along(dims.pop()))
        else:
            message = f"{quoted(softmax.call)} needs a dim, which depends on its input's rank. A run may show it."
            yield Finding(softmax.call, message, Kind.NOTE)


RULE = Rule("RLF411", "softmax-dim", find, modernises=True)
