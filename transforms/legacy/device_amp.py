"""The code uses `torch.cuda.amp` or `torch.cpu.amp`, which are deprecated.

Why it is wrong: PyTorch warns about both. `torch.amp` replaces them, and takes the device as an argument.

The fix: `autocast`, `GradScaler`, `custom_fwd` and `custom_bwd` are taken from `torch.amp`, and given the device. The
dtype of `autocast` is written out, because the old one had a fixed default, while the new one inherits it from an
enclosing `autocast`.

When it will not edit: the old name is left alone where it is a type or a base class, or is picked by a version check.
So is `GradScaler` in a file that tests for it with `isinstance`, since the new scaler would fail that test.

Example:
    - with torch.cpu.amp.autocast():
    + with torch.amp.autocast("cpu", dtype=torch.bfloat16):
          loss = net(states).float().mean()
      loss.backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from rlfix.kit.code import AnySite, call_of
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Change, Finding, Kind, Rewrite, Rule, cst, syntax

from ._arguments import bind, flag
from ._calls import Call, spellings

_OLDEST = {"autocast": (1, 12), "GradScaler": (2, 3), "custom_fwd": (2, 4), "custom_bwd": (2, 4)}
_OLD_NAME = re.compile(r"torch\.(cuda|cpu)\.amp\.(?:autocast_mode\.|grad_scaler\.)?(\w+)")
_AUTOCAST_PARAMETERS = ("enabled", "dtype", "cache_enabled")
_DTYPES = {"cuda": "float16", "cpu": "bfloat16"}


def find(facts: Facts) -> Iterator[Finding]:
    for site in spellings(facts, _OLDEST):
        if (match := _OLD_NAME.fullmatch(facts.name(site))) and match[2] in _OLDEST:
            device, name = match.groups()
            if fix := _fix(site, device, name):
                message = f"torch.{device}.amp.{name} is deprecated in favour of torch.amp.{name}."
                yield Finding(site, message, Kind.SAFE, fix, oldest_torch=_OLDEST[name])


def _fix(site: AnySite, device: str, name: str) -> list[Change]:
    """As a type or a base class, the old name is left alone."""
    call, literal = call_of(site), syntax.string(site, device)
    if name.startswith("custom_"):
        if call:
            keyword = Rewrite(call, lambda node: syntax.with_keyword(node, "device_type", literal))
            return [*syntax.replaced(site, f"torch.amp.{name}"), keyword]
        is_decorator = site.node in getattr(site.parent.node, "decorator_list", ())
        return syntax.replaced(site, f"torch.amp.{name}(device_type={literal})") if is_decorator else []
    if call is None or (name == "GradScaler" and _tests_type(site)):
        return []
    if name == "GradScaler":
        return [*syntax.replaced(site, "torch.amp.GradScaler"), Rewrite(call, lambda node: _with_device(node, literal))]
    return _autocast(site, call, device)


def _tests_type(site: AnySite) -> bool:
    """The old scaler is a subclass of the new, so a new one would fail the file's `isinstance`."""
    tests = (x for x in site.module.every(ast.Call) if getattr(x.node.func, "id", "") == "isinstance")
    return any("GradScaler" in test.text for test in tests)


def _with_device(node: cst.Call, literal: str) -> cst.Call:
    (first,) = syntax.arguments(literal)
    if node.args and "\n" in syntax.code(node.whitespace_before_args):
        first = first.with_changes(comma=cst.Comma(whitespace_after=node.whitespace_before_args))
    return node.with_changes(args=[first, *node.args])


def _autocast(site: AnySite, call: Call, device: str) -> list[Change]:
    given = bind(call, _AUTOCAST_PARAMETERS)
    if given is None:
        return []
    needs_dtype = "dtype" not in given and flag(given, "enabled", default=True) is not False
    torch, _ = syntax.torch_name(site)

    def transform(node: cst.Call) -> cst.Call:
        arguments = [
            x if x.keyword else syntax.named(x, name) for x, name in zip(node.args, _AUTOCAST_PARAMETERS, strict=False)
        ]
        new = _with_device(node.with_changes(args=arguments), syntax.string(site, device))
        return syntax.with_keyword(new, "dtype", f"{torch}.{_DTYPES[device]}") if needs_dtype else new

    return [*syntax.replaced(site, "torch.amp.autocast"), Rewrite(call, transform)]


RULE = Rule("RLF421", "device-amp", find, modernises=True)
