"""The operands of the operation that raised, and where each got the property that does not fit."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from rlfix.analysis.autograd.graph import gradient_inputs, upstream
from rlfix.analysis.code.module import AnySite, is_a
from rlfix.analysis.code.scopes import variable
from rlfix.analysis.facts import Facts
from rlfix.analysis.model.calls import holders, operands_of
from rlfix.analysis.model.messages import reworded
from rlfix.analysis.model.operations import FLOATS, LOSSES
from rlfix.analysis.model.phrases import quoted, shape_text
from rlfix.analysis.model.trace import Backward, Failure
from rlfix.analysis.model.values import Node, nodes_in
from rlfix.analysis.queries import tensor_history
from rlfix.analysis.queries.applied import Applied, Span, failures
from rlfix.analysis.queries.plain_operands import PlainOperand, called, in_words, plain_operands, subject_of
from rlfix.analysis.queries.tensor_history import Axes, Property
from rlfix.analysis.queries.value_history import EACH, Place, earlier_places
from rlfix.sources.text.file import Position

_MAX_OPERANDS = 6
_MAX_LINES = 5  # of one operand's history. The last of them is where it begins, however many are left out.
# The first that matches the message counts. Most others are about shapes.
_PROPERTIES: dict[Property, str] = {
    "device": r"same device|on cpu|cuda:\d",
    "values": r"out of (bounds|range in self)|\bnan\b|constraint|within the support|between 0 and 1|than num_classes"
    r"|greater than 0|value of .* is ambiguous",
    "layout": r"contiguous|stride|memory location",
    "graph": r"requires?[ _]grad|leaf|second time|inplace operation",
    "type": r"dtype|(scalar|result) type|implemented for '|floating|boolean (mask|tensor)|ndarray"
    r"|must be (long|(a )?Tensor)",
}
_OF_A_SIZE = re.compile(r"shape|size|dim|len\(|numel")
_OF_AN_INDEX = re.compile(r"out of (bounds|range in self)|than num_classes")
_OF_THE_MACHINE = re.compile(r"\w*(Import|ModuleNotFound|OS|FileNotFound|Permission|Connection|Memory|Syntax)Error")


@dataclass(frozen=True)
class Described:
    """One operand in words and places. It holds no tree, so it can be pickled."""

    name: str
    kind: str  # tensor, array, layer, value, or a kind of sequence
    shape: str  # "" for whatever is not known
    dtype: str
    device: str
    values: str
    misfit: Property
    origin: Position | None  # where it got that property
    origin_code: str
    earlier: Described | None = None  # what it was made from there
    contents: str = ""  # of what is neither a tensor nor an array


@dataclass(frozen=True)
class _Stage:
    site: AnySite
    node: Node | None = None


def operands(facts: Facts) -> tuple[Described, ...]:
    """Nothing for an error of the machine or of its packages, which no value of the program explains."""
    failure = facts.failure
    operation = _failed(facts)
    if failure is None or operation is None or _OF_THE_MACHINE.match(failure.error):
        return ()
    error = reworded(failure.error)
    misfit: Property = next((name for name, pattern in _PROPERTIES.items() if re.search(pattern, error)), "shape")
    test = subject_of(operation.site, error)
    if getattr(test.parent.node, "test", None) is test.node and misfit == "shape" and not _OF_A_SIZE.search(test.text):
        misfit = "values"  # the program's own check, whose message may say anything
    found = (_of_a_tensor(facts, operation, node, name, misfit) for node, name in _named(facts, operation))
    known = [x for x in dict.fromkeys(found) if x.shape or x.dtype or x.device][:_MAX_OPERANDS]
    if not facts.from_run or operation.op == "backward":
        return tuple(known)
    others = list(plain_operands(facts, operation.path, error, are_all_wanted=not known or not failure.event))
    if not any(x.storage.op == "parameter" for x in operation.inputs) and operation.op not in LOSSES:
        others += filter(None, [called(facts, operation.path, error)])
    return (*known, *(_of_a_plain_value(facts, x, error) for x in others[:_MAX_OPERANDS]))


def _of_a_plain_value(facts: Facts, operand: PlainOperand, error: str) -> Described:
    misfit: Property = "shape" if operand.kind == "layer" else "values"
    if operand.made:
        stages: Iterator[_Stage] = chain([_Stage(operand.made)], _setting(facts, Place(operand.made), _numbers(error)))
    else:
        stages = _before(facts, operand.place, "shape")
    described = Described(quoted(operand.place.site), operand.kind, "", "", "", "", misfit, None, "")
    return _with_history(facts, replace(described, contents=operand.contents), stages)


def _numbers(text: str) -> set[object]:
    return set(map(int, re.findall(r"\b\d+\b", text)))


def _failed(facts: Facts) -> Applied | None:
    failure, suspects = facts.failure, facts.once(failures)
    if failure is None or failure.site is None:
        return None
    if isinstance(event := failure.event, Backward) and not suspects:
        reached = upstream(event.roots, gradient_inputs)
        unreached = [x for x in event.towards if x not in reached]
        return Applied("backward", (*event.roots, *event.gradients, *unreached), event.path)
    if facts.from_run:
        return _in_a_run(facts, failure, suspects[0]) if suspects else None
    if len(suspects) == 1:
        return suspects[0]
    # A pasted traceback names only the statement, so all the variables that it reads are shown.
    names = (x for x in failure.site.statement.walk() if isinstance(x.node, ast.Name | ast.Attribute))
    own = (x for x in names if x.statement is failure.site.statement)
    nodes = (node for site in own for value in facts.values(site)[-1:] for node in nodes_in(value, 0))
    return Applied("", tuple(nodes), failure.path)


def _in_a_run(facts: Facts, failure: Failure, operation: Applied) -> Applied:
    """No operation is recorded for `x.size[0]` or `np.mean(x)`, so the tensors within the expression stand in."""
    if failure.event or any(node.kind == "tensor" for node in operation.inputs):
        return operation
    site = subject_of(operation.site, failure.error)
    # The place of a failed assignment is its target, and that of an f-string may be its format.
    is_beside = isinstance(getattr(site.node, "ctx", None), ast.Store) or isinstance(site.node, ast.Constant)
    within = [x for x in (site.statement if is_beside else site).walk() if x.statement is site.statement]
    nodes = {x: value for x in within for value in facts.values(x)[-1:] if isinstance(value, Node)}
    outermost = [node for x, node in nodes.items() if nodes.keys().isdisjoint(x.ancestors())]
    return replace(operation, inputs=tuple(dict.fromkeys([*operation.inputs, *outermost])))


def _named(facts: Facts, operation: Applied) -> Iterator[tuple[Node, str]]:
    inputs = [node for node in operation.inputs if node.kind in ("tensor", "array")]
    if facts.from_run and not any(node.kind == "array" for node in inputs):  # no operation records an array
        given = (x for site in operands_of(operation.site) for x in facts.values(site)[-1:])
        inputs += [x for x in given if isinstance(x, Node) and x.kind == "array"]
    inputs = [x for x in inputs if x.kind == "tensor" or not facts.from_run or _holder(facts, operation, x)]
    if len(inputs) > _MAX_OPERANDS:  # of a long list, one of each sort
        inputs = list({(node.shape, node.dtype, node.device): node for node in inputs}.values())
    for node in inputs:
        if site := _holder(facts, operation, node):
            yield node, f"an item of {quoted(site)}" if _is_in_a_list(facts, site, node) else quoted(site)
        elif node.storage.op == "parameter":
            yield node, "a weight" if node.rank != 1 else "a bias or scale"
        elif facts.callee(node.site).startswith("torch.nn.") and not node.graph and node.site is not operation.site:
            yield node, "a buffer of the layer"
        else:
            yield node, f"the result of {node.op}" if node.op not in ("unseen", "Tensor") else "a tensor"


def _holder(facts: Facts, operation: Applied, node: Node) -> AnySite | None:
    nearby = (x for x in node.seen if x.statement is operation.site.statement)
    tested = subject_of(operation.site, operation.error).statement
    parts = chain(operands_of(operation.site), (x for x in tested.walk() if x.statement is tested))
    by_value = (x for x in parts if any(value is node for value in facts.values(x)))
    return next(iter(holders([operation.site], node)), None) or next(by_value, None) or next(nearby, None)


def _is_in_a_list(facts: Facts, site: AnySite, node: Node) -> bool:
    return not any(isinstance(value, Node) for value in facts.values(site))


def _of_a_tensor(facts: Facts, operation: Applied, node: Node, name: str, misfit: Property) -> Described:
    if misfit == "values" and _OF_AN_INDEX.search(operation.error):
        is_indexed = node is operation.inputs[0] and operation.op not in ("embedding", "one_hot")
        misfit = "shape" if is_indexed or node.dtype in FLOATS else misfit  # it is too short for the index
    values = _in_words(operation.spans.get(node)) if misfit == "values" else ""
    shape = "" if node.shape is None else shape_text(node.shape)
    described = Described(name, node.kind, shape, node.dtype or "", node.device or "", values, misfit, None, "")
    axes = tensor_history.misfit_axes(operation, node, operation.error)
    if facts.from_run and node.kind == "array":
        holder = _holder(facts, operation, node)
        stages = _before(facts, Place(holder, operation.path[:-1]), misfit) if holder else iter(())
        return _with_history(facts, described, stages)
    return _with_history(facts, described, _stages(facts, node, misfit, axes))


def _stages(facts: Facts, node: Node, misfit: Property, axes: Axes) -> Iterator[_Stage]:
    """Where it got the property, and then what that was made from, back to the data or to a setting."""
    if misfit == "values":
        node = tensor_history.first_spoiled(facts, node) or node
    first = tensor_history.origin(node, misfit) if misfit != "graph" or node.graph else tensor_history.cut_at(node)
    if first is None:
        yield from _frozen_at(facts, node)
        return
    yield from [_Stage(first.site, first)] if first.site else []
    yield from (_Stage(x, node) for x in node.seen if facts.from_run and _is_one_of_several_results(x))
    earlier: list[tuple[Node, Axes]] = [(first, axes)]
    if misfit == "shape":
        earlier += tensor_history.earlier_sizes(first, axes)
    elif misfit == "values":
        earlier += [(x, axes) for x in tensor_history.earlier_values(first)]
    yield from (_Stage(x.site, x) for x, _ in earlier if x.site)
    last, axes = earlier[-1]
    if facts.from_run and misfit in ("shape", "values", "type") and not any(x.inputs or x.site for x in last.inputs):
        sizes: set[object] = {size for axis, size in enumerate(last.shape or ()) if axis in (axes or ())}
        yield from _before_torch(facts, node, last, misfit, sizes if misfit == "shape" else set())


def _is_one_of_several_results(site: AnySite) -> bool:
    """Then it matters which branch has returned it."""
    return is_a(site.parent, ast.Return) and sum(is_a(x, ast.Return) for x in site.scope.walk()) > 1


def _before_torch(facts: Facts, node: Node, first: Node, misfit: Property, sizes: set[object]) -> Iterator[_Stage]:
    """The list, array or number from which the first tensor was made."""
    site = first.site
    if site and (site in first.seen or first.op == "parameter"):
        place, is_of_data = Place(site, first.stack), first.op in ("tensor", "as_tensor", "Tensor", "unseen")
        yield from _before(facts, place, misfit) if is_of_data else _setting(facts, place, sizes)
    elif held := min((*first.seen, *node.seen), key=lambda x: x.start, default=None):  # a DataLoader has made it
        yield from _before(facts, Place(held), misfit)
    elif is_a(site, ast.For):
        yield from _before(facts, Place(site.at(site.node.iter), first.stack, (EACH, 0)), misfit)


def _setting(facts: Facts, call: Place, sizes: set[object]) -> Iterator[_Stage]:
    """Where the argument comes from that gave one of these sizes to a layer or to a new tensor."""
    named = (x for x in operands_of(call.site) if not is_a(x, ast.Constant) and facts.number(x) in sizes)
    if argument := next(named, None):
        yield from _before(facts, Place(argument, call.stack), "shape")


def _before(facts: Facts, place: Place, misfit: Property) -> Iterator[_Stage]:
    for site in (x.site for x in earlier_places(facts, place)):
        node = next((x for x in facts.values(site)[-1:] if isinstance(x, Node)), None)
        if node and node.kind == "tensor" and (made := tensor_history.origin(node, misfit)).site:
            yield _Stage(made.site, made)
        elif not variable(site.node) or is_a(site.parent, ast.Return):
            yield _Stage(site, node)


def _frozen_at(facts: Facts, node: Node) -> Iterator[_Stage]:
    """No operation is recorded for the flag, so this goes by the text."""
    if any(x.op == "parameter" and not x.graph for x in upstream([node], lambda x: x.inputs)):
        statements = (x.statement for x in facts.around(ast.Name, r"requires_grad(_\(| ?= ?)False") if facts.values(x))
        yield from (_Stage(x) for x in statements if not hasattr(x.node, "body"))


def _with_history(facts: Facts, operand: Described, stages: Iterator[_Stage]) -> Described:
    lines: dict[tuple[object, ...], _Stage] = {}
    for stage in stages:  # a line is shown again only if it has another shape to show
        shape = stage.node.shape if stage.node and operand.misfit == "shape" else None
        if stage.node or not any(x[:2] == (stage.site.module, stage.site.line) for x in lines):
            lines.setdefault((stage.site.module, stage.site.line, shape), stage)
    shown = list(lines.values())
    del shown[_MAX_LINES - 1 : -1]
    earlier = None
    for stage in reversed(shown[1:]):
        node, place = stage.node, (stage.site.position, _code(stage.site))
        if node and node.shape is not None:
            facts_of_it = shape_text(node.shape), node.dtype or "", node.device or "", ""
            earlier = Described("", node.kind, *facts_of_it, operand.misfit, *place, earlier)
        else:
            earlier = Described("", "value", "", "", "", "", "values", *place, earlier, _contents(facts, stage.site))
    if not shown:
        return operand
    return replace(operand, origin=shown[0].site.position, origin_code=_code(shown[0].site), earlier=earlier)


def _contents(facts: Facts, site: AnySite) -> str:
    """The code of any other object says more than its class does."""
    return "" if facts.class_name(site) else in_words(facts, site)


def _code(site: AnySite) -> str:
    if is_a(site, ast.FunctionDef):
        return f"`def {site.node.name}`"
    if is_a(site, ast.For):
        return quoted(site.at(site.node.iter))
    is_set = is_a(site, ast.Constant) and isinstance(site.parent.node, ast.Assign | ast.Call | ast.keyword)
    return quoted(site.parent if is_set else site)


def _in_words(span: Span | None) -> str:
    if span is None:
        return ""
    return "with NaN" if span[0] != span[0] else f"from {span[0]:g} to {span[1]:g}"
