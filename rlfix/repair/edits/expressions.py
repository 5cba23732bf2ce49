"""Rewrites expressions and simple statements. libcst is given only what changes, and the result is spliced in."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from rlfix.analysis.code.module import AnySite, is_a
from rlfix.repair.edits.indents import realigned
from rlfix.repair.rules import syntax
from rlfix.repair.rules.rule import Rewrite
from rlfix.repair.rules.syntax import CannotEdit, cst
from rlfix.sources.text.draft import Edit, splice

_CLOSING = re.compile(r"[ \t]*\)")
_ECHO = re.compile(r"\s*=[^=]")


def rewrite_edits(rewrites: Sequence[Rewrite]) -> list[Edit]:
    edits: list[Edit] = []
    by_site = {rewrite.site: rewrite for rewrite in rewrites}
    for site in sorted(by_site, key=lambda site: (str(site.module.path), site.end, -site.start, -_depth(site))):
        start, end = _span(site)
        inner = []
        while edits and edits[-1].path == site.module.path and edits[-1].start >= start:
            edit = edits.pop()
            inner.append(Edit(edit.path, edit.start - start, edit.end - start, edit.text))
        _check_position(site)
        text = splice(site.module.text[start:end], inner)
        edits.append(Edit(site.module.path, start, end, _transformed(by_site[site], text)))
    texts = {site.module.path: site.module.text for site in by_site}
    return [_aligned(edit, texts[edit.path]) for edit in edits]


def _aligned(edit: Edit, text: str) -> Edit:
    column = edit.start - (text.rfind("\n", 0, edit.start) + 1)
    return replace(edit, text=realigned(text[edit.start : edit.end], edit.text, column))


def _depth(site: AnySite) -> int:
    return sum(1 for _ in site.ancestors())


def _check_position(site: AnySite) -> None:
    """Before Python 3.12, positions within an f-string may be wrong; and `{x=}` prints its own text."""
    field = next((above for above in site.ancestors() if is_a(above, ast.FormattedValue)), None)
    if field is None:
        return
    echoes = _ECHO.match(site.module.text, site.at(field.node.value).end)
    if echoes or not _is_where_it_says(site):
        raise CannotEdit("it stands in an f-string that cannot be edited safely")


def _is_where_it_says(site: AnySite) -> bool:
    try:
        return ast.dump(ast.parse(f"({site.text})", mode="eval").body) == ast.dump(site.node)
    except SyntaxError:
        return False


def _span(site: AnySite) -> tuple[int, int]:
    """The node with the parentheses that only group it."""
    text, start, end = site.module.text, site.start, site.end
    parent = site.parent.node
    if not isinstance(site.node, ast.expr) or isinstance(parent, ast.ClassDef):
        return start, end
    floor = site.statement.start
    if isinstance(parent, ast.Call) and site.node is not parent.func:  # the call's own parentheses group nothing
        floor = text.index("(", _span(site.at(parent.func))[1]) + 1
    while True:
        before, closing = text[floor:start].rstrip(" \t"), _CLOSING.match(text, end)
        if not (before.endswith("(") and closing):
            return start, end
        start, end = floor + len(before) - 1, closing.end()


def _transformed(rewrite: Rewrite, text: str) -> str:
    site = rewrite.site
    is_statement = isinstance(site.node, ast.stmt)
    tree = _parsed(text, is_statement)
    printer = cst.Module([], default_newline=match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n")
    if printer.code_for_node(tree) != text:
        raise CannotEdit("libcst would not keep its layout")
    result = rewrite.transform(tree)
    if isinstance(result, cst.BaseExpression) and not is_statement:
        result = _fitted(result, site)
    return _kept_apart(printer.code_for_node(result), site)


def _kept_apart(new: str, site: AnySite) -> str:
    """A parenthesis may have been all that parted it from a keyword, as in `return(x)` or `f(x)if`."""
    start, end = _span(site)
    text = site.module.text
    before = " " if text[start - 1 : start].isalnum() and not new.startswith("(") else ""
    after = " " if text[end : end + 1].isalnum() and not new.endswith(")") else ""
    return f"{before}{new}{after}"


def _parsed(text: str, is_statement: bool) -> cst.CSTNode:
    try:
        if is_statement:
            return cst.ensure_type(cst.parse_statement(text), cst.SimpleStatementLine).body[0]
        # In brackets, an expression may break its lines anywhere.
        return cst.ensure_type(cst.parse_expression(f"[{text}]"), cst.List).elements[0].value
    except (cst.ParserSyntaxError, ValueError, RecursionError):
        raise CannotEdit("libcst cannot parse it") from None


def _fitted(node: cst.BaseExpression, site: AnySite) -> cst.BaseExpression:
    """With parentheses if, and only if, its place needs them."""
    plain = syntax.bare(node)
    if plain.lpar:
        return plain
    if _binds_tightly(plain, site) and not syntax.is_primary(plain) and not _outranks(plain, site):
        return syntax.parenthesized(node)
    return plain if _stands_alone(syntax.code(plain)) or _is_in_brackets(site) else syntax.parenthesized(node)


def _binds_tightly(node: cst.BaseExpression, site: AnySite) -> bool:
    """Whether what stands around `site` might take only a part of `node` for its operand."""
    match site.parent.node:
        case ast.BinOp() | ast.UnaryOp() | ast.Compare() | ast.Await() | ast.Starred() | ast.BoolOp():
            return True
        case ast.Call(func=head) | ast.Attribute(value=head) | ast.Subscript(value=head):
            return site.node is head
        case ast.IfExp() | ast.comprehension() | ast.FormattedValue():
            return isinstance(node, cst.IfExp | cst.Lambda)
    return False


def _outranks(node: cst.BaseExpression, site: AnySite) -> bool:
    """A product needs no parentheses within a sum, nor any arithmetic within a comparison."""
    parent = site.parent.node
    if not isinstance(node, cst.BinaryOperation):
        return False
    is_product = isinstance(node.operator, cst.Multiply | cst.Divide | cst.Power)
    in_sum = isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add | ast.Sub)
    return isinstance(parent, ast.Compare | ast.BoolOp) or (is_product and in_sum)


def _stands_alone(text: str) -> bool:
    if "\n" not in text:
        return True
    try:
        return len(ast.parse(f"_ = {text}").body) == 1
    except SyntaxError:
        return False


def _is_in_brackets(site: AnySite) -> bool:
    parent = site.parent.node
    is_argument = isinstance(parent, ast.Call) and site.node is not parent.func
    return is_argument or isinstance(parent, ast.keyword | ast.List | ast.Dict | ast.Set)
