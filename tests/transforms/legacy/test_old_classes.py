"""Subclasses of Variable and of the optimizers, and tests of a Variable's type."""

import sys
import textwrap

import pytest
import torch
from support.command_line import rlfix
from support.editing import repaired

from rlfix.repair.rules.rule import Kind

OPTIMIZER = """\
import torch

class Shared(torch.optim.Adam):
    def __init__(self, parameters):
        super().__init__(parameters)
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state["step"] = 0
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(p), torch.zeros_like(p)
{more}
def train(kind):
    weight = torch.ones(2, requires_grad=True)
    optimizer = kind([weight])
    for _ in range(3):
        optimizer.zero_grad()
        (weight**3).sum().backward()
        optimizer.step()
    return weight
"""
SUBCLASS = '''\
import torch
import torch.autograd as autograd

class Variable(autograd.Variable):
    """Ours."""
    def __init__(self, data, *args, **kwargs):
        # stands for a move to the GPU
        if data.is_floating_point():
            data = data.double()
        super(Variable, self).__init__(data, *args, **kwargs)

result = Variable(torch.ones(2), requires_grad=True)
'''


def run(text):
    names = {}
    exec(text, names)
    return names


@pytest.mark.parametrize("more", ["", "    def step(self):\n        return super().step()\n"])
@pytest.mark.parametrize("zero", ['"step"] = 0', '"step"], _ = 0, None'])
def test_a_preset_step_count_trains_as_adam_does(more, zero, tmp_path):
    source = OPTIMIZER.format(more=more).replace('"step"] = 0', zero)
    before = run(source)
    with pytest.raises(RuntimeError, match="singleton tensors"):
        before["train"](before["Shared"])
    after = run(repaired(source, tmp_path, rules=["preset-step"]).text)
    assert torch.equal(after["train"](after["Shared"]), after["train"](torch.optim.Adam))


def test_a_module_that_the_script_brings_with_it_is_repaired(tmp_path, monkeypatch):
    (tmp_path / "shared.py").write_text(OPTIMIZER.format(more=""))
    (tmp_path / "train.py").write_text("from shared import Shared, train\n\ntrain(Shared)\n")
    monkeypatch.chdir(tmp_path)
    done = rlfix("apply", "train.py", "--device", "cpu", "--python", sys.executable)
    assert (done.exit_code, "RLF424" in done.output) == (0, True), done.output


def test_an_optimizer_with_its_own_update_keeps_its_count(tmp_path):
    source = OPTIMIZER.format(more="    def step(self):\n        self.count = 1\n")
    assert repaired(source, tmp_path, rules=["preset-step"]).findings == []


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("rules", [["variable-subclass"], []])
def test_a_variable_subclass_does_its_work_again(rules, newline, tmp_path):
    assert run(SUBCLASS)["result"].dtype == torch.float32
    after = repaired(SUBCLASS.replace("\n", newline), tmp_path, rules=rules).text
    result = run(after)["result"]
    assert (result.dtype, result.requires_grad, result.is_leaf) == (torch.float64, True, True)
    assert "# stands for a move to the GPU" in after
    assert after.count("\n") == after.count(newline)


def test_a_string_in_a_variable_subclass_is_not_indented_anew(tmp_path):
    source = SUBCLASS.replace("data.double()", "data * len('''a\n          b''')")
    assert run(repaired(source, tmp_path, rules=["variable-subclass"]).text)["result"].tolist() == [13, 13]


@pytest.mark.parametrize(
    ("source", "others"),
    [
        (SUBCLASS + "isinstance(result, Variable)\n", {}),
        (SUBCLASS, {"check.py": "from train import Variable\nisinstance(1, Variable)\n"}),
        (SUBCLASS.replace('"""Ours."""', "scale = 2"), {}),
        (SUBCLASS.replace("data = data.double()", "self.original = data"), {}),
    ],
)
def test_a_subclass_that_is_more_than_a_constructor_gets_advice(source, others, tmp_path):
    after = repaired(source, tmp_path, rules=["variable-subclass"], others=others)
    assert (after.text, [finding.kind for finding in after.findings]) == (source, [Kind.ADVICE])


@pytest.mark.parametrize(
    ("test", "answers"),
    [
        ("type(x) == Variable", [True, False, False]),
        ("Variable is type(x)", [True, False, False]),
        ("x.__class__ is not Variable and True", [False, True, True]),
        ("type(x) not in [Variable]", [False, True, True]),
        ("type(x) in (Variable, list)", [True, True, False]),
    ],
)
def test_a_type_check_finds_variables_again(test, answers, tmp_path):
    source = f"from torch.autograd import Variable\ndef check(x):\n    return {test}\n"
    samples = [torch.autograd.Variable(torch.ones(1)), [], 1]
    assert list(map(run(source)["check"], samples)) != answers
    after = repaired(source, tmp_path, rules=["variable-type-check"]).text
    assert list(map(run(after)["check"], samples)) == answers


def test_type_checks_that_work_or_move_a_tensor_are_not_edited(tmp_path):
    source = textwrap.dedent("""\
        import torch
        from torch.autograd import Variable
        def wrap(x):
            assert type(x) in (Variable, torch.Tensor)
            if type(x) != Variable:
                x = Variable(x.cuda())
            return x
    """)
    after = repaired(source, tmp_path, rules=["variable-type-check"])
    assert (after.text, [finding.kind for finding in after.findings]) == (source, [Kind.ADVICE])
