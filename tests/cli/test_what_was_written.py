"""After an apply, whole or interrupted, the user is told which files have changed."""

import os

import pytest
from support.command_line import rlfix, write
from support.programs import FAULTY, REPAIRED


def interrupt_at(monkeypatch, name):
    """Ctrl-C comes once, just as this file is to be replaced."""
    replace = os.replace

    def interrupted(source, target, **options):
        if os.path.basename(target) == name:
            monkeypatch.setattr(os, "replace", replace)
            raise KeyboardInterrupt
        replace(source, target, **options)

    monkeypatch.setattr(os, "replace", interrupted)


@pytest.mark.parametrize(
    ("names", "words"),
    [("a", "in 1 file: src/a.py ("), ("edcba", "5 files: src/a.py, src/b.py, src/c.py and 2 more (")],
)
def test_the_summary_names_the_changed_files(names, words):
    write("sound.py", REPAIRED)
    for name in names:
        write(f"src/{name}.py", FAULTY)
    assert words in rlfix("apply", ".", "--dry-run").stderr.splitlines()[-1]
    assert words in rlfix("apply", ".").stdout.splitlines()[-1]


def test_ctrl_c_names_what_was_written_and_undo_takes_it_back(monkeypatch):
    files = [write(name, FAULTY) for name in ("a.py", "b.py", "c.py")]
    interrupt_at(monkeypatch, "c.py")
    result = rlfix("apply", ".")
    assert result.stderr == "Interrupted. Wrote 2 of 3 files: a.py, b.py. `rlfix undo` takes that back.\n"
    assert (result.exit_code, [file.read_text() for file in files]) == (130, [REPAIRED, REPAIRED, FAULTY])
    assert (rlfix("undo").exit_code, [file.read_text() for file in files]) == (0, [FAULTY] * 3)


def test_ctrl_c_before_the_first_file_offers_no_undo(monkeypatch):
    train = write("train.py", FAULTY)
    interrupt_at(monkeypatch, "train.py")
    assert (rlfix("apply", ".").stderr, train.read_text()) == ("Interrupted. No file was changed.\n", FAULTY)


def test_an_interrupted_undo_can_be_finished(monkeypatch):
    files = [write(name, FAULTY) for name in ("a.py", "b.py")]
    rlfix("apply", ".")
    interrupt_at(monkeypatch, "b.py")
    assert "Run `rlfix undo` again" in rlfix("undo").stderr
    assert (rlfix("undo").exit_code, [file.read_text() for file in files]) == (0, [FAULTY] * 2)
