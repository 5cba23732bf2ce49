"""A statement that a fix moves is shown once, with where it goes."""

import json
import sys
from pathlib import Path

import pytest
from support.command_line import rlfix, write
from support.programs import notebook

FIXTURES = Path(__file__).parents[2] / "fixtures" / "backward"
CASE = FIXTURES / "critic-steps-before-actor-backward/before/train.py"
STALE = FIXTURES / "noise-drawn-with-the-only-forward-pass/before/train.py"


@pytest.mark.parametrize(("words", "stream"), [("apply .", "stdout"), ("apply . -i", "stderr")])
def test_a_moved_statement_is_shown_with_its_destination(words, stream):
    write("train.py", CASE.read_text())
    shown = getattr(rlfix(*words.split(), stdin="y\n"), stream)
    assert "  Move from line 15 to just before line 23, `actor_optimizer.zero_grad()`:\n  > actor_loss = " in shown
    assert shown.count("actor_loss = ") == 1


def test_a_move_in_a_notebook_names_its_cell():
    write("train.ipynb", notebook("x = 1", CASE.read_text()))
    assert "from line 15 of cell 2 to just before line 23 of cell 2" in rlfix("apply", ".").stdout


def test_a_choice_that_moves_a_statement_names_its_destination():
    write("train.py", STALE.read_text())
    shown = rlfix("check", ".").stdout
    assert "     Move from line 16 to just before line 19" in shown and "+ " not in shown
    (finding,) = json.loads(rlfix("check", ".", "--format", "json").stdout)["findings"]
    (move,) = finding["readings"][0]["moves"]
    assert (move["lines"], move["from"]["line"], move["copy"]) == ([STALE.read_text().splitlines()[15]], 16, False)
    assert f"just before line {move['before']['line']}, " in shown


def test_a_picked_move_of_plain_numbers_is_confirmed():
    write("train.py", (FIXTURES / "sum-and-its-count-never-reset/before/train.py").read_text())
    result = rlfix("apply", "train.py", "-i", "--python", sys.executable, stdin="1\n")
    assert (result.exit_code, "> total_error = 0.0" in result.stdout, "Confirmed" in result.stdout) == (0, True, True)
