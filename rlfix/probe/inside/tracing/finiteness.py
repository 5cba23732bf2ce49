"""Notes where a NaN or an infinity enters. The error that it causes comes many operations, or steps, later."""

from __future__ import annotations

import contextlib
import math
import sys
from typing import Any

from .recording import Node, quietly

# These can make one out of finite operands, or bring one in from the data.
MAY_SPOIL = {
    *("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "div", "reciprocal", "pow", "exp", "acos", "asin", "atanh"),
    *("std", "var", "mean", "softmax", "log_softmax", "tensor", "as_tensor"),
}


def note_finiteness(tensor: Any, node: Node) -> None:
    """Not on a real GPU, where reading a value waits for the device, and spoils the capture of a graph."""
    torch = sys.modules["torch"]
    is_on_the_host = node.device == "cpu" or not torch.cuda._initialized
    if is_on_the_host and node.dtype in ("float32", "float64") and not torch.jit.is_tracing():
        with quietly(), contextlib.suppress(Exception):  # within vmap, say, it has no value
            node.is_spoiled = not math.isfinite(tensor.detach().sum().item())
