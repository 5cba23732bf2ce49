"""The changes that give a cut value its graph back."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, holders, is_a, keyword, method_call, variable
from rlfix.kit.facts import (
    OPERATIONS,
    TYPED_CONSTRUCTORS,
    VARIABLE,
    Facts,
    Node,
    Shape,
    common_shape,
    element_count,
    shapes,
)
from rlfix.kit.faults import Cut
from rlfix.kit.rule import Change, Delete, Rewrite, Transform, cst, quoted, syntax

from ._joining import joining, sequences

_CONSTRUCTORS = {"tensor", "as_tensor", "from_numpy", *TYPED_CONSTRUCTORS}
_NUMPY_JOINS = {"numpy.array": "", "numpy.asarray": "", "numpy.stack": "", "numpy.mean": "mean", "numpy.sum": "sum"}
_ALSO_FOR_TENSORS = {"add", "sub", "mul", "div", "neg", "pow", "matmul", "abs", "either", "getitem"}
# The methods that mean for a tensor what they mean for an array, or that only a tensor has.
_SHARED_METHODS = OPERATIONS.keys() - {"std", "var", "repeat", "transpose"}


class Obstacle(Exception):
    """Why the graph cannot be restored by an edit."""


def undoing(facts: Facts, cut: Cut) -> list[Change]:
    changes = [change for node in sorted(cut.route, key=lambda node: node.time) for change in _undo(facts, cut, node)]
    return [*changes, *_detach_weights(cut)]


def _detach_weights(cut: Cut) -> Iterator[Change]:
    """An advantage was a constant while its graph was cut, and has to stay one."""
    for product, weight in cut.weights:
        if weight.op in ("detach", "data") and weight not in cut.route:
            continue
        operands = holders(product.path[-1:], weight)
        if not operands:
            raise Obstacle("The same values weight the policy gradient, where they must stay constant.")
        yield Rewrite(operands[0], syntax.calling("detach"))


def _undo(facts: Facts, cut: Cut, node: Node) -> list[Change]:
    """The changes after which `node` passes a graph on."""
    site = node.site
    if node.muted and node.op not in ("detach", "data"):
        raise Obstacle("It is computed with gradients disabled, by no_grad or inference_mode.")
    if node.op == "requires_grad_" and not method_call(site, "requires_grad_"):
        return [Delete(flag)] if (flag := flag_of(node)) else []
    changes = _transform(facts, cut, node, site) if site else []
    is_shared = node.op in _ALSO_FOR_TENSORS or (
        is_a(site, ast.Call) and method_call(site, *_SHARED_METHODS) and not facts.callee(site)
    )
    is_outside = node.kind != "tensor" and (not is_shared or _meets_array(cut, node))
    if not changes and (is_outside or node in cut.nodes):
        raise Obstacle(
            f"From there the value goes through {quoted(site) if site else node.op}, which autograd cannot follow.",
        )
    return changes


def flag_of(leaf: Node) -> AnySite | None:
    """The statement `x.requires_grad = True` that made a leaf of a tensor."""
    around = (seen.parent for source in leaf.inputs[:1] for seen in source.seen)
    flags = (x for x in around if is_a(x, ast.Attribute) and x.node.attr == "requires_grad")
    return next((flag.statement for flag in flags if isinstance(flag.node.ctx, ast.Store)), None)


def _meets_array(cut: Cut, node: Node) -> bool:
    return any(source.kind == "array" and source not in cut.route for source in node.inputs)


def _transform(facts: Facts, cut: Cut, node: Node, site: AnySite) -> list[Change]:
    if node.op == "data" and is_a(site, ast.Attribute):
        return [Rewrite(site, lambda attribute: attribute.value)]
    if not is_a(site, ast.Call):
        return []
    if node.op in ("item", "detach", "requires_grad_") and method_call(site, node.op):
        return [Delete(site.statement) if isinstance(site.parent.node, ast.Expr) else Rewrite(site, syntax.receiver)]
    callee = facts.callee(site)
    name = callee.rpartition(".")[2]
    if not site.node.args or node.op in _ALSO_FOR_TENSORS:
        return []
    if callee in (VARIABLE, "float"):
        return [Rewrite(site, syntax.first_argument)]
    if callee.startswith("torch.") and name in _CONSTRUCTORS:
        return _rejoin(facts, cut, node, site, "")
    if callee in _NUMPY_JOINS and sequences(facts, site.at(site.node.args[0])):
        reduction = _NUMPY_JOINS[callee]
        return _rejoin(facts, cut, node, site, reduction) if reduction or not _axis(site) else []
    return []


def _axis(call: Site[ast.Call]) -> str:
    """The arguments that say over which axes NumPy reduces, which torch takes under the same names."""
    named = [given for given in call.node.keywords if given.arg in ("axis", "keepdims")]
    return ", ".join(call.at(given).text for given in (*call.node.args[1:2], *named))


def _numbers_as_tensors(facts: Facts, written: AnySite) -> Transform | None:
    """For `[0, height, 0]`: each literal becomes a tensor like the scalar beside it."""
    parts = [written.at(part) for part in getattr(written.node, "elts", ())]
    are_literals = [is_a(part, ast.Constant) for part in parts]
    others = [part for part in parts if not is_a(part, ast.Constant)]
    model = next(filter(None, (variable(part.node) for part in others)), None)
    if not (model and any(are_literals) and all({x.shape for x in facts.tensors(part)} == {()} for part in others)):
        return None

    def transform(node: cst.List) -> cst.List:
        elements = [
            element.with_changes(value=syntax.call(f"{model}.new_tensor", element.value)) if is_literal else element
            for element, is_literal in zip(node.elements, are_literals, strict=True)
        ]
        return node.with_changes(elements=elements)

    return transform


def _true_shape(item: Node) -> Shape:
    """The shape that an item has once it is no longer read out as a number."""
    if item.kind == "tensor":
        return item.shape
    if item.op == "item":
        return item.inputs[0].shape
    return shapes.broadcast(*map(_true_shape, item.inputs))


def _rejoin(facts: Facts, cut: Cut, node: Node, site: Site[ast.Call], reduction: str) -> list[Change]:
    lists = sequences(facts, site.at(site.node.args[0]))
    torch, imports = syntax.torch_name(site)
    items = [item for sequence in lists for item in sequence.items]
    # A run describes a number in a list only as a number, but knows which tensors the numbers were read from.
    are_all_read_out = bool(lists) and lists[-1].content.length == len(node.inputs)
    numbers = _numbers_as_tensors(facts, site.at(site.node.args[0]))
    if not are_all_read_out and not numbers and not all(isinstance(item, Node) for item in items):
        raise Obstacle("The list also holds items that are not tensors.")
    item = common_shape([_true_shape(source) for source in node.inputs])
    is_copied_whole = node.kind == "array" or reduction or element_count(item) not in (1, None)
    join = joining(torch, item, None if is_copied_whole else 1, bool(lists) and lists[0].kind == "deque")
    is_cast = node.dtype == "float32" and any(source.dtype == "float64" for source in node.inputs)
    device, dtype = keyword(site, "device"), keyword(site, "dtype")
    moves = device and not all(source.device == node.device is not None for source in node.inputs)

    def transform(call: cst.Call) -> cst.BaseExpression:
        result = syntax.first_argument(call)
        result = numbers(result) if numbers else result
        result = join(result) if lists else result
        if reduction:
            return syntax.method(result, reduction, _axis(site))
        if dtype and node.kind == "tensor" and node.dtype != "float32":
            result = syntax.method(result, "to", dtype.text)
        elif is_cast:
            result = syntax.method(result, "float")
        return syntax.method(result, "to", device.text) if device and moves else result

    return [Rewrite(site, transform), *(imports if lists else ())]
