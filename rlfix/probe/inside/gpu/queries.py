"""What a tensor says about where it lives, and the reads that only host memory allows."""

from __future__ import annotations

import re
from typing import Any

from . import errors
from .memory import GPU, moved, on_gpu
from .mixing import Arguments, Handler, Keywords

_REPR_SUFFIXES = re.compile(r",\s+(?:size|dtype|grad_fn|requires_grad)=|\)$")


def _answering(answer_on_gpu: Any) -> Handler:
    def handler(func: Any, args: Arguments, kwargs: Keywords) -> Any:
        return answer_on_gpu if on_gpu(args[0]) else func(*args, **kwargs)

    return handler


def _numpy(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    if on_gpu(args[0]) and not kwargs.get("force"):
        raise errors.numpy_of_gpu_tensor()
    return func(moved(args[0], False), *args[1:], **kwargs)


def _any_numpy(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    return func(args[0].detach(), *args[1:], **kwargs)


def _repr(func: Any, args: Arguments, kwargs: Keywords) -> Any:
    text = func(*args, **kwargs)
    if not on_gpu(args[0]):
        return text
    return _REPR_SUFFIXES.sub(lambda suffix: ", device='cuda:0'" + suffix.group(), text, count=1)


HANDLERS: dict[str, Handler] = {
    "device.__get__": _answering(GPU),
    "is_cuda.__get__": _answering(True),
    "is_cpu.__get__": _answering(False),
    "get_device": _answering(0),
    "numpy": _numpy,
    "__array__": _numpy,
    "__repr__": _repr,
}
FORGIVING: dict[str, Handler] = {**HANDLERS, "numpy": _any_numpy, "__array__": _any_numpy}
