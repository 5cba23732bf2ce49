"""A byte tensor is an index, or the condition of `where`, which warns.

It is made boolean where it is used. An index needs evidence where another caller might pass positions instead.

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
