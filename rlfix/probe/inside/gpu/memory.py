"""Which memory counts as the GPU's.

The mark is on a tensor's storage, so every alias inherits it, including those that no TorchFunctionMode sees being
made: `Parameter(x)`, `Variable(x)`, `x.as_subclass(...)`, `x.set_(storage)`.
"""

from __future__ import annotations

import os
import threading
from typing import Any, Iterable

import torch
from torch import Tensor

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")

_FIRST_SWEEP = 4096
_MARK_WITHOUT_STORAGE = "_on_simulated_gpu"
_C: Any = torch._C
_Storage: Any = torch.UntypedStorage
_plain_storage: Any = getattr(Tensor, "untyped_storage", None) or vars(Tensor.__mro__[1])["_storage"]


class StorageMarks:
    """A flag for each storage, which does not keep the storage's data alive."""

    def __init__(self) -> None:
        # Each key is also a weak reference, which stops its address from being given to another storage.
        self.flags: dict[int, bool] = {}
        self._sweep_at = _FIRST_SWEEP
        self._sweeping = threading.Lock()

    def get(self, storage: Any) -> bool:
        return self.flags.get(storage._cdata, False)

    def set(self, storage: Any, flag: bool) -> None:
        address = storage._cdata
        if address in self.flags:
            self.flags[address] = flag
        elif flag:
            self.flags[storage._weak_ref()] = True
            if len(self.flags) > self._sweep_at:
                self._forget_freed_storages()

    def _forget_freed_storages(self) -> None:
        if not self._sweeping.acquire(blocking=False):
            return
        try:
            for address in list(self.flags):
                if _Storage._expired(address):
                    del self.flags[address]
                    _Storage._free_weak_ref(address)
            self._sweep_at = max(_FIRST_SWEEP, 2 * len(self.flags))
        finally:
            self._sweeping.release()


placement = "strict"
gpu_storages = StorageMarks()
pinned_storages = StorageMarks()
_gpu_flags = gpu_storages.flags


def is_available() -> bool:
    """As with CUDA, the variable counts only until the GPU is first used."""
    return bool(_gpu_flags) or os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() not in ("", "-1")


def require_gpu() -> None:
    if not is_available():
        raise RuntimeError("No CUDA GPUs are available")


def storage_of(tensor: Tensor) -> Any:
    """None for a tensor that has no storage, such as a sparse one."""
    try:
        return _plain_storage(tensor)
    except (RuntimeError, ValueError, TypeError):
        pass
    # Lazy parameters refuse the call, and torch.func wraps the tensor that has the storage.
    functorch = getattr(_C, "_functorch", None)
    while functorch is not None and functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    try:
        with _C.DisableTorchFunction():
            return _plain_storage(tensor)
    except RuntimeError:
        return None


def on_gpu(tensor: Tensor) -> bool:
    storage = storage_of(tensor)
    if storage is None:
        return getattr(tensor, _MARK_WITHOUT_STORAGE, False)
    return _gpu_flags.get(storage._cdata, False)


def place(tensor: Tensor, gpu: bool) -> Tensor:
    """Declare where a tensor and all its aliases live."""
    if placement == "single":
        return tensor
    storage = storage_of(tensor)
    if storage is None:
        setattr(tensor, _MARK_WITHOUT_STORAGE, gpu)
    else:
        gpu_storages.set(storage, gpu)
    return tensor


def moved(tensor: Tensor, gpu: bool) -> Tensor:
    """The tensor itself if it is there already, and otherwise a copy that is joined to its graph."""
    return tensor if on_gpu(tensor) == gpu or placement == "single" else place(tensor.to(copy=True), gpu)


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += tensors_in(value)
    return found


def place_results(result: Any, cpu_inputs: list[Tensor]) -> Any:
    """Put an operation's results on the GPU, except those that are views of an input on the CPU."""
    if not cpu_inputs and isinstance(result, Tensor):
        return place(result, True)
    kept = {storage._cdata for storage in map(storage_of, cpu_inputs) if storage is not None}
    for tensor in tensors_in((result,)):
        storage = storage_of(tensor)
        if storage is None or storage._cdata not in kept:
            place(tensor, True)
    return result
