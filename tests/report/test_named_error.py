"""The verdict names the error and the line that the traceback above it ends with."""

import json
import re

import pytest
from support.runs import engine_for, with_rule

from rlfix.repair.rules.result import first_sentence
from rlfix.report import text
from rlfix.report.document import document
from rlfix.report.look import Look

PASSED_OVER = """
    for step in range(9):
        loss = net(torch.randn(6, 4)).pow(2)
        update(loss)
        print(loss.item())
"""
SWALLOWED = """
    try:
        net(torch.randn(6, 4).cuda())
    except RuntimeError:
        assert False
"""
IN_A_POOL = """
    import multiprocessing
    def work(rank):
        return {}[rank]
    with multiprocessing.Pool(1) as pool:
        pool.map(work, [1])
"""
IN_A_LOADER = """
    class Rows(list):
        def __getitem__(self, index):
            return {}[index]
    list(torch.utils.data.DataLoader(Rows([1]), num_workers=1))
"""
AFTER_A_NAN = """
    update(error() * float("nan"))
    raise KeyError(7)
"""
TWICE = """
    loss = error()
    for step in range(9):
        update(loss)
"""


def printed(result, job="verify"):
    return "\n".join(text.lines(result, job, [], Look()))


def ends_of(report):
    """The last line and error of the traceback, and those of the verdict."""
    *_, traced = re.findall(r'File "train.py", line (\d+)\n.*\n  \| (\w+Error)', report)
    return traced, re.findall(r"line (\d+) of train.py raises (\w+Error)", report.splitlines()[-1])[-1]


@pytest.mark.parametrize(
    ("body", "line", "error"),
    [
        (PASSED_OVER, "8", "RuntimeError"),
        (SWALLOWED, "13", "RuntimeError"),
        (IN_A_POOL, "14", "KeyError"),
        (IN_A_LOADER, "14", "KeyError"),
        (AFTER_A_NAN, "13", "KeyError"),
    ],
    ids=["passed over", "swallowed", "in a pool", "in a loader", "after a NaN"],
)
def test_one_error_is_shown_and_named(body, line, error, project, warm_torch):
    result = engine_for(body, project, warm_torch).verify()
    report = printed(result)
    assert ends_of(report) == ((line, error), (line, error)), report
    assert report.count("Traceback") == 1 and f"{error} at train.py:{line}:" in report
    assert "AssertionError" not in result.run.before.traceback


def test_a_rejected_fix_is_shown_with_its_own_error_at_the_users_line(project, warm_torch, monkeypatch):
    with_rule(monkeypatch, "net(x)", "(\n\nnet(x).nothing())")
    result = engine_for("x = torch.randn(6, 4)\nloss = net(x)\nupdate(loss)\n", project, warm_torch).repair()
    report = printed(result, "apply")
    assert ends_of(report) == (("13", "AttributeError"),) * 2, report
    assert "scalar outputs" not in report and "tried   AttributeError at train.py:13:" in report
    run = json.loads(json.dumps(document(result, [])))["run"]
    assert ("scalar outputs" in run["before"]["error"], "nothing" in run["rejected"]["error"]) == (True, True)


def test_torchs_advice_is_printed_once(project, warm_torch):
    report = printed(engine_for(TWICE, project, warm_torch).verify())
    assert report.count("Specify retain_graph=True") == 1 and report.endswith("have already been freed).")


def test_the_output_is_the_programs_own(project, warm_torch):
    body = "print('no data')\nfloat(error())\ntorch.tensor(error())\nprint('giving up')\nraise SystemExit(3)\n"
    report = printed(engine_for(body, project, warm_torch).verify())
    assert "The program's last output:\n  | no data\n  | giving up\nInconclusive" in report


def test_the_output_of_a_program_that_ran_on_is_left_out(project, warm_torch):
    report = printed(
        engine_for(
            "for step in range(9):\n    update(error() * 0)\n    print('chatter')\n", project, warm_torch
        ).verify()
    )
    assert "all zero" in report and "chatter" not in report


@pytest.mark.parametrize(
    ("error", "sentence"),
    [
        ("TypeError: can't convert it. Use Tensor.cpu() first.", "TypeError: can't convert it"),
        ("ValueError: got 0.5 for a.b, e.g. Some", "ValueError: got 0.5 for a.b, e.g. Some"),
        ("ValueError: one\nand two", "ValueError: one"),
        ("AssertionError: ", "AssertionError"),
    ],
)
def test_the_first_sentence(error, sentence):
    assert first_sentence(error) == sentence
