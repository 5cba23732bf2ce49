"""A deprecated function is called, and its replacement takes different arguments.

Why it is wrong: PyTorch warns about the old function, and may remove it.

The fix: `cholesky`, `qr` and `chain_matmul` are rewritten with `torch.linalg`. `upsample_nearest` and
`upsample_bilinear` become `interpolate`. `torch.range` becomes a `torch.arange` that still includes the end, and still
returns floats.

When it will not edit: if the replacement would not give exactly the same result, rlfix leaves a note that names it.
That is the case for `torch.range` with bounds that may not be whole numbers, and for `lu`, `lu_solve`,
`triangular_solve`, `assert_allclose`, `weight_norm` and `sdp_kernel`.

Example:
    - steps = torch.range(0, len(states) - 1)
    + steps = torch.arange(0.0, len(states))
      F.mse_loss(net(states)[:, 0], steps).backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from rlfix.kit.code import AnySite, has_stars, is_a, method_call
from rlfix.kit.facts import Facts, integer
from rlfix.kit.rule import Change, Finding, Kind, Rewrite, Rule, cst, syntax

from ._arguments import OldCall, flag, old_calls

_Fix = list[Change] | None


def _cholesky(facts: Facts, call: OldCall) -> _Fix:
    if not (given := call.bind(("input", "upper"))):
        return None
    upper = f", upper={syntax.as_argument(given['upper'])}" if "upper" in given else ""
    return syntax.replaced(call.site, f"torch.linalg.cholesky({syntax.as_argument(given['input'])}{upper})")


def _qr(facts: Facts, call: OldCall) -> _Fix:
    given = call.bind(("input", "some"))
    if not given or (some := flag(given, "some", default=True)) is None:
        return None
    mode = "" if some else f", mode={syntax.string(call.site, 'complete')}"
    return syntax.replaced(call.site, f"torch.linalg.qr({syntax.as_argument(given['input'])}{mode})")


def _chain_matmul(facts: Facts, call: OldCall) -> _Fix:
    node = call.site.node
    if node.keywords or sum(not isinstance(x, ast.Starred) for x in node.args) < 2:  # multi_dot refuses a single matrix
        return None
    matrices = ", ".join(syntax.as_argument(call.site.at(x)) for x in node.args)
    return syntax.replaced(call.site, f"torch.linalg.multi_dot([{matrices}])")


def _upsample(facts: Facts, call: OldCall) -> _Fix:
    node = call.site.node
    if has_stars(node) or len(node.args) > 3 or not isinstance(node.func, ast.Attribute):
        return None
    mode = call.name.rpartition("_")[2]

    def transform(old: cst.Call) -> cst.Call:
        new = syntax.with_keyword(syntax.renamed(old, "interpolate"), "mode", syntax.string(call.site, mode))
        return syntax.with_keyword(new, "align_corners", "True") if mode == "bilinear" else new

    return [Rewrite(call.site, transform)]


def _range(facts: Facts, call: OldCall) -> _Fix:
    node = call.site.node
    given = call.bind(("start", "end", "step", "dtype", "device", "requires_grad"))
    if not given or "end" not in given or not (_is_whole(facts, given["start"]) and _is_whole(facts, given["end"])):
        return None
    step = _literal(given["step"]) if "step" in given else 1
    if not step or len(node.args) > 3:
        return None
    start = syntax.as_argument(given["start"])
    options = [
        f"{name}={syntax.as_argument(given[name])}" for name in ("dtype", "device", "requires_grad") if name in given
    ]
    if "dtype" not in given:  # one float among its bounds makes arange give the default dtype too
        start = f"float({start})" if _literal(given["start"]) is None else f"{_literal(given['start'])}.0"
    bounds = [start, _beyond(given["end"], 1 if step > 0 else -1), *([str(step)] if "step" in given else [])]
    return syntax.replaced(call.site, f"torch.arange({', '.join([*bounds, *options])})")


def _literal(site: AnySite) -> int | None:
    if is_a(site, ast.UnaryOp) and isinstance(site.node.op, ast.USub):
        magnitude = _literal(site.at(site.node.operand))
        return None if magnitude is None else -magnitude
    return site.node.value if is_a(site, ast.Constant) and type(site.node.value) is int else None


def _is_whole(facts: Facts, site: AnySite) -> bool:
    node = site.node
    if isinstance(node, ast.BinOp):
        is_closed = isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv)
        return is_closed and _is_whole(facts, site.at(node.left)) and _is_whole(facts, site.at(node.right))
    if isinstance(node, ast.Subscript) and getattr(node.value, "attr", "") == "shape":
        return True
    if _literal(site) is not None or method_call(site, "size", "numel") or facts.callee(site) in ("len", "int"):
        return True
    values = facts.always(site) if isinstance(node, ast.Name | ast.Attribute) else []
    return bool(values) and all(integer(value) is not None for value in values)


def _beyond(end: AnySite, direction: int) -> str:
    """The bound that excludes nothing up to `end`."""
    if (value := _literal(end)) is not None:
        return str(value + direction)
    node = end.node
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub) and _literal(end.at(node.right)) == direction:
        return end.at(node.left).text
    return f"{end.text} {'+' if direction > 0 else '-'} 1"


# For each: its replacement, how to write that, and the oldest torch that has it.
_REPLACED: dict[str, tuple[str, Callable[[Facts, OldCall], _Fix], tuple[int, int]]] = {
    "torch.cholesky": ("torch.linalg.cholesky", _cholesky, (1, 10)),
    "torch.qr": ("torch.linalg.qr", _qr, (1, 8)),
    "torch.chain_matmul": ("torch.linalg.multi_dot", _chain_matmul, (1, 9)),
    "torch.range": ("torch.arange, which leaves out its end", _range, (1, 0)),
    "torch.nn.functional.upsample_nearest": ("interpolate", _upsample, (1, 0)),
    "torch.nn.functional.upsample_bilinear": ("interpolate, with align_corners=True", _upsample, (1, 0)),
}
_INEXACT = {
    "torch.lu": "torch.linalg.lu_factor",
    "torch.lu_solve": "torch.linalg.lu_solve, which takes its arguments in another order",
    "torch.triangular_solve": "torch.linalg.solve_triangular, which takes the matrix first and returns one tensor",
    "torch.testing.assert_allclose": "torch.testing.assert_close, which is stricter",
    "torch.nn.utils.weight_norm": "torch.nn.utils.parametrizations.weight_norm, which gives its parameters new names",
    "torch.backends.cuda.sdp_kernel": "torch.nn.attention.sdpa_kernel, which takes a list of backends",
}


def find(facts: Facts) -> Iterator[Finding]:
    for call in old_calls(facts, {*_REPLACED, *_INEXACT}, methods=("cholesky", "qr")):
        successor, write, oldest = _REPLACED.get(call.name) or (_INEXACT[call.name], None, None)
        fix = write(facts, call) if write else None
        message = f"{call.name} is deprecated in favour of {successor}."
        yield Finding(call.site, message, Kind.SAFE if fix else Kind.NOTE, fix or (), oldest_torch=oldest)


RULE = Rule("RLF419", "deprecated-function", find, modernises=True)
