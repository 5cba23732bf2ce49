"""No fix applies again to its own result: from the source, with --unsafe, or with the error that was pasted."""

import traceback

import pytest
from support.editing import repaired
from support.runs import with_rule

from rlfix.repair.rules.examples import PRELUDE, explanation
from rlfix.repair.rules.registry import all_rules
from rlfix.repair.rules.result import Status

RULES = [rule for rule in all_rules() if explanation(rule).before != explanation(rule).after]


def pasted(line, code, error):
    frames = traceback.StackSummary.from_list([("train.py", line, "update", code)])
    return f"Traceback (most recent call last):\n{''.join(frames.format())}RuntimeError: {error}\n"


def fixed(result):
    return [(fix.code, fix.position.line) for fix in result.findings if fix.status is Status.FIXED]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_leaves_its_own_result_alone(rule, tmp_path):
    after = PRELUDE + explanation(rule).after
    assert repaired(after, tmp_path, rules=[rule.code], unsafe=True).text == after


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.errors], ids=lambda rule: rule.name)
def test_a_pasted_error_is_repaired_once(rule, tmp_path):
    """The error is pasted for each line of the example in turn, since it may show far from its cause."""
    example = explanation(rule).before
    for number, line in enumerate(example.splitlines(), PRELUDE.count("\n") + 1):
        error = pasted(number, line.strip(), rule.errors[0])
        made = fixed(repaired(PRELUDE + example, tmp_path, rules=[rule.code], traceback=error, unsafe=True))
        assert len(made) == len(set(made)), line


def test_a_function_on_its_own_gets_one_mean(tmp_path):
    source = "def update(net, x, y):\n    loss = (net(x) - y) ** 2\n    loss.backward()\n"
    error = pasted(3, "loss.backward()", "grad can be implicitly created only for scalar outputs")
    once = repaired(source, tmp_path, traceback=error)
    assert (once.text.count(".mean()"), once.codes) == (1, ["RLF201"])
    assert repaired(once.text, tmp_path, traceback=error).text == once.text


def test_retain_variables_is_renamed_and_not_doubled(tmp_path):
    calls = "loss = net(states).mean()\nloss.backward(retain_variables=True)\nloss.backward(retain_variables=True)\n"
    assert repaired(PRELUDE + calls, tmp_path).text == PRELUDE + calls.replace("retain_variables", "retain_graph")


def test_a_rule_that_would_go_on_for_ever_is_stopped(tmp_path, monkeypatch):
    with_rule(monkeypatch, "f()", "f().g()", insists=True)
    assert repaired("x = f()\n", tmp_path).text == "x = f().g()\n"
