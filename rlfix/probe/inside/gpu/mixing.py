"""Which operations may take tensors from both devices, and where their results live."""

from __future__ import annotations

from numbers import Number
from typing import Any, Callable, Dict, Tuple

import torch
from torch import Tensor

from . import errors, memory
from .memory import on_gpu, place, place_results, tensors_in

Arguments = Tuple[Any, ...]
Keywords = Dict[str, Any]
Handler = Callable[[Any, Arguments, Keywords], Any]

_NUMBER_KEYWORDS = ("alpha", "beta", "value")  # a tensor given for one of these is read with item()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The other tensors are only copied from, or read for their shape or as numbers.
_FOLLOW_FIRST = _names("""
    copy_ fill_ fill fill_diagonal_ expand_as view_as reshape_as resize_as_ is_same_size is_set_to result_type
    view reshape expand repeat tile resize_ narrow select unsqueeze roll topk split split_with_sizes tensor_split chunk
    unflatten multinomial one_hot pad interpolate dropout uniform_ normal_ constant_ bernoulli_ random_ pad_sequence
    diagonal_scatter as_strided_scatter select_scatter slice_scatter
    ctc_loss _has_compatible_shallow_copy_type __deepcopy__
""")
# Even a 0-dim CPU tensor is refused: these have, or call what has, a device check in torch's native_functions.yaml.
_REFUSE_CPU_SCALARS = _names("""
    cat concat concatenate stack hstack vstack dstack column_stack gather index_select take masked_select
    scatter scatter_ scatter_add scatter_add_ index_add index_add_ index_copy index_copy_ embedding equal
    scatter_reduce scatter_reduce_ masked_scatter masked_scatter_ clamp_min clamp_min_ clamp_max clamp_max_
    logaddexp logaddexp2 nextafter gcd lcm isin bucketize searchsorted
    nll_loss cross_entropy huber_loss linear addmm addmm_ addmv addbmm baddbmm
    addcdiv addcdiv_ mse_loss smooth_l1_loss binary_cross_entropy
""")
# These expand their arguments first, and an expanded CPU scalar is no scalar.
_BROADCAST_FIRST = _names("l1_loss kron")
_RECURRENT = _names("lstm gru rnn_tanh rnn_relu")
_OVER_LISTS = ("_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach_")
_IN_PLACE_OPERATORS = _names("""
    __iadd__ __isub__ __imul__ __idiv__ __itruediv__ __ifloordiv__ __imod__ __ipow__ __iand__ __ior__ __ixor__
    __ilshift__ __irshift__
""")


def handler_for(name: str) -> Handler:
    if name in _BY_NAME:
        return _BY_NAME[name]
    if name in _FOLLOW_FIRST:
        return follow_first
    if name in _REFUSE_CPU_SCALARS:
        return same_device
    if name in _BROADCAST_FIRST:
        return _broadcast_first
    if name in _RECURRENT:
        return _recurrent
    if name.startswith(_OVER_LISTS):
        return _over_lists
    if name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
        return _in_place
    return _elementwise


def check_generator(kwargs: Keywords, gpu: bool) -> None:
    generator = kwargs.get("generator")
    if memory.placement == "strict" and generator is not None and (generator.device.type == "cuda") != gpu:
        raise errors.misplaced_generator(gpu)


def _split(args: Arguments, kwargs: Keywords) -> tuple[list[Tensor], list[Tensor]]:
    """An operation's tensors: those on the GPU, and those on the CPU."""
    tensors = tensors_in(args)
    if kwargs:
        tensors += tensors_in([value for key, value in kwargs.items() if key not in _NUMBER_KEYWORDS or not args])
    gpu: list[Tensor] = []
    cpu: list[Tensor] = []
    for tensor in tensors:
        (gpu if on_gpu(tensor) else cpu).append(tensor)
    if kwargs:
        check_generator(kwargs, bool(gpu))
    return gpu, cpu


def _run_on_gpu(func: Any, args: Arguments, kwargs: Keywords, cpu_inputs: list[Tensor]) -> Any:
    try:
        return place_results(func(*args, **kwargs), cpu_inputs)
    except RuntimeError as error:
        if _needs_real_kernels(str(error), args):
            raise errors.SimulationLimit(f"the CPU cannot run this as CUDA would: {error}") from error
        raise


def _needs_real_kernels(message: str, args: Arguments) -> bool:
    if "not implemented for 'Half'" in message or "not implemented for 'BFloat16'" in message:
        return True
    # CUDA's autocast would have cast the arguments to one type.
    reduced = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors_in(args))
    return reduced and torch.is_autocast_enabled() and "type" in message


def _allowing(cpu_input_is_allowed: Callable[[Tensor, list[Tensor], Arguments], bool]) -> Handler:
    def handler(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        gpu, cpu = _split(args, kwargs)
        if not gpu:
            return func(*args, **kwargs)
        for tensor in cpu:
            if tensor is kwargs.get("out") or not cpu_input_is_allowed(tensor, gpu, args):
                raise errors.mixed_devices()
        return _run_on_gpu(func, args, kwargs, cpu)

    return handler


unchecked = _allowing(lambda tensor, gpu, args: True)
same_device = _allowing(lambda tensor, gpu, args: False)
_elementwise = _allowing(lambda tensor, gpu, args: tensor.dim() == 0)
_in_place = _allowing(lambda tensor, gpu, args: tensor.dim() == 0 and not (args and tensor is args[0]))
_broadcast_first = _allowing(lambda tensor, gpu, args: tensor.dim() == 0 and gpu[0].dim() == 0)


def _scalar_only_at(position: int) -> Handler:
    def is_allowed(tensor: Tensor, gpu: list[Tensor], args: Arguments) -> bool:
        return tensor.dim() == 0 and not any(tensor is x for at, x in enumerate(args[:3]) if at != position)

    return _allowing(is_allowed)


def follow_first(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    tensors = tensors_in(args[:1] or kwargs.values())
    gpu = bool(tensors) and on_gpu(tensors[0])
    check_generator(kwargs, gpu)
    return _run_on_gpu(func, args, kwargs, []) if gpu else func(*args, **kwargs)


def _clamp(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Where one bound is a number, the other is read as one too, wherever it lives."""
    has_number = any(isinstance(bound, Number) for bound in (*args[1:], *kwargs.values()))
    return (follow_first if has_number else same_device)(func, args, kwargs)


def _indexes_elements(index: Any) -> bool:
    """False for what only selects a view: numbers, slices, and 0-dim integer tensors."""
    if isinstance(index, Tensor):
        return index.dim() > 0 or index.dtype in (torch.bool, torch.uint8)
    if isinstance(index, tuple):
        return any(map(_indexes_elements, index))
    return isinstance(index, (list, range)) or getattr(index, "ndim", 0) > 0


def _check_cpu_indices(index: Any) -> None:
    if any(on_gpu(tensor) and tensor.dim() > 0 for tensor in tensors_in((index,))):
        raise errors.gpu_index_into_cpu()


def _get_item(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if on_gpu(args[0]):
        return place(func(*args), True)
    _check_cpu_indices(args[1])
    return func(*args)


def _set_item(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if len(args) < 3:
        return func(*args, **kwargs)
    target, index, value = args[:3]
    gpu = on_gpu(target)
    # The indices may be anywhere: unlike a read, `index_put_` moves them to the target.
    # Writing to a view is copy_, which crosses devices. Writing to chosen elements is a kernel, which does not.
    if isinstance(value, Tensor) and on_gpu(value) != gpu and value.numel() > 1 and _indexes_elements(index):
        raise errors.mixed_devices()
    return func(*args, **kwargs)


def _recurrent(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    is_packed = isinstance(args[3], (list, tuple))  # then the batch sizes, on the CPU, come second
    hidden, weights = args[2:4] if is_packed else args[1:3]
    gpu = on_gpu(args[0])
    for role, tensors in (("hidden", hidden), ("parameter", weights)):
        if any(on_gpu(tensor) != gpu for tensor in tensors_in((tensors,))):
            raise errors.misplaced_rnn_argument(role, gpu)
    if not gpu:
        return func(*args, **kwargs)
    results = _run_on_gpu(func, args, kwargs, [])
    is_training = args[7 if is_packed else 6]
    if not is_training and torch.backends.cudnn.enabled:
        for result in results:
            if result.grad_fn is not None:
                result.grad_fn.register_prehook(_refuse_backward)
    return results


def _refuse_backward(gradients: Any) -> None:
    """In eval mode, cuDNN does not keep what its backward pass needs."""
    raise errors.rnn_backward_in_eval()


def _pack_or_pad(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if on_gpu(args[1]):
        raise errors.lengths_on_gpu()
    data, sizes = func(*args, **kwargs)
    return place(data, on_gpu(args[0])), sizes


def _over_lists(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Each position in the lists is an operation of its own, and may be on another device than its neighbours."""
    lists = [value for value in args if isinstance(value, (list, tuple)) and value and isinstance(value[0], Tensor)]
    places = [on_gpu(tensor) for tensor in lists[0]] if lists else []
    for others in lists[1:]:
        if any(on_gpu(other) != gpu and other.dim() > 0 for other, gpu in zip(others, places)):
            raise errors.mixed_devices()
    results = func(*args, **kwargs)
    for result, gpu in zip(results or (), places):
        place(result, gpu)
    return results


_BY_NAME: dict[str, Handler] = {
    "__getitem__": _get_item,
    "__setitem__": _set_item,
    "index_put": lambda func, args, kwargs: place(_set_item(func, args, kwargs), on_gpu(args[0])),
    "index_put_": _set_item,
    **dict.fromkeys(("clamp", "clamp_", "clip", "clip_"), _clamp),
    **dict.fromkeys(("broadcast_tensors", "atleast_1d", "atleast_2d", "atleast_3d"), unchecked),
    **dict.fromkeys(("addcmul", "addcmul_", "lerp", "lerp_"), _scalar_only_at(2)),
    **dict.fromkeys(("logical_and", "logical_or"), _scalar_only_at(1)),
    "binary_cross_entropy_with_logits": _scalar_only_at(0),
    "_pack_padded_sequence": _pack_or_pad,
    "_pad_packed_sequence": _pack_or_pad,
}
