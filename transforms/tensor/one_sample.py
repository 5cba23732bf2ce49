"""A network that is written for a batch gets one sample, without the axis of the batch.

Why it is wrong: convolutions and linear layers take a single sample, so the error comes later. A batch norm refuses
it, and `x.view(x.size(0), -1)` or `nn.Flatten` takes its channels for the batch.

The fix: the sample gets `.unsqueeze(0)` where the network is called.

When it will not edit: only a run shows that the layers have taken the input for one sample. If the same call also gets
batches, rlfix shows the operands.

Example:
      eyes = nn.Sequential(nn.Conv2d(3, 1, 2), nn.BatchNorm2d(1), nn.Flatten())
      image = torch.randn(3, 3, 3)
    - net(eyes(image)).mean().backward()
    + net(eyes(image.unsqueeze(0))).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, line_of, quoted, syntax

from ._in_a_run import NO_BATCH_ERRORS, raised_in_a_run, unbatched_input


def find(facts: Facts) -> Iterator[Finding]:
    for call in raised_in_a_run(facts, *NO_BATCH_ERRORS):
        if site := unbatched_input(facts, call):
            message = f"{quoted(site)} is one sample, and the layer at {line_of(call.site, site)} needs a batch."
            yield Finding(site, message, Kind.SAFE, [Rewrite(site, syntax.calling("unsqueeze", "0"))], call.site)


RULE = Rule("RLF628", "one-sample", find, errors=NO_BATCH_ERRORS, is_immediate=True)
