"""The program defines a subclass of `Variable` with its own `__init__`.

Why it is wrong: calling such a class now returns a plain tensor, and `__init__` is never called. Whatever it did,
usually a move to the GPU, is silently skipped.

The fix: the class becomes a function of the same name.

When it will not edit: rlfix gives advice if the class has other members, if its `__init__` uses `self` or does not end
by calling `super().__init__`, or if any of the checked files does something with the class other than call it.

Example:
    - class Variable(torch.autograd.Variable):
    -     def __init__(self, data, *args, **kwargs):
    -         if torch.cuda.is_available():
    -             data = data.cuda()
    -         super().__init__(data, *args, **kwargs)
    + def Variable(data, requires_grad=False, volatile=False):
    +     if torch.cuda.is_available():
    +         data = data.cuda()
    +     return data.detach().requires_grad_(requires_grad)

      net(Variable(states).cpu()).mean().backward()
      optimizer.step()
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from rlfix.kit.code import AnySite, Site, aliases_of, call_of, is_a, method_call
from rlfix.kit.facts import VARIABLE, Facts
from rlfix.kit.rule import Delete, Finding, Insert, Kind, Rule, advice, reindented

from ._calls import Call, spellings

_FLAGS = ("requires_grad", "volatile")
_ERRORS = ("Expected all tensors to be on the same device", "should be the same")


def find(facts: Facts) -> Iterator[Finding]:
    for base in spellings(facts, ("Variable",)):
        cls = base.parent
        if not is_a(cls, ast.ClassDef) or base.node not in cls.node.bases or facts.name(base) != VARIABLE:
            continue
        methods = {x.name: cls.at(x) for x in cls.node.body if isinstance(x, ast.FunctionDef)}
        if "__init__" not in methods or "__new__" in methods:
            continue
        message = f"{cls.node.name}(...) gives a plain tensor today, and its __init__ is never called."
        function = _as_function(cls, base, methods["__init__"]) if _is_only_called(facts, cls) else None
        if function:
            yield Finding(cls, message, Kind.SAFE, [Insert(cls, function), Delete(cls)], may_change=["loss values"])
        else:
            yield advice(cls, message, "Make it a function that returns a tensor, and test for torch.Tensor instead.")


def _is_only_called(facts: Facts, cls: Site[ast.ClassDef]) -> bool:
    name, home = cls.node.name, cls.module
    for module in facts.modules:
        if module is not home and (name not in module.text or home.path not in facts.project.closure([module.path])):
            continue
        names = {name, *aliases_of(module, name)}
        uses: list[AnySite] = [x for x in module.every(ast.Name) if x.node.id in names]
        uses += [x for x in module.every(ast.Attribute) if x.node.attr == name]
        if any(not call_of(x) and not cls.contains(x) and facts.name(x) != VARIABLE for x in uses):
            return False
    return True


def _as_function(cls: Site[ast.ClassDef], base: AnySite, init: Site[ast.FunctionDef]) -> str | None:
    """The text of the function, if the class is only an `__init__` that ends by calling its base's."""
    call = _last_call(init)
    if call is None or not _calls_super(call) or not _is_only_init(cls, init) or not _can_be_moved(init):
        return None
    earlier = [x.node for statement in init.node.body[:-1] for x in init.at(statement).walk()]
    names = {x.id for x in earlier if isinstance(x, ast.Name)}
    if init.node.args.args[0].arg in names or any(isinstance(x, ast.Return) for x in earlier):
        return None
    if base.text == cls.node.name:  # the function would hide its base, and call itself
        return None
    parameters, arguments = _parameters(init.node.args, call, names)
    docstring = [f"    {cls.at(cls.node.body[0]).text}"] if ast.get_docstring(cls.node) else []
    body = _body(init, call, f"return {base.text}({arguments})")
    return "\n".join([f"def {cls.node.name}({parameters}):", *docstring, body])


def _last_call(init: Site[ast.FunctionDef]) -> Call | None:
    last = init.node.body[-1]
    return init.at(last.value) if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else None


def _is_only_init(cls: Site[ast.ClassDef], init: Site[ast.FunctionDef]) -> bool:
    members = cls.node.body[1:] if ast.get_docstring(cls.node) else cls.node.body
    return len(members) == len(cls.node.bases) == 1 and not (cls.node.decorator_list or init.node.decorator_list)


def _can_be_moved(init: Site[ast.FunctionDef]) -> bool:
    signature = init.node.args
    is_one_line = init.node.body[0].lineno == init.line
    return bool(signature.args) and not (signature.posonlyargs or is_one_line)


def _body(init: Site[ast.FunctionDef], call: Call, statement: str) -> str:
    """Its lines, comments and all, with `statement` in the place of `call`."""
    module = init.module
    signature_end = max(init.line, *(getattr(x, "end_lineno", 0) for x in ast.walk(init.node.args)))
    before = module.text[module.line_starts[signature_end] : call.start]
    after = module.text[call.end : module.line_starts[call.end_line]]
    lines = f"{before}{statement}{after}".replace("\r", "")
    indent = module.line(init.node.body[0].lineno)[: init.node.body[0].col_offset]
    return reindented(lines, indent, "    ").rstrip()


def _calls_super(call: Call) -> bool:
    parent = method_call(call, "__init__")
    return is_a(parent, ast.Call) and getattr(parent.node.func, "id", "") == "super"


def _parameters(signature: ast.arguments, call: Call, used: set[str]) -> tuple[str, str]:
    """The function's parameters, and what it passes on. Stars that stand for Variable's flags are spelled out."""
    passed = [ast.unparse(x) for x in (*call.node.args, *call.node.keywords)]
    rest, options = signature.vararg, signature.kwarg
    if rest and options and len(signature.args) == 2 and not signature.kwonlyargs and not signature.defaults:
        data = signature.args[1].arg
        if passed[1:] == [f"*{rest.arg}", f"**{options.arg}"] and used.isdisjoint([rest.arg, options.arg, *_FLAGS]):
            flags = [f"{name}=False" for name in _FLAGS]
            return ", ".join([data, *flags]), ", ".join([passed[0], *(f"{name}={name}" for name in _FLAGS)])
    return ast.unparse(signature).partition(", ")[2], ", ".join(passed)


RULE = Rule("RLF426", "variable-subclass", find, errors=_ERRORS, source_only=True)
