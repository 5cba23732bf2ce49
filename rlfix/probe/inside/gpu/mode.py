"""The TorchFunctionMode that gives each operation to its handler."""

from __future__ import annotations

import sys
import threading
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import gradients, memory, mixing, moves, queries
from .errors import SimulationLimit
from .mixing import Arguments, Handler, Keywords
from .patching import replace

_PROPERTY_ACCESS = ("__get__", "__set__", "__delete__")
# Frequent calls that return no new memory. So do all the properties that have no handler.
_NEED_NO_HANDLER = frozenset(
    """
    size dim ndimension numel nelement stride item tolist data_ptr element_size is_floating_point is_complex
    is_contiguous untyped_storage storage _storage detach detach_ requires_grad_ retain_grad set_ _set_grad_enabled
    __len__ __bool__ __int__ __float__ __index__ __hash__ __format__ __reduce_ex__ __setstate__
    """.split()  # noqa: SIM905
)
_SIGNS_OF_MISSING_CUDA = (
    *("not linked with support for cuda", "ATen_cuda", "'CUDA' backend", "no NVIDIA driver"),
    # A CUDA build of torch gets as far as the runtime.
    *("driver version is insufficient", "no CUDA-capable device", "No CUDA GPUs are available"),
)

_PLAIN = (torch.Tensor,)
_thread = threading.local()


def _name_of(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    if name in _PROPERTY_ACCESS:
        return f"{getattr(func.__self__, '__name__', '')}.{name}"
    return name


class _Placement(TorchFunctionMode):
    def __init__(self, named: dict[str, Handler], others: Any) -> None:
        self._named, self._others = named, others
        self._handlers: dict[Any, Handler | None] = {}

    def _choose_handler(self, func: Any) -> Handler | None:
        name = _name_of(func)
        if name in self._named:
            return self._named[name]
        return None if name in _NEED_NO_HANDLER or name.endswith(_PROPERTY_ACCESS) else self._others(name)

    def __torch_function__(self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
        if types and types != _PLAIN and not all(issubclass(kind, torch.Tensor) for kind in types):
            return NotImplemented  # a container such as TensorDict then does the work, with this mode still on
        try:
            handler = self._handlers[func]
        except KeyError:
            handler = self._handlers[func] = self._choose_handler(func)
        if handler is None:
            return func(*args, **kwargs) if kwargs else func(*args)
        try:
            return handler(func, args, kwargs or {})
        except RuntimeError as error:
            if any(sign in str(error) for sign in _SIGNS_OF_MISSING_CUDA):
                raise SimulationLimit(f"{_name_of(func)} needs a real CUDA device") from error
            raise


_checked = _Placement({**moves.HANDLERS, **queries.HANDLERS, **gradients.HANDLERS}, mixing.handler_for)
# Hooks and custom backward functions receive gradients whose device is unknown, so no mix there can be called wrong.
_during_backward = _Placement(moves.HANDLERS, lambda name: mixing.unchecked)
_forgiving = _Placement({**moves.HANDLERS, **queries.FORGIVING}, lambda name: mixing.unchecked)


def _mode() -> _Placement:
    return _checked if memory.placement == "strict" else _forgiving


class _Engine:
    """Autograd's engine, with the GPU still there for the Python code that it calls."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with _during_backward:
            return self._engine.run_backward(*args, **kwargs)


def _is_still_to_run() -> bool:
    stack: Any = torch._C
    return any(stack._get_function_stack_at(depth) is _mode() for depth in range(stack._len_torch_function_stack()))


def _leave_default_gpu_to_us(device_context: Any) -> None:
    """Where torch's own mode for default devices runs after ours, it would ask for real CUDA."""
    add_device = device_context.__torch_function__

    def unless_gpu(self: Any, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None) -> Any:
        if self.device.type == "cuda" and not _is_still_to_run():
            return func(*args, **(kwargs or {}))
        return add_device(self, func, types, args, kwargs)

    replace(device_context, __torch_function__=unless_gpu)


def install() -> None:
    variable: Any = torch.autograd.Variable
    replace(variable, _execution_engine=_Engine(variable._execution_engine))
    if hasattr(torch, "set_default_device"):
        __import__("torch.utils._device")
        _leave_default_gpu_to_us(sys.modules["torch.utils._device"].DeviceContext)


def enter() -> None:
    if not getattr(_thread, "entered", False):
        _thread.entered = True
        mode: Any = _mode()
        mode.__enter__()
