"""Each rule's own example is a test of it."""

import pytest
from support.editing import repaired

from rlfix.repair.rules.examples import PRELUDE, explanation
from rlfix.repair.rules.registry import all_rules


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_the_example_is_what_rlfix_does(rule, tmp_path, observer):
    example = explanation(rule)
    is_edit = example.before != example.after
    result = repaired(PRELUDE + example.before, tmp_path, rules=[] if is_edit else [rule.code])
    assert rule.code in result.codes
    assert result.text == PRELUDE + example.after
    if is_edit:
        assert observer.observe(tmp_path, device="cuda").error is None


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_a_rule_knows_the_error_of_its_example(rule, tmp_path, observer):
    (tmp_path / "train.py").write_text(PRELUDE + explanation(rule).before)
    error = observer.observe(tmp_path, device="cuda").error
    assert error is None or rule.explains(error)


def test_codes_and_names_are_unique():
    rules = all_rules()
    assert len({rule.code for rule in rules}) == len({rule.name for rule in rules}) == len(rules)
