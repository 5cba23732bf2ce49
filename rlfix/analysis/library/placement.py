"""Devices and types: what moves a tensor, and which mixes CUDA refuses."""

from __future__ import annotations

from collections.abc import Sequence

from rlfix.analysis.interpreter.exposure import forget_devices, reach_of
from rlfix.analysis.interpreter.joining import agreed
from rlfix.analysis.interpreter.machine import Arguments, Machine
from rlfix.analysis.library.operations import CASTS, FLOATS, JOINS, TYPED_CONSTRUCTORS
from rlfix.analysis.trace import Refusal
from rlfix.analysis.values import LOOKED_UP, NONE, TEXT, Const, Device, External, Node, Place, Value, options

MIXED_DEVICES = "RuntimeError: Expected all tensors to be on the same device"
_DTYPES = {**CASTS, **{name: name for name in (*CASTS.values(), "bfloat16")}}


def place_named(value: Value | None) -> Place:
    """The device that an argument names. One that is the GPU wherever there is one counts as the GPU."""
    places: set[Place] = set()
    for option in options(value) if value else ():
        if isinstance(option, Device):
            places.add(option.place)
        elif isinstance(option, Node) and option.kind == "tensor":
            places.add(option.device)
        elif isinstance(option, Const) and isinstance(option.value, str):
            places.add("gpu" if option.value.startswith("cuda") else "cpu" if option.value == "cpu" else None)
        elif isinstance(option, External) and option.name.rpartition(".")[2] in TYPED_CONSTRUCTORS:
            places.add("gpu" if ".cuda." in option.name else "cpu")
        else:
            places.add(None)
    return "gpu" if "gpu" in places else agreed(places)


def dtype_named(value: Value | None) -> str | None:
    if isinstance(value, External):
        name = value.name.rpartition(".")[2]
        return _DTYPES.get(name) or TYPED_CONSTRUCTORS.get(name)
    return value.dtype if isinstance(value, Node) else None


def names_only_dtype(value: Value) -> bool:
    return isinstance(value, External) and value.name.rpartition(".")[2] in _DTYPES


def strays(op: str, operands: Sequence[Node]) -> list[Node]:
    """The CPU operands that CUDA refuses beside a GPU one."""
    tensors = [node for node in operands if node.kind == "tensor"]
    if not any(node.device == "gpu" for node in tensors):
        return []
    if op in ("getitem", "setitem_", "index_put_") and tensors[0].device == "gpu":
        return []  # CPU indices may index a GPU tensor
    if op == "fill_" and tensors[0].device == "gpu":
        return []  # its value has no dimension
    written = tensors[0] if op.endswith("_") else None
    return [node for node in tensors if node.device == "cpu" and (node.shape != () or op in JOINS or node is written)]


def common_device(machine: Machine, op: str, operands: Sequence[Node]) -> Place:
    is_scalar_index = op == "getitem" and all(node.shape in ((), None) for node in operands[1:])
    if not is_scalar_index and strays(op, operands):
        machine.emit(Refusal(site=machine.site, op=op, operands=tuple(operands), error=MIXED_DEVICES))
        pending = list(operands)
        for node in pending:
            if node not in machine.refused:
                machine.refused.add(node)
                pending += (source for source in node.inputs if source.device == "cpu")
    if op == "getitem":
        return operands[0].device
    places = {node.device for node in operands if node.kind in ("tensor", "unknown")}
    return "gpu" if "gpu" in places else agreed(places)


def place_given(machine: Machine, value: Value) -> Place:
    return place_named(value) or ("gpu" if machine.on_gpu and not isinstance(value, Node) else None)


def destination(machine: Machine, name: str, arguments: Arguments, present: Place) -> Place:
    if name in ("cuda", "cpu"):
        return "gpu" if name == "cuda" else "cpu"
    given = arguments.get(0, "device", "other", "dtype") if name not in CASTS else None
    return present if given is None or given == NONE or names_only_dtype(given) else place_given(machine, given)


def convert(machine: Machine, tensor: Node, name: str, arguments: Arguments) -> Value:
    """`.to()`, `.cuda()`, `.float()` and their kin."""
    if name == "type" and not arguments.all:
        return TEXT
    dtypes = [dtype for value in arguments.all if (dtype := dtype_named(value))]
    keeps_dtype = name in ("cuda", "cpu") or (name == "to" and place_named(arguments.get(0, "device")) is not None)
    kept = tensor.dtype if keeps_dtype else None
    dtype = CASTS.get(name) or next(iter(dtypes), kept)
    device = destination(machine, name, arguments, tensor.device)
    if device and dtype and (device, dtype) == (tensor.device, tensor.dtype):
        return tensor
    if name in ("to", "cuda", "cpu") and tensor.objects:  # it may be a module, which is moved in place
        held = reach_of([tensor], with_methods=tensor.callee == LOOKED_UP).held
        forget_devices(machine, (node for node in held if node.device != device))
    return machine.node(
        name,
        [tensor],
        kind="tensor" if name in ("cpu", "long", "type_as") else tensor.kind,  # a module has the others too
        objects=tensor.objects if name not in ("cpu", "long", "type_as") else (),
        graph=machine.flows([tensor]) if dtype is None or dtype in FLOATS else False,
        shape=tensor.shape,
        dtype=dtype,
        device=device,
    )
