"""A byte tensor is used as an index, or as the condition of `where`.

Why it is wrong: byte masks are deprecated in favour of boolean ones, and PyTorch warns about them.

The fix: the mask gets `.bool()` where it is used.

When it will not edit: if another caller might pass integer positions as the same index, `.bool()` would change their
meaning, so rlfix waits for a run. An index into a NumPy array is left alone, since NumPy reads bytes as positions.

Example:
      alive = torch.ByteTensor([1, 1, 0, 1, 1, 0])
    - net(states[alive]).mean().backward()
    + net(states[alive.bool()]).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, is_a
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Rule, quoted, safe_if

from ._masks import byte_masks, is_on_tensor, to_bool


def find(facts: Facts) -> Iterator[Finding]:
    for found in facts.once(byte_masks):
        if not (found.is_refused or found.is_inverted or found.was_inverted) and is_on_tensor(facts, found):
            proven = not is_a(found.use, ast.Subscript) or _is_always_bytes(facts, found.mask)
            message = f"{quoted(found.mask)} is a byte tensor, and a mask should now be boolean."
            yield Finding(found.mask, message, safe_if(proven), [to_bool(facts, found.mask)], found.use)


def _is_always_bytes(facts: Facts, mask: AnySite) -> bool:
    """A run speaks only for the callers that it got to, so the source must know of no other type."""
    dtypes = {getattr(value, "dtype", None) for value in facts.observed(mask) or facts.always(mask)}
    return dtypes | ({getattr(value, "dtype", None) for value in facts.values(mask)} - {None}) == {"uint8"}


RULE = Rule("RLF415", "byte-index", find, modernises=True, oldest_torch=(1, 2))
