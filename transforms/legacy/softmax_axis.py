"""A `softmax` without `dim` normalises along an axis that was probably not meant.

Why it is wrong: for an input with three dimensions, PyTorch picks the first, which is usually time or the batch. And if
the axis that it picks has one element, every probability is 1, and nothing is learned.

The fix: pass the `dim` that you meant. rlfix shows a patch for each axis that has more than one element.

When it will not edit: this rule never edits by itself, because only you know the axis. It gives advice.

Example:
      probabilities = F.softmax(states.unsqueeze(0))
      net(probabilities).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Reading, Rule, advice, quoted, shape_text

from ._softmaxes import implicit_axis, softmaxes


def find(facts: Facts) -> Iterator[Finding]:
    for softmax in softmaxes(facts):
        if shape := softmax.suspect:
            axis, last = implicit_axis(len(shape)), len(shape) - 1
            message = f"{quoted(softmax.call)} gets shape {shape_text(shape)}, so torch normalises axis {axis}."
            if shape[axis] == 1:
                message += " That axis has one element, so the result is the same for any input."
            readings = (
                Reading(f"Normalise axis {dim}.", softmax.along(-1 if dim == last else dim), ["loss values"])
                for dim in reversed(range(len(shape)))
                if shape[dim] != 1
            )
            yield advice(softmax.call, message, *readings)


RULE = Rule("RLF428", "softmax-axis", find)
