"""`rlfix explain`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

from rlfix.cli.pasting import pasted_text
from rlfix.cli.streams import Refusal, out
from rlfix.repair.rules import registry
from rlfix.repair.rules.rule import Rule
from rlfix.report import rules


def explain(words: Sequence[str]) -> None:
    text = " ".join(words)
    if not text.strip():
        _list(registry.all_rules(), "`rlfix explain RULE` shows one in full; an error message gives its causes.")
    elif text == "-":
        _causes(pasted_text(sys.stdin.buffer))
    else:
        try:
            _named([rule for rule in registry.all_rules() if rule in registry.named(words)])
        except registry.UnknownRule as error:
            if len(text.split()) == 1 and not _explaining(text):
                raise Refusal(str(error)) from None
            _causes(text)


def _named(named: Sequence[Rule]) -> None:
    if len(named) == 1:
        out.say(rules.in_full(named[0], out.look))
    else:
        _list(named, "`rlfix explain RULE` shows one in full.")


def _list(listed: Sequence[Rule], hint: str) -> None:
    out.say([*rules.listing(listed, out.look), *out.look.prose(hint)])


def _explaining(error: str) -> list[Rule]:
    # A copy from a terminal may be coloured, and broken into lines anywhere between words.
    error = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", error).split())
    is_phrase = " " in error  # a few words that someone remembers of the message

    def is_part_of(rule: Rule) -> bool:
        return is_phrase and any(error in words for words in rule.errors)

    return [rule for rule in registry.all_rules() if rule.explains(error) or is_part_of(rule)]


def _causes(error: str) -> None:
    causes = _explaining(error)
    if not causes:
        out.say(out.look.prose("No rule knows this error. `rlfix explain` lists the rules."))
        sys.exit(1)
    out.say(["Possible causes:", ""])
    _list(causes, "`rlfix apply SCRIPT` finds out which it is; with `--traceback FILE` it needs no run.")
