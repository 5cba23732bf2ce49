"""The signs that a loss with many elements lacks something else than their mean."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from rlfix.kit.code import AnySite, definition, holders, is_a, last_name, method_call, preceding, spelled_out, variable
from rlfix.kit.facts import (
    CARRIERS,
    LOSSES,
    Const,
    Facts,
    Node,
    element_count,
    gradient_inputs,
    is_wide,
    roles,
    upstream,
    value_inputs,
)
from rlfix.kit.faults import UNCHANGED, is_elementwise
from rlfix.kit.rule import Reading, Rewrite, cst, line_of, quoted, syntax

from . import _axes

_ARITHMETIC = ("mul", "div", "add", "sub", "neg", "add_", "sub_", "mul_", "div_")
_COUNTS = ("len", "size", "numel", "nelement", "sum", "count_nonzero")
_SCALES = ("std", "var", "mean", "max", "amax", "norm", "exp")


@dataclass(frozen=True)
class Sign:
    site: AnySite
    why: str
    readings: tuple[Reading | str, ...]


def parts(loss: Node) -> list[Node]:
    """What the loss is made of by arithmetic that reduces nothing."""
    return list(upstream([loss], lambda node: gradient_inputs(node) if node.op in _ARITHMETIC else ()))


def sign_against_a_mean(facts: Facts, loss: Node, held: AnySite) -> Sign | None:
    """`held` is the expression that gives the loss to backward."""
    checks = (_early_reductions, _counts, _weightings, _summed_terms, _axes_of_outputs, _axes_without_samples)
    return next((sign for check in checks for sign in check(facts, loss, held)), None)


def _scalings(loss: Node) -> Iterator[Node]:
    """The products and quotients that scale the loss's elements, or the weights that it is multiplied by."""
    wide = upstream([loss], lambda x: gradient_inputs(x) if x.op in _ARITHMETIC and x.shape != () else ())
    linear = [part for part in wide if part.op in _ARITHMETIC and part.shape != ()]
    weights = (source for part in linear if part.op in ("mul", "mul_") for source in part.inputs if not source.graph)
    return (x for x in (*linear, *weights) if x.op.removesuffix("_") in ("mul", "div") and x.shape != ())


def _last_operand(node: Node) -> AnySite | None:
    if is_a(node.site, ast.BinOp):
        return node.site.at(node.site.node.right)
    if is_a(node.site, ast.AugAssign):
        return node.site.at(node.site.node.value)
    return node.site.at(node.site.node.args[-1]) if is_a(node.site, ast.Call) and node.site.node.args else None


def _early_reductions(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    for product in (node for node in _scalings(loss) if node.op == "mul" and node.graph):
        last, site = _last_operand(product), product.site
        if not (site and is_a(site, ast.BinOp) and is_a(last, ast.Call)) or last.node.args or last.node.keywords:
            continue
        if (weights := method_call(last, "mean", "sum")) and all(x.shape == loss.shape for x in facts.tensors(weights)):
            whole = Reading("Reduce the whole product instead.", [Rewrite(site, _bracketed)], ["loss values"])
            yield Sign(site, f"{quoted(last)} reduces only the last factor.", (whole, mean(held)))


def _bracketed(node: cst.BinaryOperation) -> cst.BaseExpression:
    call = cst.ensure_type(node.right, cst.Call)
    product = syntax.parenthesized(node.with_changes(right=syntax.receiver(call)))
    return call.with_changes(func=call.func.with_changes(value=product))


def _counts(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    for node in _scalings(loss):
        divisors = [_last_operand(node)] if node.op.startswith("div") else _reciprocals(node)
        if node.site and any(x and _may_be_a_count(facts, x, loss, node) for x in divisors):
            why = f"{quoted(node.site)} may already divide by a count, and a mean would then divide twice."
            is_a_term = is_a(node.site, ast.BinOp) and node.graph and _is_one_of_several_terms(loss, node)
            yield Sign(node.site, why, (total(node.site if is_a_term else held), mean(held)))


def _is_one_of_several_terms(loss: Node, node: Node) -> bool:
    return any(part.op in ("add", "sub") and part.time > node.time for part in parts(loss))


def _reciprocals(product: Node) -> list[AnySite | None]:
    """The `n` of a factor `1 / n`."""
    written = product.site.node if product.site else None
    factors = (written.left, written.right) if isinstance(written, ast.BinOp) else ()
    made = (definition(product.path[-1].at(factor)) for factor in factors)
    fractions = (x for x in made if is_a(x, ast.BinOp) and isinstance(x.node.op, ast.Div))
    return [x.at(x.node.right) for x in fractions if isinstance(x.node.left, ast.Constant)]


def _may_be_a_count(facts: Facts, divisor: AnySite, loss: Node, division: Node) -> bool:
    if isinstance(divisor.node, ast.Constant):
        return divisor.node.value != 2 and divisor.node.value in (*(loss.shape or ()), element_count(loss.shape))
    if tensors := facts.tensors(divisor):
        behind = upstream(tensors, lambda node: node.inputs if is_elementwise(node) or node.op == "item" else ())
        if division.graph and all(node.shape == () and not node.graph for node in tensors):
            return not any(node.op in _SCALES for node in behind)
        return any((node.op in _COUNTS or node.dtype == "int64") and not node.graph for node in behind)
    is_counted = any(last_name(getattr(x.node, "func", x.node)) in (*_COUNTS, "shape") for x in spelled_out(divisor))
    is_a_size = any(Const(size) in facts.source.values(divisor) for size in loss.shape or ())
    return is_counted or is_a_size or division.graph is not False  # a plain number that the source does not explain


def _weightings(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    """Constant factors that bring their own way of averaging."""
    for product in (node for node in _scalings(loss) if node.graph and node.op.startswith("mul")):
        for weights in (node for node in product.inputs if not node.graph and node.shape != ()):
            behind = upstream([weights], lambda x: x.inputs[:1] if x.op in UNCHANGED | CARRIERS else ())
            for site in holders(product.path[-1:], weights)[:1]:
                if any(node.op == "softmax" for node in behind) or _is_spelled_as_shares(facts, site):
                    yield Sign(held, f"{quoted(site)} already sums to one.", (total(held), mean(held)))
                elif any(map(_is_a_mask_of_data, behind)):
                    why = f"{quoted(site)} is a mask, and a mean would also count the elements that it masks out."
                    yield Sign(held, why, (*_over_the_mask(site, held), mean(held)))


def _is_spelled_as_shares(facts: Facts, site: AnySite) -> bool:
    """As `torch.tensor(weights / weights.sum())`, whose NumPy a run does not see."""
    made = definition(site)
    while is_a(made, ast.Call) and made.node.args and facts.callee(made).startswith("torch."):
        made = definition(made.at(made.node.args[0]))
    is_divided = is_a(made, ast.BinOp) and isinstance(made.node.op, ast.Div)
    return is_divided and is_a(made, ast.BinOp) and last_name(getattr(made.node.right, "func", made.node)) == "sum"


def _is_a_mask_of_data(node: Node) -> bool:
    """One that compares the errors themselves only picks a branch of the loss, as in Huber's."""
    behind = upstream([node], lambda x: x.inputs if is_elementwise(x) else ())
    return node.dtype == "bool" and not any(source.graph for source in behind)


def _over_the_mask(mask: AnySite, held: AnySite) -> Iterator[Reading]:
    def transform(node: cst.BaseExpression) -> cst.BaseExpression:
        return cst.BinaryOperation(syntax.method(node, "sum"), cst.Divide(), cst.parse_expression(f"{mask.text}.sum()"))

    if variable(mask.node) and mask.scope is held.scope:
        yield Reading("Average only the unmasked elements.", [Rewrite(held, transform)], ["loss values"])


def _summed_terms(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    """Beside a sum over the same samples, a mean would change the balance of the terms."""
    terms = upstream([loss], lambda x: gradient_inputs(x) if x.op in _ARITHMETIC else ())
    for term in (node for node in terms if node.op == "sum" and node.shape == () and node.site):
        summed = upstream(term.inputs, lambda x: gradient_inputs(x) if is_elementwise(x) else ())
        meetings = upstream([term], lambda x: terms[x] if x.shape == () else ())
        wide = [(user, node) for user in meetings if user.shape != () for node in user.inputs if node.shape != ()]
        if term.site and not any(node.leaf for node in summed):
            sums = [total(site) for user, node in wide for site in holders(user.path[-1:], node)]
            why = f"The term at {line_of(term.site, held)} is a sum over its samples, so this one may need a sum too."
            yield Sign(held, why, (*sums[:1], mean(held)))


def _axes_of_outputs(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    """An axis over actions or classes is not averaged, but picked from or summed."""
    sources = upstream([loss], lambda x: value_inputs(x) if _keeps_axes(x) and x.shape != () else ())
    for node in (node for node in sources if node.graph and node.site):
        width = node.shape[-1] if node.shape else None
        is_distributed = node.op in ("softmax", "log_softmax") or _is_a_joint_density(node)
        has_targets = any(not x.graph and (x.shape is None or x.shape[-1:] in ((width,), (None,))) for x in sources)
        if is_distributed or (node.op == "linear" and width not in (1, None) and not has_targets):
            why = f"It has an element for each output of {quoted(node.path[-1])}, not only for each sample."
            summed = Reading("Sum the outputs, then average.", [Rewrite(held, _summed_then_averaged)], ["loss values"])
            yield Sign(held, why, (*_picks(facts, node, sources), summed, mean(held)))


def _axes_without_samples(facts: Facts, loss: Node, held: AnySite) -> Iterator[Sign]:
    """The mean is torch's custom for samples, and for nothing else."""
    for node, axis in _axes.makers(loss):
        if node.site and _axes.are_outputs(node, axis):
            why = f"Its elements are outputs of {quoted(node.path[-1])}, not samples."
            yield Sign(
                held, why, (mean(held), total(held), "Or reduce the outputs in another way, as with min or max.")
            )
        elif node.site and _axes.are_whole_losses(node) and _has_another_term(loss):
            why = f"Each item of {quoted(node.site)} is a whole loss. A sum and a mean give them different weights."
            yield Sign(node.site, why, (total(node.site), mean(node.site)))
    for node in (x for x in _axes.averaged_batches(loss) if x.site):
        why = f"{quoted(node.path[-1])} has already averaged the samples, so the remaining axis is not the batch."
        yield Sign(node.path[-1], why, (mean(held), total(held), "Or check the shapes of what it averages."))
    for node in (x for x in _axes.stretched_sums(loss) if x.site):
        why = f"The term at {line_of(node.path[-1], held)} is summed over its features, but the other term is not."
        yield Sign(held, why, ("Sum the other term over its features too, before they are added.", mean(held)))
    for node in (x for x in _axes.padding_masks(facts, loss) if x.site):
        why = f"{quoted(node.path[-1])} marks some of its elements as padding, and a mean would count them."
        yield Sign(held, why, ("Average what the mask keeps, as in loss[mask].mean().", mean(held)))


def _has_another_term(loss: Node) -> bool:
    sums = (part for part in parts(loss) if part.op in ("add", "sub", "add_", "sub_") and part.shape != ())
    return any(term.shape == () for part in sums for term in gradient_inputs(part))


def _keeps_axes(node: Node) -> bool:
    """Of a rearrangement, only the last axis is asked for."""
    if node.op in CARRIERS and node.shape and node.inputs:
        return (node.inputs[0].shape or ())[-1:] == node.shape[-1:]
    return is_elementwise(node) or node.op == "broadcast_tensors" or node.op in LOSSES - {"cross_entropy", "nll_loss"}


def _is_a_joint_density(node: Node) -> bool:
    """The log-density of each dimension of an action. A categorical one has picked already."""
    has_picked = node.op == "squeeze" or (node.op == "log_prob" and len(node.inputs) == 1)
    return node.callee == "log_prob" and not has_picked and is_wide(node.shape[1:] if node.shape else None)


def _summed_then_averaged(node: cst.BaseExpression) -> cst.BaseExpression:
    return syntax.method(syntax.method(node, "sum", "-1"), "mean")


def _picks(facts: Facts, outputs: Node, sources: dict[Node, list[Node]]) -> Iterator[Reading | str]:
    """The outputs of one sample, indexed by the nearest variable that was drawn or chosen from them."""
    uses = [site for user in sources[outputs] for site in holders(user.path[-1:], outputs)]
    earlier = (x for use in uses[:1] for x in preceding(use) if is_a(x, ast.Assign) and outputs.rank == 1)
    for statement in earlier:
        calls = {last_name(x.node.func) for x in statement.walk() if is_a(x, ast.Call)}
        if calls & {"sample", "multinomial", "argmax", "choice"} and (name := variable(statement.node.targets[0])):
            fix = [Rewrite(use, syntax.indexing(name)) for use in uses]
            yield Reading(f"Use only the output for `{name}`.", fix, ["loss values"])
            return
    if outputs.op != "log_prob" and not roles.is_likelihood(outputs):
        yield "If only the chosen action counts, pick it out, as with gather."


def mean(site: AnySite) -> Reading:
    return Reading("Take the mean of all elements.", [Rewrite(site, syntax.calling("mean"))])


def total(site: AnySite) -> Reading:
    return Reading("Take the sum of all elements.", [Rewrite(site, syntax.calling("sum"))], ["loss values"])
