"""Records steps and the clearing of gradients, with or without an optimizer."""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any, Callable, Iterable, Iterator

import torch
from torch.nn.parameter import is_lazy

from . import by_hand, naming
from .digests import digest, is_zero, weights
from .movement import MOVEMENT, Weights
from .recording import RECORDING, Node, quietly, user_frames
from .stopping import BY_HAND, STOPPER
from .thinning import THINNING

_optimizer_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_holding: set[Node] = set()  # leaves that were given a gradient, and have not been seen without one since
_empty: set[Node] = set()  # those whose gradient is zero because the loss was flat, as with no reward
_made_at: dict[int, int] = {}  # by optimizer
_by_hand: list[dict[str, Any]] = []  # the step that the program is now making without an optimizer
_returned: dict[Node, list[float] | None] = {}  # what autograd.grad last gave for each leaf
_WATCHED = "_rlfix_watches"  # marks a `step` method that is wrapped already


def install() -> None:
    optimizer, module = torch.optim.Optimizer, torch.nn.Module
    for name in ("__init__", "__setstate__"):  # a spawned worker's optimizer is unpickled, not constructed
        _after(optimizer, name, _watch)
    _after(optimizer, "add_param_group", _built)
    _after(optimizer, "zero_grad", lambda owner: _cleared(_parameters(owner)))
    _after(module, "zero_grad", lambda owner: _cleared(owner.parameters()))


def _after(cls: type, name: str, action: Callable[[Any], None]) -> None:
    original = getattr(cls, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(self, *args, **kwargs)
        action(self)
        return result

    setattr(cls, name, method)


def _parameters(optimizer: Any) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def number_of(optimizer: Any) -> int | None:
    return _optimizer_numbers.get(optimizer) if isinstance(optimizer, torch.optim.Optimizer) else None


def made_at(optimizer: int) -> int:
    return _made_at[optimizer]


def _built(optimizer: Any) -> None:
    if optimizer in _optimizer_numbers:  # else its constructor is still at work
        nodes = [RECORDING.node_of(parameter) for parameter in _parameters(optimizer)]
        RECORDING.act("built", nodes=nodes, optimizer=_optimizer_numbers[optimizer], name=type(optimizer).__name__)


def adopt(optimizer: Any) -> None:
    if optimizer not in _optimizer_numbers:
        nodes = tuple(map(RECORDING.node_of, _parameters(optimizer)))
        _optimizer_numbers[optimizer] = STOPPER.add_optimizer((user_frames()[0], nodes))
        _made_at[_optimizer_numbers[optimizer]] = RECORDING.tick()
        _built(optimizer)


def forget_optimizers() -> None:
    """A scheduler may have kept a wrapped `step`, which from now on only passes its calls on."""
    _optimizer_numbers.clear()


def _watch(optimizer: Any) -> None:
    adopt(optimizer)
    original = type(optimizer).step
    if getattr(original, _WATCHED, False):
        return

    @functools.wraps(original)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        if RECORDING.thread.quiet or self not in _optimizer_numbers:
            return original(self, *args, **kwargs)
        with stepping(self, args, kwargs) as (args, kwargs):
            return original(self, *args, **kwargs)

    setattr(step, _WATCHED, True)
    type(optimizer).step = step


@contextlib.contextmanager
def stepping(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Any]:
    """Stands round a step, and gives the arguments to make it with."""
    if _has_overflowed(optimizer):
        with quietly():
            yield args, kwargs
        return
    has_closure = any(map(callable, (*args, *kwargs.values())))
    event = None if has_closure else _step_event(optimizer)
    before = _weights(optimizer, lambda node: node not in MOVEMENT.kept)
    with quietly():
        yield tuple(map(_audible, args)), {name: _audible(x) for name, x in kwargs.items()}
    event = event or _step_event(optimizer)
    _note_moves(event, before, _weights(optimizer, lambda node: True))
    RECORDING.events.append(event)
    _stepped(event)


def _has_overflowed(optimizer: Any) -> bool:
    """GradScaler then skips the step of a plain optimizer. A fused one is still called, and its kernel does nothing."""
    with quietly():
        return bool(getattr(optimizer, "found_inf", False))


def _audible(closure: Any) -> Any:
    return quietly(False)(closure) if callable(closure) else closure


def _step_event(optimizer: Any) -> dict[str, Any]:
    _note_silent_clears()
    with quietly():
        parameters = _parameters(optimizer)
        nodes = [RECORDING.node_of(parameter) for parameter in parameters]
        digests = [digest(parameter.grad) for parameter in parameters]
        if getattr(optimizer, "grad_scale", None) is not None:  # a fused kernel unscales the gradients itself
            scale = float(optimizer.grad_scale)
            digests = [numbers and [number / scale for number in numbers] for numbers in digests]
        rates = [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
    naming.name(nodes)
    number = _optimizer_numbers[optimizer]
    return {**_new_step(number, nodes, digests, _made_at[number]), "rate": max(rates, default=None)}


def _new_step(optimizer: int, nodes: list[Node], digests: list[Any], made_at: int) -> dict[str, Any]:
    facts = {"nodes": nodes, "digests": digests, "weights": [], "made_at": made_at, "rate": None}
    return RECORDING.event("step", optimizer=optimizer, **facts, **RECORDING.done_so_far())


def _weights(optimizer: Any, is_wanted: Callable[[Node], bool]) -> dict[Node, Weights]:
    with quietly():
        pairs = [(RECORDING.node_of(x), x) for x in _parameters(optimizer) if x.requires_grad and not is_lazy(x)]
        return {node: weights(parameter) for node, parameter in pairs if is_wanted(node)}


def _note_moves(event: dict[str, Any], before: dict[Node, Weights], after: dict[Node, Weights]) -> None:
    event["weights"] = [after[node].digest if node in after else None for node in event["nodes"]]
    for node in before.keys() & after.keys():
        MOVEMENT.note(node, before[node], after[node])
    for node, now in after.items():
        MOVEMENT.measure(node, now)


def _stepped(event: dict[str, Any]) -> None:
    _empty.difference_update(event["nodes"])  # once applied, a gradient of zero is as good as cleared
    RECORDING.visits.clear()
    THINNING.stepped()
    STOPPER.stepped(event)


def _cleared(parameters: Iterable[torch.Tensor]) -> None:
    if not RECORDING.thread.quiet:
        nodes = [RECORDING.node_of(parameter) for parameter in parameters]
        is_wasted = not _holding.isdisjoint(nodes) and by_hand.touched.isdisjoint(nodes)
        _holding.difference_update(nodes)
        RECORDING.events.append(RECORDING.event("clear", nodes=nodes))
        if is_wasted:
            STOPPER.wasted()


def _gradient_of(leaf: Node) -> torch.Tensor | None:
    tensor = leaf.live_tensor()
    return None if tensor is None else tensor.grad


def _is_zero(gradient: torch.Tensor | None) -> bool:
    return gradient is not None and not gradient.is_sparse and is_zero(gradient)


def _note_silent_clears() -> None:
    """`p.grad = None` and `p.grad.zero_()` clear gradients as well as zero_grad does."""
    with quietly():
        gradients = {node: _gradient_of(node) for node in list(_holding)}
        cleared = [node for node, grad in gradients.items() if grad is None or (node not in _empty and _is_zero(grad))]
    if cleared:
        _holding.difference_update(cleared)
        RECORDING.events.append({"event": "clear", "frames": (), "time": RECORDING.tick(), "nodes": cleared})


def note_write(target: Node, sources: tuple[Node, ...]) -> None:
    """A leaf that is changed by something made from a gradient is being trained by hand."""
    leaf = target.base or target
    if not leaf.leaf or not any(source.from_grad for source in sources):
        return
    if not _by_hand:
        _note_silent_clears()
        _by_hand.append(_new_step(BY_HAND, [], [], 0))
        RECORDING.events.append(_by_hand[0])
    step = _by_hand[0]
    if leaf not in step["nodes"]:
        with quietly():
            step["digests"].append(digest(_gradient_of(leaf)) or _returned.get(leaf))
            if leaf not in MOVEMENT.kept and leaf.live_tensor() is not None:
                MOVEMENT.note(leaf, weights(leaf.live_tensor()), None)
        step["nodes"].append(leaf)


def note_loan(gradient: Node, borrower: Node) -> None:
    while gradient.from_grad and gradient.inputs:  # through copies and moves, to the leaf that it belongs to
        gradient = gradient.inputs[0]
    if gradient.leaf and gradient is not borrower:
        _holding.add(borrower)
        RECORDING.events.append(RECORDING.event("loan", nodes=[gradient, borrower]))


def before_backward() -> None:
    """A step by hand has no end of its own: it is over when the next backward begins."""
    if _by_hand:
        _stepped(_by_hand.pop())
    _note_silent_clears()


def note_accumulated(leaves: list[Node]) -> None:
    _holding.update(leaves)
    _empty.difference_update(leaves)
    with quietly():
        _empty.update(leaf for leaf in leaves if _is_zero(_gradient_of(leaf)))


def note_returned(source: Node, gradient: torch.Tensor) -> None:
    """`autograd.grad` gave this, and left `.grad` as it was."""
    if source.leaf and source.parameters:
        _returned[source] = digest(gradient)
