"""The faults of the loop family, as changes to the text of a working trainer. It shares no code with the rules."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

Node = ast.stmt | ast.expr | ast.keyword
Replacement = tuple[int, int, str]
_OPTIMIZERS = ("Adam", "AdamW", "Adadelta", "RMSprop", "SGD")


@dataclass(frozen=True)
class Seeded:
    mutation: str
    line: int
    text: bytes  # the whole broken script
    cause: frozenset[int]  # its lines that were changed, and those that the change contradicts
    is_latent: bool  # it may leave the gradients of the first steps as they were


@dataclass(frozen=True)
class Change:
    mutation: str
    replacements: Sequence[Replacement]
    also_at: Sequence[Node] = ()
    is_latent: bool = False


def called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "attr", getattr(function, "id", ""))


def receiver(call: ast.Call) -> str:
    return ast.unparse(call.func.value) if isinstance(call.func, ast.Attribute) else ""


def loads_a_twin(call: ast.Call) -> bool:
    return called(call) == "load_state_dict" and bool(call.args) and called(call.args[0]) == "state_dict"


class Script:
    """Works on bytes, since that is what ast counts columns in."""

    def __init__(self, text: bytes) -> None:
        self.text, self.tree = text, ast.parse(text)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self.assignments = [x for x in ast.walk(self.tree) if isinstance(x, ast.Assign)]
        self.optimizers = [x for x in self.assignments if called(x.value) in _OPTIMIZERS]

    def calls(self, *names: str, within: ast.AST | None = None) -> list[ast.Call]:
        found = (x for x in ast.walk(within or self.tree) if isinstance(x, ast.Call) and called(x) in names)
        return sorted(found, key=self.span)

    def above(self, node: ast.AST, *kinds: type[ast.AST]) -> ast.AST:
        while not isinstance(node, kinds) and node is not self.tree:
            node = self.parents[node]
        return node

    def statement(self, node: ast.AST) -> ast.stmt:
        found = self.above(node, ast.stmt)
        assert isinstance(found, ast.stmt)
        return found

    def scope(self, node: ast.AST) -> ast.AST:
        return self.above(node, ast.FunctionDef)

    def assigning(self, name: str) -> list[ast.Assign]:
        return [x for x in self.assignments if ast.unparse(x.targets[0]) == name]

    def updates(self) -> Iterator[tuple[ast.Call | None, ast.Call, ast.Call]]:
        """Each step, with the last zero_grad and the last backward call before it in its function."""
        for step in self.calls("step"):
            earlier = [
                x for x in self.calls("backward", "zero_grad", within=self.scope(step)) if x.lineno < step.lineno
            ]
            backwards = [x for x in earlier if called(x) == "backward"]
            if backwards and not step.args and "sched" not in receiver(step):
                clears = [x for x in earlier if called(x) == "zero_grad"]
                own = [x for x in clears if receiver(x) == receiver(step)] or clears
                yield (own[-1] if own else None), backwards[-1], step

    def backwards(self, clear: ast.Call, step: ast.Call) -> list[ast.Call]:
        """Any of those between the two may be the one that feeds the step."""
        return [x for x in self.calls("backward") if clear.lineno < x.lineno < step.lineno]

    def importing_torch(self) -> list[Replacement]:
        imports = [x for x in self.tree.body if isinstance(x, ast.Import | ast.ImportFrom)]
        names = [name for x in imports if isinstance(x, ast.Import) for name in x.names if not name.asname]
        return (
            [] if any(x.name.partition(".")[0] == "torch" for x in names) else [self.after(imports[-1], "import torch")]
        )

    def span(self, node: Node) -> tuple[int, int]:
        lines = self.text.splitlines(keepends=True)
        start, end = (sum(map(len, lines[: line - 1])) for line in (node.lineno, node.end_lineno or 0))
        return start + node.col_offset, end + (node.end_col_offset or 0)

    def source(self, node: Node) -> str:
        return self.text[slice(*self.span(node))].decode()

    def replace(self, node: Node, new: str) -> Replacement:
        return *self.span(node), new

    def remove(self, node: ast.AST) -> Replacement:
        statement = self.statement(node)
        parent = self.parents[statement]
        return self.replace(
            statement, "pass" if [statement] in (getattr(parent, x, 0) for x in ("body", "orelse")) else ""
        )

    def before(self, node: ast.AST, new: str) -> Replacement:
        statement = self.statement(node)
        return self.span(statement)[0], self.span(statement)[0], f"{new}\n{self._indent(statement)}"

    def after(self, node: ast.AST, new: str) -> Replacement:
        statement = self.statement(node)
        return self.span(statement)[1], self.span(statement)[1], f"\n{self._indent(statement)}{new}"

    def _indent(self, statement: ast.stmt) -> str:
        return self.text.splitlines()[statement.lineno - 1][: statement.col_offset].decode()

    def seeded(self, change: Change) -> Seeded:
        def moved(offset: int) -> int:
            earlier = (x for x in change.replacements if x[0] < offset and x[1] <= offset)
            return offset + sum(len(new.encode()) - (end - start) for start, end, new in earlier)

        text = self.text
        for start, end, new in sorted(change.replacements, reverse=True):
            text = text[:start] + new.encode() + text[end:]
        spans = [(moved(start), len(new.encode()), new) for start, _, new in change.replacements]
        places = [(at + new.startswith("\n"), at + len(new.rstrip().encode())) for at, _, new in spans]
        places += [(moved(self.span(node)[0] + 1), moved(self.span(node)[1] - 1)) for node in change.also_at]
        lines = (range(text.count(b"\n", 0, start) + 1, text.count(b"\n", 0, end) + 2) for start, end in places)
        line = self.text.count(b"\n", 0, change.replacements[0][0]) + 1
        return Seeded(change.mutation, line, text, frozenset().union(*lines), change.is_latent)


def order_of_an_update(script: Script) -> Iterator[Change]:
    for clear, backward, step in script.updates():
        yield Change("uncalled-step", [script.replace(step, script.source(step.func))])
        yield Change("step-first", [script.remove(step), script.before(backward, script.source(step))], [backward])
        if clear:
            yield Change("never-cleared", [script.remove(clear)], [*script.backwards(clear, step), backward, step])
            yield Change("cleared-late", [script.remove(clear), script.before(step, script.source(clear))])
        for clip in script.calls("clip_grad_norm_", "clip_grad_value_"):
            if backward.lineno < clip.lineno < step.lineno:
                yield Change("clip-early", [script.remove(clip), script.before(backward, script.source(clip))])
                yield Change("clip-late", [script.remove(clip), script.after(step, script.source(clip))])


def wrong_optimizer(script: Script) -> Iterator[Change]:
    updates = list(script.updates())
    for clear, _, step in updates:
        beside = (receiver(x) for _, _, x in updates if script.scope(x) is script.scope(step))
        if other := next((name for name in beside if name != receiver(step)), None):
            yield Change("wrong-stepped", [script.replace(step, f"{other}.step()")])
            if clear:
                yield Change(
                    "wrong-cleared", [script.replace(clear, f"{other}.zero_grad()")], script.backwards(clear, step)
                )


def ownership(script: Script) -> Iterator[Change]:
    twins = {receiver(x.args[0]): receiver(x) for x in script.calls("load_state_dict") if loads_a_twin(x)}  # type: ignore[arg-type]
    held = [x for made in script.optimizers for x in script.calls("parameters", within=made)]
    for made in script.optimizers:
        given = script.calls("parameters", within=made)
        if not given:
            continue
        name = receiver(given[-1])
        others = [twins.get(name, ""), *(receiver(x) for x in held if x not in given)]
        bound = (x for x in ast.walk(script.scope(made)) if isinstance(x, ast.Name | ast.Attribute))
        known = {ast.unparse(x) for x in bound if isinstance(x.ctx, ast.Store) and x.lineno < made.lineno}
        if other := next((x for x in others if x in known and x != name), None):
            yield Change("wrong-network", [script.replace(given[-1], f"{other}.parameters()")], [made])
        if len(script.calls("Linear", "Conv1d", "Conv2d", "Embedding")) > 1:  # or the optimizer would be empty
            yield Change("in-no-optimizer", [script.replace(given[-1], f"list({name}.parameters())[:-2]")], [made])
        if isinstance(made.value, ast.Call) and made.value.args and isinstance(both := made.value.args[0], ast.BinOp):
            yield Change("network-left-out", [script.replace(both, script.source(both.left))], [made])
        if head := last_layer(script, name, made):
            new = f"{head} = torch.nn.Linear({head}.in_features, {head}.out_features).to({head}.weight.device)"
            yield Change("late-head", [script.after(made, new), *script.importing_torch()], [made])


def last_layer(script: Script, network: str, place: ast.stmt) -> str:
    """The last linear layer that the class of a network assigns, or that ends the last Sequential that it assigns."""
    made = (x for x in script.assignments if network in map(ast.unparse, ast.walk(x.targets[0])))
    names = [called(part) for x in made for part in ast.walk(x.value)]
    classes = (x for x in ast.walk(script.tree) if isinstance(x, ast.ClassDef) and x.name in names)
    cls = script.above(place, ast.ClassDef) if network == "self" else next(classes, None)
    found = ""
    for layer in sorted((x for x in ast.walk(cls) if isinstance(x, ast.Assign)), key=script.span) if cls else ():
        name = ast.unparse(layer.targets[0])
        if name.startswith("self.") and isinstance(layer.value, ast.Call):
            parts = layer.value.args if called(layer.value) == "Sequential" else []
            linear = [index for index, part in enumerate(parts) if script.calls("Linear", within=part)]
            if linear or (not parts and script.calls("Linear", within=layer)):
                found = network + name.removeprefix("self") + (f"[{linear[-1]}]" if linear else "")
    return found


def scores(script: Script) -> Iterator[Change]:
    def applying(kind: str, function: str) -> list[ast.Call]:
        names = [ast.unparse(x.targets[0]).rpartition(".")[2] for x in script.assignments if called(x.value) == kind]
        return [x for x in script.calls(function, *names) if x.args]

    def renamed(call: ast.Call, name: str) -> Replacement:
        return script.replace(call.func, script.source(call.func).removesuffix(called(call)) + name)

    for loss in applying("CrossEntropyLoss", "cross_entropy"):
        yield Change(
            "softmax-twice", [script.replace(loss.args[0], f"{script.source(loss.args[0])}.softmax(1)")], [loss]
        )
    for kind, function, wrong in (
        ("BCELoss", "binary_cross_entropy", ("sigmoid-twice", "BCEWithLogitsLoss", "binary_cross_entropy_with_logits")),
        ("CrossEntropyLoss", "cross_entropy", ("logits-into-nll", "NLLLoss", "nll_loss")),
    ):
        for call in script.calls(kind, function):
            uses = applying(kind, function) if called(call) == kind else []
            yield Change(wrong[0], [renamed(call, wrong[1] if called(call) == kind else wrong[2])], uses)
    for call in script.calls("log_softmax") if (uses := applying("NLLLoss", "nll_loss")) else ():
        yield Change("logits-into-nll", [script.replace(call, script.source(call.args[0]))], uses)
    for call in script.calls("Categorical"):
        given = call.args[0] if call.args else call.keywords[0]
        is_logits = isinstance(given, ast.keyword) and given.arg == "logits"
        value = script.source(given.value if isinstance(given, ast.keyword) else given)
        yield Change("probs-as-logits", [script.replace(given, f"logits={value}{'.softmax(-1)' * is_logits}")], [call])
    for axis in (x for x in ast.walk(script.tree) if isinstance(x, ast.keyword) and "dim" in (x.arg or "")):
        if "softmax" in f"{axis.arg}{called(script.parents[axis])}".lower() and ast.unparse(axis.value) in ("1", "-1"):
            yield Change("softmax-over-batch", [script.replace(axis.value, "0")])
    for call in script.calls("rsample"):
        yield Change("sample", [renamed(call, "sample")])


def storage(script: Script) -> Iterator[Change]:
    for call in script.calls("deepcopy"):
        yield Change("target-is-online", [script.replace(call, script.source(call.args[0]))])
    for call in filter(loads_a_twin, script.calls("load_state_dict")):
        online = receiver(call.args[0])  # type: ignore[arg-type]
        for made in script.assigning(receiver(call)):
            if any(x.lineno < made.lineno for x in script.assigning(online)) and call.lineno < made.lineno + 8:
                # The network is still made, so that the random numbers after it stay the same.
                aliasing = [script.replace(made.value, online), script.before(made, script.source(made.value))]
                yield Change("target-is-online", aliasing, is_latent=True)
    for call in script.calls("copy_"):
        loop = script.above(call, ast.For)
        if isinstance(loop, ast.For) and script.calls("parameters", within=loop.iter):
            new = f"{receiver(call).removesuffix('.data').removesuffix('.detach()')} = ({script.source(call.args[0])})"
            yield Change("idle-update", [script.replace(call, new)], is_latent=True)
    observed = (x.targets[0] for x in script.assignments if called(x.value) == "step")
    following = {ast.unparse(x.elts[0]) for x in observed if isinstance(x, ast.Tuple)}
    for made in script.assignments:
        if isinstance(made.targets[0], ast.Name) and ast.unparse(made.value) in following:
            new = f"{made.targets[0].id}[:] = {ast.unparse(made.value)}"
            yield Change("one-array", [script.replace(made, new)], script.calls("append", "put", "put_data"))


def state_over_time(script: Script) -> Iterator[Change]:
    has_modes = any(word in script.text.lower() for word in (b"dropout", b"batchnorm"))
    for call in script.calls("train") if script.calls("eval") and has_modes else ():
        if receiver(call) and not call.args and isinstance(script.parents[call], ast.Expr):
            yield Change("left-in-eval", [script.remove(call)], script.calls("eval"), is_latent=True)
    for _, backward, step in script.updates():
        owner, dot, _ = receiver(step).rpartition(".")
        for made in script.assigning(receiver(step))[:1]:
            if made in script.optimizers and (dot or script.scope(made) in (script.tree, script.scope(step))):
                schedule = f"{owner}{dot}rate_schedule = torch.optim.lr_scheduler.StepLR({receiver(step)}, 2, 0.1)"
                stepping = script.after(step, f"{owner}{dot}rate_schedule.step()")
                yield Change(
                    "hasty-schedule",
                    [stepping, script.after(made, schedule), *script.importing_torch()],
                    is_latent=True,
                )
        loss = ast.parse(receiver(backward), mode="eval").body
        if isinstance(loss, ast.Name):
            first = next(x for x in script.tree.body if isinstance(x, ast.Import) and "torch" in ast.unparse(x))
            keeping = script.after(step, f"loss_log.append({loss.id})")
            yield Change("kept-graph", [keeping, script.after(first, "loss_log = []")], is_latent=True)
    for total in (x for x in ast.walk(script.tree) if isinstance(x, ast.AugAssign)):
        if isinstance(total.value, ast.Call) and ast.unparse(total.value) == "loss.item()":
            yield Change("kept-graph", [script.replace(total.value, "loss")], is_latent=True)


_KINDS: tuple[Callable[[Script], Iterator[Change]], ...] = (
    order_of_an_update,
    wrong_optimizer,
    ownership,
    scores,
    storage,
    state_over_time,
)


def seeds(text: bytes) -> list[Seeded]:
    """Each kind of fault once, at its first place in the script."""
    script, found = Script(text), dict[str, Seeded]()
    for seeded in sorted((script.seeded(x) for kind in _KINDS for x in kind(script)), key=lambda x: x.line):
        found.setdefault(seeded.mutation, seeded)
    return list(found.values())
