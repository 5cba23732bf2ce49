"""A checkpoint that was saved on a GPU is loaded on a machine that has none.

Why it is wrong: `torch.load` puts each tensor back on the device that it was saved from. Old repositories often ship
such a file beside a program that otherwise falls back to the CPU.

The fix: the call gets `map_location=device`, with the variable in which the file chooses its device.

When it will not edit: only a run or a traceback shows where the file was saved. If the file has no one variable that
chooses between the GPU and the CPU, rlfix gives advice.

Example:
      device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    - net.load_state_dict(torch.load("from_a_gpu.pt"))
    + net.load_state_dict(torch.load("from_a_gpu.pt", map_location=device))
"""

from __future__ import annotations

from collections.abc import Iterator

from rlfix.kit.code import keyword
from rlfix.kit.facts import Facts
from rlfix.kit.rule import Finding, Kind, Rewrite, Rule, advice, quoted, syntax

from ._calls import Call, chosen_device, function_calls

_ERRORS = ("Attempting to deserialize object on a CUDA device",)


def find(facts: Facts) -> Iterator[Finding]:
    for load in function_calls(facts, ("load",)) if facts.raised(*_ERRORS) else ():
        is_plain = len(load.node.args) == 1 and not keyword(load, "map_location")
        if is_plain and facts.raised_at(load, *_ERRORS) and facts.callee(load) == "torch.load":
            yield _finding(load)


def _finding(load: Call) -> Finding:
    path, device = load.at(load.node.args[0]), chosen_device(load)
    message = f"{quoted(path)} was saved on a GPU, and there is none here."
    if device is None:
        return advice(path, message, 'Give torch.load a map_location, such as "cpu".', symptom=load)
    fix = Rewrite(load, lambda node: syntax.with_keyword(node, "map_location", device))
    return Finding(path, message, Kind.SAFE, [fix], load)


RULE = Rule("RLF437", "gpu-checkpoint", find, errors=_ERRORS)
