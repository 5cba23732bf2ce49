"""`--interactive`: asks about each fix before it is tried, as `git add -p` does, and which reading is meant."""

from __future__ import annotations

import sys

from rlfix.cli.progress import StatusLine
from rlfix.cli.streams import err
from rlfix.repair.rules.result import Proposal
from rlfix.repair.rules.rule import Kind
from rlfix.report import findings, rules

KEYS = {
    "y": "make this fix",
    "n": "do not make it",
    "a": "make it, and all later fixes of this rule",
    "d": "make neither it nor any later fix of this rule",
    "e": "explain this rule",
    "q": "quit: keep the fixes accepted so far, and make no more",
    "?": "print this help",
}
READING_KEYS = {"n": "make none of these fixes", **{key: KEYS[key] for key in "eq?"}}


class Reviewer:
    """A later pass may offer a fix again, so every answer is remembered."""

    def __init__(self, status: StatusLine) -> None:
        self._status = status
        self._by_fix: dict[object, bool] = {}
        self._by_rule: dict[str, bool] = {}
        self._by_advice: dict[object, str] = {}  # the meaning that was picked; "" for none
        self._has_quit = False

    def accepts(self, fix: Proposal) -> Proposal | None:
        if fix.readings and fix.kind is Kind.ADVICE:
            return self._pick(fix)
        if fix.key not in self._by_fix:
            self._by_fix[fix.key] = self._decide(fix)
        return fix if self._by_fix[fix.key] else None

    def _pick(self, advice: Proposal) -> Proposal | None:
        """It asks again if a run has refuted the reading that was picked."""
        readings = {reading.meaning: reading for reading in advice.readings}
        if self._by_advice.get(advice.key) not in ("", *readings) and not self._has_quit:
            numbered = {str(number): meaning for number, meaning in enumerate(readings, 1)}
            answer = self._ask(advice, "Which did you mean", {**numbered, **READING_KEYS})
            self._by_advice[advice.key], self._has_quit = numbered.get(answer, ""), answer == "q"
        return readings.get(self._by_advice.get(advice.key, ""))

    def _decide(self, fix: Proposal) -> bool:
        if fix.code in self._by_rule or self._has_quit:
            return self._by_rule.get(fix.code, False)
        answer = self._ask(fix, "Make this fix", KEYS)
        if answer in "ad":
            self._by_rule[fix.code] = answer == "a"
        self._has_quit = answer == "q"
        return answer in "ya"

    def _ask(self, fix: Proposal, question: str, keys: dict[str, str]) -> str:
        look = err.look
        self._status.clear()
        err.say([*findings.in_full(fix, look), *look.prose((findings.evidence(fix), "faint"), lead="  ")])
        while True:
            err.write(look.line((f"{question} [{','.join(keys)}]? ", "doubt")))
            answer = _read_answer()
            if answer in keys.keys() - {"e", "?"}:
                err.say([""])
                return answer
            if answer == "e":
                err.say(["", *rules.in_full(fix.rule, look), ""])
            else:
                err.say(line for key, meaning in keys.items() for line in look.prose(meaning, lead=f"{key} - "))


def _read_answer() -> str:
    """The end of the input is a quit, so that nothing is made unasked."""
    line = sys.stdin.buffer.readline() if sys.stdin else b""
    if not (line and sys.stdin.isatty()):
        err.say([""])  # no Enter was echoed
    return line.strip()[:1].decode("latin-1").lower() if line else "q"
