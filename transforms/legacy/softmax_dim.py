"""`softmax`, `log_softmax` or `softmin` is called without `dim`.

Why it is wrong: PyTorch warns, and picks the dimension itself. It takes dimension 0 if the input has 0, 1 or 3
dimensions, and dimension 1 otherwise.

The fix: the dimension that PyTorch picks is written out. For vectors and matrices it is written as `dim=-1`, which is
right for both. The layers, such as `nn.Softmax()`, get the same fix.

When it will not edit: rlfix must know the number of dimensions for every call, from the source or from a run that made
that call, and one `dim` must fit them all. Otherwise it leaves a note. If PyTorch's choice looks like a mistake, RLF428
reports it instead.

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
