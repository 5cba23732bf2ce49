"""`torch.FloatTensor`, `torch.cuda.FloatTensor` and their kin, and `torch.set_default_tensor_type`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import errors, memory
from .memory import moved, on_gpu, require_gpu
from .patching import replace

_ELEMENT_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")

_default_is_cuda = False
_by_name: dict[str, type] = {}


class _TensorType(type):
    """torch's own types for the CPU cannot be patched, and would take a tensor on the simulated GPU for theirs."""

    cpu_type: Any
    is_cuda: bool

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        check_alias(args, cls.is_cuda)
        if not cls.is_cuda:
            return cls.cpu_type(*args, **kwargs)
        require_gpu()
        kwargs.pop("device", None)
        return moved(cls.cpu_type(*args, **kwargs), True)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.cpu_type) and on_gpu(value) == cls.is_cuda

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.cpu_type, name)

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return cls.__qualname__


def check_alias(args: tuple[Any, ...], gpu: bool) -> None:
    """Given one tensor, a typed constructor or `new` makes an alias of it, and so cannot move it."""
    if memory.placement == "strict" and len(args) == 1 and isinstance(args[0], Tensor) and on_gpu(args[0]) != gpu:
        raise errors.misplaced_alias(gpu)


def default_is_cuda() -> bool:
    return _default_is_cuda


def split_type(tensor_type: Any) -> tuple[Any, bool]:
    """A tensor type, or its name, as the CPU's type for the same elements and whether it is on the GPU."""
    if isinstance(tensor_type, str):
        tensor_type = _by_name.get(tensor_type, tensor_type)
    if isinstance(tensor_type, _TensorType):
        return tensor_type.cpu_type, tensor_type.is_cuda
    if isinstance(tensor_type, str) and tensor_type.startswith("torch.cuda."):  # a sparse one
        return tensor_type.replace(".cuda", ""), True
    return tensor_type, tensor_type is Tensor and _default_is_cuda


def _place_new_tensor(tensor: Tensor, *args: Any, **kwargs: Any) -> None:
    """`torch.Tensor(...)` follows the default type, and no TorchFunctionMode sees it."""
    if _default_is_cuda and type(tensor) is Tensor and not (args and isinstance(args[0], Tensor)):
        tensor.data = moved(tensor, True)


def install() -> None:
    for element_type in _ELEMENT_TYPES:
        name = f"{element_type}Tensor"
        cpu_type = getattr(torch, name)
        for module, gpu in ((torch, False), (torch.cuda, True)):
            facts = {"__module__": module.__name__, "__qualname__": name, "cpu_type": cpu_type, "is_cuda": gpu}
            dotted = f"{module.__name__}.{name}"  # `Tensor.type` goes by the name that a class was made with
            _by_name[dotted] = _TensorType(dotted, (), facts)
            setattr(module, name, _by_name[dotted])

    set_cpu_type = torch.set_default_tensor_type

    def set_default_tensor_type(t: Any) -> None:
        global _default_is_cuda
        cpu_type, gpu = split_type(t)
        set_cpu_type(cpu_type)
        _default_is_cuda = gpu
        if gpu:
            replace(Tensor, __init__=_place_new_tensor)

    replace(torch, set_default_tensor_type=set_default_tensor_type)
