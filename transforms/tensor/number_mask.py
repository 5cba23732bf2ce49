"""A tensor of numbers is the condition of `where`, or the mask of `masked_fill`.

Why it is wrong: these operations take booleans. Flags such as `done` are often kept as floats, for use in a product.

The fix: the mask gets `.bool()` at the operation that fails, so that its other uses keep their numbers.

When it will not edit: if a run shows values other than 0 and 1, a comparison may be missing, and rlfix gives advice. If
the mask was computed and its values are not known, it waits for a run. A mask of numbers often marks what to keep, and
`masked_fill` takes what to drop. So one that is used as it was read in, to shut out scores, gets advice too.

Example:
      dones = torch.zeros(6)
    - values = net(states).squeeze(1).masked_fill(dones, 0)
    + values = net(states).squeeze(1).masked_fill(dones.bool(), 0)
      values.mean().backward()
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Reading, Rewrite, Rule, as_advice, safe_if, syntax

from ._converting import described
from ._demands import MASK_ERRORS, Mistyped, mistyped
from ._lineage import CONSTRUCTORS, constant, makers

_FLAGS = {"unknown", "zeros", "ones", "eye", "numpy.zeros", "numpy.ones", *CONSTRUCTORS}


def find(facts: Facts) -> Iterator[Finding]:
    for case in facts.once(mistyped):
        site, span = case.operand.site, case.operand.span
        if case.wanted != "bool" or site is None or case.found == "uint8":  # bytes were masks once: see RLF414
            continue
        origins = makers(case.operand.node)
        are_flags = all(x.op in _FLAGS or x.dtype == "bool" for x in origins)
        fix = [Rewrite(site, syntax.calling("bool"))]
        message = described(case, site, "needs booleans")
        finding = Finding(site, message, safe_if(span or are_flags), fix, case.operation.site)
        if span and not (span[2] and span[0] >= 0 and span[1] <= 1):
            because = f"Its values run from {span[0]:g} to {span[1]:g}."
            finding = as_advice(finding, "Take all but zero for true.", "Compare it, as in `x > 0`.", because=because)
        elif _shuts_out_scores(facts, case) and all(x.op in _FLAGS and x.dtype != "bool" for x in origins):
            kept = Reading("If its ones mark what to keep.", [Rewrite(site, syntax.calling("eq", "0"))])
            finding = as_advice(finding, "If its ones mark what to shut out.", kept)
        yield finding


def _shuts_out_scores(facts: Facts, case: Mistyped) -> bool:
    """Any filling but a number from zero up may be the `-inf` that comes before a softmax."""
    filling = constant(facts, case.operation.argument(facts, 2, "value"))
    return case.operation.op.startswith("masked_fill") and not (isinstance(filling, int | float) and filling >= 0)


RULE = Rule("RLF604", "number-mask", find, errors=MASK_ERRORS, oldest_torch=(1, 2), is_immediate=True)
