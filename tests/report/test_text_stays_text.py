"""File names, source lines and a program's output act on no terminal, log or viewer."""

import json
import os
import re
from dataclasses import replace

import pytest
from support.command_line import rlfix, write
from support.programs import FAULTY

from rlfix.analysis.code.project import Project
from rlfix.repair.rules.result import Blocker, Call, Outcome, Raised, Result, RunReport, RunSummary
from rlfix.report import github, sarif, text
from rlfix.report.document import document
from rlfix.report.findings import blocker_lines
from rlfix.report.look import Look
from rlfix.report.regions import Regions
from rlfix.report.safe import as_json
from rlfix.sources.text.file import Position

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows allows no such names")
IN_A_LINE = "\x1b]0;x\x07\x1b[2J\x9b\u202e ::stop-commands::x ##[error] %0A [red] [a](b) {0} $(id)"
HOSTILE = f"::error::\n::warning::\r{IN_A_LINE}"
SOURCE = FAULTY.replace("loss.backward()", f"loss.backward()  # {IN_A_LINE}") + '"""\n::error::context\n"""\n'
OWN_COLOURS = re.compile(r"\x1b\[\d+m")


def assert_inert(output, own_commands=0):
    output = OWN_COLOURS.sub("", output)
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|##\\[", output)
    assert len(re.findall(r"(?m)^\s*::", output)) == own_commands


@pytest.fixture
def hostile_files(project):
    write(f"{HOSTILE}.py", SOURCE), write(f"{HOSTILE} broken.py", "(")


@pytest.mark.parametrize("words", ["check .", "apply .", "apply . -i", "apply . --dry-run", "apply -", "undo"])
@pytest.mark.parametrize("columns", ["20", "200"])
def test_on_a_terminal(hostile_files, terminal, words, columns):
    if words == "undo":
        rlfix("apply", ".")
    result = rlfix(*words.split(), stdin="y\n" if "-i" in words else SOURCE, env={"COLUMNS": columns, "NO_COLOR": "1"})
    assert "\x1b" not in result.output
    assert_inert(result.output)
    assert r"\x1b[2J" in result.stdout and "[red]" in result.stdout


@pytest.mark.parametrize("form", ["text", "json", "sarif", "github"])
@pytest.mark.parametrize("command", ["check", "apply"])
def test_in_a_log(hostile_files, command, form):
    result = rlfix(command, ".", "--format", form, env={"FORCE_COLOR": "1"})
    assert_inert(result.output, own_commands=(1 + (command == "check")) * (form == "github"))
    assert result.exit_code == 2


def test_json_and_a_piped_patch_keep_the_text(hostile_files):
    report = json.loads(rlfix("check", ".", "--format", "json").stdout)
    assert report["findings"][0]["path"] == f"{HOSTILE}.py"
    assert IN_A_LINE.encode() in rlfix("apply", ".", "--dry-run").stdout_bytes


def test_a_name_that_is_not_utf_8():
    try:
        write(os.fsdecode(b"\xff.py"), FAULTY)
    except OSError:
        pytest.skip("this file system takes no such name")
    assert rlfix("check", ".").stdout.startswith(r"\udcff.py:9:5")
    assert '"uri": "%FF.py"' in rlfix("check", ".", "--format", "sarif").stdout


@pytest.mark.parametrize("words", [[f"--{HOSTILE}"], [".", "--select", HOSTILE], [".", "--traceback", HOSTILE]])
def test_in_a_usage_error(words):
    result = rlfix("check", *words)
    assert result.exit_code == 2
    assert_inert(result.output)


def test_a_script_is_announced_as_one_shell_word():
    write("a; $(id).py", FAULTY)
    assert rlfix("verify", "a; $(id).py", "--python", "nowhere/python").stderr.startswith("Running 'a; $(id).py' for")


def test_a_programs_output(project):
    summary = RunSummary(0, HOSTILE, traceback=HOSTILE)
    raised = Raised(HOSTILE, (Call(Position(project / "x.py", 1, 1), HOSTILE),), (HOSTILE,))
    run = RunReport(Outcome.FAILED, HOSTILE, (HOSTILE,), "cuda", HOSTILE, None, summary, None, remarks=(HOSTILE,))
    run = replace(run, rejected=summary, raised=raised, output=HOSTILE)
    result = Result(run=run, unexplained=HOSTILE, blockers=[Blocker(Position(project / "x.py", 1, 1), HOSTILE)])
    regions = Regions(result, Project(project))
    for look in (Look(), Look(colour=True, width=20)):
        assert_inert("\n".join([*text.lines(result, "verify", [], look), *blocker_lines(result.blockers[0], look)]))
    assert_inert(as_json(document(result, [])))
    assert_inert(commands := "\n".join(github.commands(result, regions)), own_commands=3)
    assert " %250A " in commands
    assert_inert(log := as_json(sarif.sarif(result, regions)))
    assert "[a] (b) {{0}}" in log
