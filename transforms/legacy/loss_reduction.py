"""A loss is given `size_average` or `reduce`, which `reduction` has replaced.

Why it is wrong: both arguments are deprecated, and PyTorch warns about them.

The fix: `reduce=False` becomes `reduction="none"`. Otherwise, `size_average=False` becomes `"sum"`, and anything else
becomes `"mean"`. The old value `"elementwise_mean"` becomes `"mean"` too.

When it will not edit: if either argument is not a literal, or the call also has `reduction`, `*args` or `**kwargs`,
rlfix leaves a note.

Example:
    - loss = F.mse_loss(net(states)[:, 0], returns, size_average=False)
    + loss = F.mse_loss(net(states)[:, 0], returns, reduction="sum")
      loss.backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import repeat

from rlfix.kit.code import has_stars, keyword
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, cst, quoted, syntax

from ._calls import Call, function_calls

# Where each takes `size_average`.
POSITIONS = {
    **dict.fromkeys(("KLDivLoss", "L1Loss", "MSELoss", "MultiLabelMarginLoss", "SmoothL1Loss", "SoftMarginLoss"), 0),
    **dict.fromkeys(("BCELoss", "BCEWithLogitsLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "NLLLoss"), 1),
    **dict.fromkeys(("HingeEmbeddingLoss", "MarginRankingLoss", "MultiLabelSoftMarginLoss"), 1),
    **dict.fromkeys(("kl_div", "l1_loss", "mse_loss", "multilabel_margin_loss", "smooth_l1_loss"), 2),
    **dict.fromkeys(("soft_margin_loss", "PoissonNLLLoss"), 2),
    **dict.fromkeys(("binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "nll_loss"), 3),
    **dict.fromkeys(("hinge_embedding_loss", "multilabel_soft_margin_loss", "MultiMarginLoss"), 3),
    **dict.fromkeys(("cosine_embedding_loss", "margin_ranking_loss", "poisson_nll_loss", "TripletMarginLoss"), 4),
    "multi_margin_loss": 5,
    "triplet_margin_loss": 7,
}
# What stands between `size_average` and `reduce`.
BETWEEN = {
    **dict.fromkeys(("cross_entropy", "nll_loss", "CrossEntropyLoss", "NLLLoss"), ("ignore_index",)),
    **dict.fromkeys(("poisson_nll_loss", "PoissonNLLLoss"), ("eps",)),
}
_SWITCHES = ("size_average", "reduce")


def find(facts: Facts) -> Iterator[Finding]:
    for call in function_calls(facts, POSITIONS):
        spelled = getattr(call.node.func, "attr", None) or getattr(call.node.func, "id", "")
        reduction = keyword(call, "reduction")
        is_misspelled = reduction is not None and getattr(reduction.node, "value", "") == "elementwise_mean"
        has_switch = len(call.node.args) > POSITIONS.get(spelled, 0) or any(keyword(call, x) for x in _SWITCHES)
        if not (has_switch or is_misspelled):
            continue
        package, _, name = facts.callee(call).rpartition(".")
        if name not in POSITIONS or not package.startswith("torch.nn"):
            continue
        if reduction and is_misspelled:
            fix = [Rewrite(reduction, lambda node: node.with_changes(value=node.value.replace("elementwise_", "")))]
            yield Finding(reduction, "elementwise_mean is now called mean.", Kind.SAFE, fix)
        else:
            yield from _switches(call, name)


def _switches(call: Call, name: str) -> Iterator[Finding]:
    first = POSITIONS[name]
    later = ("size_average", *BETWEEN.get(name, ()), "reduce")
    by_position = [*repeat("", first), *later]
    names = by_position[: len(call.node.args)] + [given.arg or "" for given in call.node.keywords]
    values = [*call.node.args, *(given.value for given in call.node.keywords)]
    if len(names) != len(values):  # `reduction` is among the positional arguments
        return
    switches = {name: value for name, value in zip(names, values, strict=True) if name in _SWITCHES}
    literals = {name: value.value for name, value in switches.items() if isinstance(value, ast.Constant)}
    if len(literals) == len(switches) and all(value is None for value in literals.values()):
        return
    is_plain = len(literals) == len(switches) and all(value in (True, False, None) for value in literals.values())
    if not is_plain or has_stars(call.node) or "reduction" in names:
        message = f"{quoted(call)} has size_average or reduce, and the source does not show which reduction that is."
        yield Finding(call, message, Kind.NOTE)
        return
    off = {name for name, value in literals.items() if value is not None and not value}
    reduction = "none" if "reduce" in off else "sum" if off else "mean"

    def transform(node: cst.Call) -> cst.Call:
        kept = [
            syntax.named(given, name) if name and not given.keyword else given
            for given, name in zip(node.args, names, strict=True)
            if name not in _SWITCHES
        ]
        return syntax.with_arguments(node, [*kept, *syntax.arguments(f"reduction={syntax.string(call, reduction)}")])

    yield Finding(call, "size_average and reduce have become reduction.", Kind.SAFE, [Rewrite(call, transform)])


RULE = Rule("RLF410", "loss-reduction", find, modernises=True, oldest_torch=(1, 0))
