"""Finds the rules, and those that a user selects."""

from __future__ import annotations

import difflib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

from rlfix.analysis.facts import Facts
from rlfix.repair.rules.rule import FAMILIES, Finding, Rule


class UnknownRule(ValueError):
    pass


@cache
def all_rules() -> tuple[Rule, ...]:
    rules = []
    for family in FAMILIES.values():
        package = importlib.import_module(f"rlfix.transforms.{family}")
        names = (found.name for found in pkgutil.iter_modules(package.__path__) if not found.name.startswith("_"))
        rules += [importlib.import_module(f"{package.__name__}.{name}").RULE for name in names]
    return tuple(sorted(rules, key=lambda rule: rule.code))


def from_the_error(rules: Iterable[Rule]) -> list[Rule]:
    """Those that can also read their fault off a pasted error, each with that in place of its own `find`."""
    readers: dict[str, Callable[[Facts], Iterable[Finding]]] = {}
    for family in FAMILIES.values():
        if importlib.util.find_spec(name := f"rlfix.transforms.{family}._from_the_error"):
            readers |= importlib.import_module(name).READERS
    return [replace(rule, find=readers[rule.code]) for rule in rules if rule.code in readers]


@cache
def rule_by_code(code: str) -> Rule:
    return next(rule for rule in all_rules() if rule.code == code)


def text_of(rule: Rule) -> str:
    return sys.modules[rule.find.__module__].__doc__ or ""


def _words(rule: Rule) -> set[str]:
    return {rule.code, rule.name, rule.family, "modernise" if rule.modernises else "faults", "all"}


def matches(rule: Rule, word: str) -> bool:
    """A code or its beginning, a name, a family, `faults` or `modernise`."""
    word = word.strip().lower().replace("modernize", "modernise")
    return word in _words(rule) or (word.startswith("rlf") and rule.code.lower().startswith(word))


def named(words: Iterable[str]) -> set[Rule]:
    found: set[Rule] = set()
    for word in (part for text in words for part in text.split(",") if part.strip()):
        rules = {rule for rule in all_rules() if matches(rule, word)}
        if not rules:
            close = difflib.get_close_matches(word, sorted(set().union(*map(_words, all_rules()))), n=1)
            raise UnknownRule(f"there is no rule {word!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        found |= rules
    return found


def select(chosen: Iterable[str] = (), ignored: Iterable[str] = ()) -> tuple[Rule, ...]:
    wanted, unwanted = named(chosen) or set(all_rules()), named(ignored)
    return tuple(rule for rule in all_rules() if rule in wanted and rule not in unwanted)
