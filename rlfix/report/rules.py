"""The rules' own texts, for a terminal and as the Markdown reference."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from rlfix.repair.rules.examples import PRELUDE, explanation
from rlfix.repair.rules.rule import Rule
from rlfix.report.look import Look

PAGE_WIDTH = 120


def listing(rules: Sequence[Rule], look: Look) -> Iterator[str]:
    for family, members in groupby(rules, key=lambda rule: rule.family):
        yield look.line((family, "strong"))
        for rule in members:
            summary = explanation(rule).summary
            yield from look.prose((f"{rule.code} {rule.name}", "name"), f": {summary}", lead="  ", hang=9)
        yield ""


def in_full(rule: Rule, look: Look) -> Iterator[str]:
    text = explanation(rule)
    yield from look.prose((f"{rule.code} {rule.name}", "strong"), (f"  {_traits(rule)}", "faint"), hang=2)
    for paragraph in (text.summary, *text.details):
        yield ""
        yield from look.prose(paragraph)
    if text.diff:
        yield from ("", look.line(("Example", "strong")))
        yield from look.diff(text.diff.splitlines(), margin="  ", gap=" ")
    if rule.errors:
        yield from ("", look.line(("Its errors contain", "strong")))
        for words in rule.errors:
            yield from look.prose(words, lead="  * ")


def reference(rules: Sequence[Rule]) -> str:
    """docs/rules.md."""
    blocks = [
        "# Rules",
        "<!-- Made from the rules' docstrings by `rlfix explain --markdown > docs/rules.md`. Edit those. -->",
        "`rlfix explain RULE` prints the same text. `--select` and `--ignore` take a code or its beginning, a name, a\n"
        "family, `faults` or `modernise`.",
        "\n".join(["| code | name | finds |", "|---|---|---|", *map(_row, rules)]),
        "The examples take this for granted:",
        f"```python\n{PRELUDE}```",
    ]
    for family, members in groupby(rules, key=lambda rule: rule.family):
        blocks += [f"## {family.title()}", *(block for rule in members for block in _section(rule))]
    return "\n\n".join(blocks) + "\n"


def _traits(rule: Rule) -> str:
    torch = f"; its fix needs torch {'.'.join(map(str, rule.oldest_torch))}" if rule.oldest_torch >= (1, 0) else ""
    return f"Selected by `{rule.family}` and `{'modernise' if rule.modernises else 'faults'}`{torch}."


def _row(rule: Rule) -> str:
    summary = explanation(rule).summary.replace("|", "\\|")
    return f"| [{rule.code}](#{rule.code.lower()}-{rule.name}) | {rule.name} | {summary} |"


def _section(rule: Rule) -> Iterator[str]:
    text = explanation(rule)
    yield f"### {rule.code} {rule.name}"
    yield from map(_filled, (text.summary, *text.details))
    if text.diff:
        yield f"```diff\n{text.diff}```"
    errors = ", ".join(f"`` {words} ``" if "`" in words else f"`{words}`" for words in rule.errors)
    yield _filled(_traits(rule) + (f" Its errors contain one of: {errors}." if errors else ""))


def _filled(paragraph: str) -> str:
    return textwrap.fill(paragraph, PAGE_WIDTH, break_long_words=False, break_on_hyphens=False)
