"""A function is called by an old name, which is deprecated.

Why it is wrong: the old name may warn, and a later PyTorch may remove it.

The fix: the new name is used. `clip_grad_norm` and the initialisers in `torch.nn.init` gain a trailing underscore,
since they work in place. `upsample` becomes `interpolate`, `ger` becomes `outer`, `NLLLoss2d` becomes `NLLLoss`, and
the transforms of `functorch` move to `torch.func`.

When it will not edit: code that picks the old name on purpose, after a version check or a failed import, is left alone.

Example:
      net(states).mean().backward()
    - nn.utils.clip_grad_norm(net.parameters(), 0.5)
    + nn.utils.clip_grad_norm_(net.parameters(), 0.5)
      optimizer.step()
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rule

from ._calls import last_names, modules_with, spellings
from ._renaming import renaming

_INITIALISERS = ("uniform", "normal", "constant", "eye", "dirac", "orthogonal", "sparse")
_INITIALISERS_BY_FAN = ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal")
_TRANSFORMS = ("vmap", "grad", "vjp", "jvp", "jacrev", "jacfwd", "hessian", "functionalize")
# Each new name, and the oldest torch that has it.
RENAMED = {
    "torch.nn.utils.clip_grad_norm": ("torch.nn.utils.clip_grad_norm_", (0, 4)),
    **{f"torch.nn.init.{x}": (f"torch.nn.init.{x}_", (0, 4)) for x in (*_INITIALISERS, *_INITIALISERS_BY_FAN)},
    "torch.nn.functional.upsample": ("torch.nn.functional.interpolate", (1, 0)),
    "torch.nn.NLLLoss2d": ("torch.nn.NLLLoss", (0, 4)),
    "torch.ger": ("torch.outer", (1, 7)),
    **{f"functorch.{name}": (f"torch.func.{name}", (2, 0)) for name in _TRANSFORMS},
}
# The last names are common words, so a module must also name the package.
_PACKAGES = {"init": "torch.nn.init.", "functorch": "functorch."}


def find(facts: Facts) -> Iterator[Finding]:
    absent = tuple(start for word, start in _PACKAGES.items() if not modules_with(facts, [word]))
    for site in spellings(facts, last_names([old for old in RENAMED if not old.startswith(absent)])):
        if (old := facts.name(site)) in RENAMED:
            new, oldest = RENAMED[old]
            message = f"{old} is now called {new}."
            yield Finding(site, message, Kind.SAFE, renaming(site, old, new), oldest_torch=oldest)


RULE = Rule("RLF403", "renamed-function", find, modernises=True)
