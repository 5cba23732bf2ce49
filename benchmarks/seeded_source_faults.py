"""Takes one needed call out of real repositories, and counts how often rlfix notices from the source alone.

    python benchmarks/seeded_source_faults.py FOLDER [--seed N] [--only KIND ...]

FOLDER holds the clones of precision.toml. Nothing in them is run or written. For each repository and kind, the seed
picks one place. A fault is found if `rlfix check` on its file has a finding outside the legacy family that it did not
have before. Some of these changes are harmless, so not all can be found.
"""

from __future__ import annotations

import argparse
import ast
import random
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fix_commits import SUFFIXES
from loop_mutations import Script, called
from precision import json_report

_TORCH = r"(torch|th|T)\."
_CONSTRUCTOR = re.compile(
    _TORCH + r"(zeros|ones|randn?|tensor|as_tensor|from_numpy|\w*Tensor|eye|arange|linspace|full)\("
)


@dataclass(frozen=True)
class Fault:
    kind: str
    file: Path
    line: int
    start: int
    end: int
    text: str


def without(call: ast.Call, name: str) -> str:
    return ast.unparse(ast.Call(call.func, call.args, [x for x in call.keywords if x.arg != name]))


def changes(script: Script, call: ast.Call) -> Iterator[tuple[str, str]]:
    """Each kind of fault that fits the call, with what then stands in its place."""
    name, keywords = called(call), {x.arg: ast.unparse(x.value) for x in call.keywords}
    is_torchs = re.fullmatch(_TORCH + r"\w+", ast.unparse(call.func))
    operands = call.args if is_torchs or not isinstance(call.func, ast.Attribute) else [call.func.value, *call.args]
    first, rest = (script.source(operands[0]) if operands else ""), list(map(ast.unparse, operands[1:]))
    is_a_move = name == "cuda" or (name == "to" and "device" in f"{rest}{keywords}".lower())
    if is_a_move and _CONSTRUCTOR.match(first):
        yield "move", first
    if "device" in keywords and _CONSTRUCTOR.match(f"{ast.unparse(call.func)}(") and is_torchs:
        yield "device=", without(call, "device")
    if name == "cpu" and getattr(script.parents[call], "attr", "") == "numpy":
        yield "cpu", first
    if name == "mean" and first and not rest and not keywords and _is_in_a_loss(script, call):
        yield "mean", first
    if name in ("squeeze", "unsqueeze") and rest in (["1"], ["-1"]) and _is_in_an_update(script, call):
        yield "axis", first
    if keywords.get("keepdim") == "True":
        yield "keepdim", without(call, "keepdim")


def _is_in_a_loss(script: Script, node: ast.AST) -> bool:
    while isinstance(node := script.parents[node], ast.UnaryOp | ast.BinOp):
        pass
    return isinstance(node, ast.Assign) and "loss" in ast.unparse(node.targets[0]).lower()


def _is_in_an_update(script: Script, call: ast.Call) -> bool:
    scope = script.scope(call)
    return scope is not script.tree and bool(script.calls("backward", within=scope))


def faults_in(repository: Path) -> Iterator[Fault]:
    for path in sorted(repository.rglob("*.py")):
        file, text = path.relative_to(repository), path.read_bytes()
        if b"torch" in text and "test" not in str(file):
            try:
                script = Script(text)
            except SyntaxError:  # Python 2
                continue
            for call in (x for x in ast.walk(script.tree) if isinstance(x, ast.Call)):
                for kind, new in changes(script, call):
                    padding = "\n" * ((call.end_lineno or 0) - call.lineno - new.count("\n"))  # so that no line moves
                    yield Fault(kind, file, call.lineno, *script.span(call), f"({new}{padding})")


def alarms(tree: Path, file: Path) -> set[tuple[str, int]]:
    return {(x["code"], x["line"]) for x in json_report(tree, "check", str(file))["findings"] if x["kind"] != "note"}


def is_found(tree: Path, fault: Fault) -> bool:
    path = tree / fault.file
    text = path.read_bytes()
    path.write_bytes(text[: fault.start] + fault.text.encode() + text[fault.end :])
    found = alarms(tree, fault.file)
    path.write_bytes(text)
    return bool(found and found - alarms(tree, fault.file))


def copy_source(repository: Path, tree: Path) -> None:
    for path in (x for x in repository.rglob("*") if x.suffix in SUFFIXES and x.is_file()):
        copy = tree / path.relative_to(repository)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", metavar="KIND")
    options = parser.parse_args()
    tally: Counter[tuple[str, bool]] = Counter()
    for repository in sorted(options.folder.glob("*/*")):
        name, faults = repository.relative_to(options.folder), list(faults_in(repository))
        with tempfile.TemporaryDirectory() as scratch:
            copy_source(repository, Path(scratch))
            for kind in options.only or sorted({x.kind for x in faults}):
                if places := [x for x in faults if x.kind == kind]:
                    fault = random.Random(f"{options.seed} {name} {kind}").choice(places)
                    tally[kind, found := is_found(Path(scratch), fault)] += 1
                    print(f"{name}/{fault.file}:{fault.line} {kind}: {'found' if found else 'missed'}", flush=True)
    for kind in sorted({kind for kind, _ in tally}):
        print(f"{kind}: {tally[kind, True]} of {tally[kind, True] + tally[kind, False]}")
    print(f"all: {sum(count for (_, found), count in tally.items() if found)} of {tally.total()}")


if __name__ == "__main__":
    main()
