"""Follows an axis of a loss back to the operation that made it, which shows whether it runs over samples."""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.facts import JOINS, LOSSES, Node, gradient_inputs, is_wide, upstream, value_inputs
from rlfix.kit.faults import is_elementwise

_DROP_AXES = {"sum", "mean", "norm", "logsumexp", "amax", "amin", "max", "min", "std", "var", "squeeze"}
_RESHAPE = {"view", "reshape", "unflatten", "unsqueeze", "t", "transpose", "permute"}


def makers(loss: Node) -> Iterator[tuple[Node, int]]:
    """For each axis that meets no data: the earliest tensor known to have it, and its place there, from the end."""
    for axis in range(-(loss.rank or 0), 0):
        pending = [(loss, axis)] if _size(loss, axis) not in (1, None) else []
        for node, at in pending:
            sources = _sources(node, at)
            if sources is None:
                yield node, at
            pending += (source for source in sources or () if source not in pending)


def _size(node: Node, axis: int) -> int | None:
    return None if node.shape is None else node.shape[axis] if -axis <= len(node.shape) else 1


def _sources(node: Node, axis: int) -> list[tuple[Node, int]] | None:
    size, inputs = _size(node, axis), gradient_inputs(node)
    if is_elementwise(node) or node.op == "broadcast_tensors":
        meets_data = any(not x.graph and x.kind != "number" and _size(x, axis) != 1 for x in value_inputs(node))
        return [] if meets_data else [(x, axis) for x in inputs if _size(x, axis) == size]
    if node.op in _DROP_AXES | _RESHAPE and len(inputs) == 1 and (shape := inputs[0].shape) and None not in shape:
        alike = [at for at in range(-len(shape), 0) if shape[at] == size or (len(shape) == 1 and node.op in _RESHAPE)]
        return [(inputs[0], alike[0])] if len(alike) == 1 else None
    return None


def are_outputs(node: Node, axis: int) -> bool:
    return node.op == "linear" and axis == -1


def are_whole_losses(node: Node) -> bool:
    """Whether each item of a list is already reduced over a batch, as the losses of several layers or tasks are."""
    return node.op in JOINS and node.rank == 1 and any(map(_reduces_a_batch, gradient_inputs(node)))


def _reduces_a_batch(item: Node) -> bool:
    numbers = upstream([item], lambda node: (x for x in gradient_inputs(node) if not is_wide(x.shape)))
    reduced = (x for node in numbers if node.op in LOSSES or node.op == "mean" for x in gradient_inputs(node))
    return any(x.shape and is_wide(x.shape[:1]) for x in reduced)
