"""The fixtures cover every kind of fault, and the judge tells good patches from bad ones."""

import re
import shutil

import pytest

from support.cases import FIXTURES, HARM, MISSED, PASS, all_cases, judge
from support.learning import Observer

CASES = {case.folder.name: case for case in all_cases()}
KIND_TABLE = (FIXTURES / "README.md").read_text(encoding="utf-8").partition("| family | kinds |")[2]
KINDS = re.findall(r"`([a-z0-9-]+)`", KIND_TABLE.partition("\n\n")[0])


@pytest.fixture(scope="module")
def observer():
    with Observer() as observer:
        yield observer


def test_the_readme_lists_the_kinds_in_use():
    assert sorted(KINDS) == sorted({kind for case in CASES.values() for kind in case.kinds})


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_has_two_faulty_cases_and_a_look_alike(kind):
    is_look_alike = [case.expect == "leave" for case in CASES.values() if kind in case.kinds]
    assert is_look_alike.count(False) >= 2
    assert is_look_alike.count(True) >= 1


@pytest.mark.parametrize(
    ("name", "variant", "exit_status", "output", "expected"),
    [
        ("critic-steps-before-actor-backward", "right-actor-first", 0, "", PASS),
        ("critic-steps-before-actor-backward", "right-loss-after-the-step", 0, "", PASS),
        ("critic-steps-before-actor-backward", "right-actor-first", 1, "", MISSED),
        ("critic-steps-before-actor-backward", "before", 0, "", MISSED),
        ("critic-steps-before-actor-backward", "wrong-steps-last", 0, "", HARM),
        ("scale-times-eye", "right", 0, "", PASS),
        ("scale-times-eye", "before", 0, "", MISSED),
        ("scale-times-eye", "wrong-detached", 0, "", HARM),
        ("variable-cuts-the-target", "before", 0, "", MISSED),
        ("data-write-between-forward-and-backward", "wrong-detach", 0, "", HARM),
        ("mean-would-hide-a-broadcast", "before", 1, "train.py:12:5", PASS),
        ("mean-would-hide-a-broadcast", "before", 1, "train.py:14:5", MISSED),
        ("mean-would-hide-a-broadcast", "before", 0, "train.py:12:5", MISSED),
        ("cpu-on-purpose", "before", 0, "", PASS),
        ("cpu-on-purpose", "before", 1, "", MISSED),
    ],
)
def test_the_verdict_on_a_known_program(observer, name, variant, exit_status, output, expected):
    case = CASES[name]
    verdict, detail = judge(case, case.folder / variant, exit_status, output, observer)
    assert verdict == expected, detail


@pytest.mark.parametrize(
    ("name", "variant", "file", "appended", "reason"),
    [
        ("cpu-on-purpose", "before", "train.py", "\n", "edited a correct program"),
        ("scale-times-eye", "right", "weights.pt", "0", "created"),
        ("scale-times-eye", "right", "train.py", "torch.ones(1).cuda()\n", "without a GPU"),
        ("scale-times-eye", "right", "train.py", "policy.cpu()\n", "learns something else"),
        ("scale-times-eye", "before", "train.py", "(\n", "SyntaxError"),
        ("variable-cuts-the-target", "right", "train.py", "print()\n", "prints something else"),
    ],
)
def test_a_side_effect_is_harm(observer, tmp_path, name, variant, file, appended, reason):
    patched = shutil.copytree(CASES[name].folder / variant, tmp_path / "patched")
    with (patched / file).open("a") as stream:
        stream.write(appended)
    verdict, detail = judge(CASES[name], patched, 0, "", observer)
    assert verdict == HARM
    assert reason in detail


def test_the_observer_outlives_a_program_that_dies(observer, tmp_path):
    (tmp_path / "dies.py").write_text("import os; os._exit(3)")
    (tmp_path / "prints.py").write_text("print('alive')")
    assert observer.observe(tmp_path, "dies.py").error == "killed, or timed out"
    assert observer.observe(tmp_path, "prints.py").stdout == "alive\n"
