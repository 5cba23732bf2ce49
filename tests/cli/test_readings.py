"""Advice shows each reading with its patch, and --interactive makes and confirms the one that is picked."""

import json
import sys

from support.command_line import rlfix, write
from support.programs import HEAD

from rlfix import api

AMBIGUOUS = (
    HEAD.replace("loss = net(torch.randn(6, 4)).pow(2)", "scores = net(torch.randn(1, 6, 2, 4))[..., 0]")
    + "    (torch.nn.functional.softmax(scores) * scores).pow(2).mean().backward()\n    optimizer.step()\n"
)


def test_check_shows_the_patch_of_each_reading():
    write("train.py", AMBIGUOUS)
    text = rlfix("check", "train.py").stdout
    assert "1. Normalise axis 2." in text and "+ (torch.nn.functional.softmax(scores, dim=-1)" in text
    assert "2. Normalise axis 1." in text and "+ (torch.nn.functional.softmax(scores, dim=1)" in text
    (finding,) = json.loads(rlfix("check", "train.py", "--format", "json").stdout)["findings"]
    assert [reading["meaning"] for reading in finding["readings"]] == finding["choices"]
    assert [reading.added for reading in api.check("train.py").findings[0].readings] == [
        tuple(reading["added"]) for reading in finding["readings"]
    ]


def test_no_reading_is_made_unasked():
    train = write("train.py", AMBIGUOUS)
    for flags, answers in (("--unsafe", ""), ("-i", ""), ("-i", "n\n"), ("-i", "y\n7\n?\nq\n")):
        assert rlfix("apply", "train.py", "--no-run", flags, stdin=answers).exit_code == 1
        assert train.read_text() == AMBIGUOUS


def test_a_picked_reading_is_run_and_confirmed():
    train = write("train.py", AMBIGUOUS)
    result = rlfix("apply", "train.py", "-i", "--to-end", "--python", sys.executable, stdin="2\n")
    assert (result.exit_code, train.read_text()) == (0, AMBIGUOUS.replace("(scores)", "(scores, dim=1)"))
    assert "You chose: Normalise axis 1." in result.stdout and "Confirmed" in result.stdout
    assert result.stderr.startswith("Running train.py to its end")


def test_a_refuted_reading_is_not_written_and_the_others_are_offered():
    # The program asserts that each row sums to one, which rules the second reading out.
    check = "    assert torch.allclose(chances.sum(2), torch.ones(1, 6)) or not chances.std()\n"
    program = AMBIGUOUS.replace("    (torch.nn.functional.softmax(scores) *", "    (chances *").replace(
        "[..., 0]\n", f"[..., 0]\n    chances = torch.nn.functional.softmax(scores)\n{check}"
    )
    train = write("train.py", program)
    result = rlfix("apply", "train.py", "-i", "--python", sys.executable, stdin="2\nn\n")
    assert (result.exit_code, train.read_text(), result.stderr.count("Which did you mean")) == (1, program, 2)
    assert "of train.py raises AssertionError" in result.stdout and "Take it back" not in result.stdout
