"""The diff on a terminal, and --interactive."""

import click
import pytest
from support.command_line import rlfix, write
from support.programs import FAULTY, LEGACY, MODERN, REPAIRED, UNPROVEN, UNPROVEN_TRACEBACK, notebook

PROMPT = "Make this fix"


def test_each_hunk_has_its_own_reason_and_marks_its_words(terminal):
    write("train.py", FAULTY + "\n" * 9 + "print(net.weight.data)\n")
    shown = rlfix("apply", ".", "--dry-run").stdout
    assert click.style(".mean()", fg="green", reverse=True) in shown
    title, fault, tidying = click.unstyle(shown).split("\n@@ ")
    assert title == "train.py"
    assert "RLF201" in fault and "RLF402" not in fault and "the source." in " ".join(fault.split())
    assert "RLF402" in tidying and "RLF201" not in tidying


@pytest.mark.parametrize(("flags", "evidence"), [("--unsafe", "not enough"), ("--traceback -", "the pasted traceback")])
def test_the_evidence_is_named(terminal, flags, evidence):
    write("train.py", UNPROVEN)
    shown = rlfix("apply", ".", "--dry-run", *flags.split(), stdin=UNPROVEN_TRACEBACK).stdout
    assert f"Evidence: {evidence}" in " ".join(click.unstyle(shown).split())


def test_a_notebook_is_shown_as_code(terminal):
    write("train.ipynb", notebook("%time 1", FAULTY))
    lines = click.unstyle(rlfix("apply", ".", "--dry-run").stdout).splitlines()
    assert lines[0] == "train.ipynb (cell 2)"
    assert lines[2].startswith("# RLF201")
    assert "+    loss.mean().backward()" in lines


@pytest.mark.parametrize(("env", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour(terminal, env, is_coloured):
    write("train.py", FAULTY)
    assert ("\x1b[" in rlfix("check", ".", env=env).stdout) == is_coloured


@pytest.mark.parametrize("words", ["check .", "apply .", "explain"])
def test_prose_fits_a_narrow_terminal(terminal, words):
    write("train.py", FAULTY), write("old.py", LEGACY), write("other.py", UNPROVEN)
    lines = click.unstyle(rlfix(*words.split(), env={"COLUMNS": "36"}).stdout).splitlines()
    assert max(len(line) for line in lines if "torch." not in line) <= 36


@pytest.mark.parametrize(
    ("answers", "kept", "asked"),
    [
        ("y\nn\ny\n", "b", 3),
        ("n\na\n", "a", 2),
        ("y\nd\n", "bc", 2),
        ("Y\nq\n", "bc", 2),
        ("y\n", "bc", 2),
        ("\n?\ne\ny\ny\nn\n", "c", 6),
    ],
)
def test_only_what_is_accepted_is_written(answers, kept, asked):
    old = write("old.py", LEGACY)
    result = rlfix("apply", ".", "--interactive", stdin=answers)
    assert "".join(line[0] for line in old.read_text().splitlines() if "Variable(" in line) == kept
    assert "import Variable" in old.read_text()
    assert (result.exit_code, result.stderr.count(PROMPT)) == (1, asked)


def test_all_of_a_rule_leaves_other_rules_to_ask():
    old, train = write("old.py", LEGACY), write("train.py", FAULTY)
    result = rlfix("apply", ".", "-i", stdin="a\ne\ny\n")
    assert (result.exit_code, old.read_text(), train.read_text()) == (0, MODERN, REPAIRED)
    assert result.stderr.count(PROMPT) == 3
    assert "Example" in result.stderr


def test_an_interactive_dry_run_pipes_only_the_accepted_patch():
    write("old.py", LEGACY)
    patch = rlfix("apply", ".", "-i", "--dry-run", stdin="n\ny\nn\n").stdout
    assert [line for line in patch.splitlines() if line.startswith("+")] == ["+++ b/old.py", "+b = torch.zeros(2)"]
    assert PROMPT not in patch
