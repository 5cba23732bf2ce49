from pathlib import Path

import pytest
from support.command_line import rlfix

from rlfix.repair.rules.examples import HEADINGS, explanation
from rlfix.repair.rules.registry import all_rules, rule_by_code


def test_every_rule_is_listed_and_explained():
    listing = rlfix("explain").stdout
    for rule in all_rules():
        assert f"{rule.code} {rule.name}: {explanation(rule).summary}" in listing
        page = rlfix("explain", rule.code.lower()).stdout
        assert page.startswith(f"{rule.code} {rule.name}")
        assert all(line in page for line in explanation(rule).diff.splitlines())


def test_a_name_gives_one_rule_and_a_family_lists_its_own():
    assert rlfix("explain", rule_by_code("RLF201").name).stdout == rlfix("explain", "RLF201").stdout
    family = rlfix("explain", "scalar").stdout
    assert "RLF201" in family and "RLF101" not in family


@pytest.mark.parametrize(
    ("words", "stdin"),
    [
        (["grad can be implicitly created only for scalar outputs"], None),
        (["RuntimeError:", "only", "for", "scalar", "outputs", "-1"], None),
        (["-"], "Traceback:\nRuntimeError: grad can be created only for\n\x1b[31mscalar outputs\n"),
    ],
)
def test_an_error_gives_its_causes(words, stdin):
    result = rlfix("explain", *words, stdin=stdin)
    assert result.exit_code == 0
    assert "RLF201" in result.stdout and "RLF202" in result.stdout and "RLF501" not in result.stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_error_at_the_end_of_a_long_log_is_found(encoding, monkeypatch):
    monkeypatch.setattr("rlfix.cli.pasting.MAX_BYTES", 1000)
    log = "step 1, loss 0.5\n" * 500 + "RuntimeError: grad can be implicitly created only for scalar outputs\n"
    assert "RLF201" in rlfix("explain", "-", stdin=log.encode(encoding)).stdout


def test_a_few_words_of_an_error_are_enough():
    result = rlfix("explain", "a second time")
    assert (result.exit_code, "RLF301" in result.stdout, "RLF201" in result.stdout) == (0, True, False)


def test_what_is_unknown():
    typo, error = rlfix("explain", "unreducedloss"), rlfix("explain", "KeyError: 'lr'")
    assert (typo.exit_code, error.exit_code) == (2, 1)
    assert "did you mean 'unreduced-loss'?" in typo.stderr
    assert error.stdout.startswith("No rule knows")


def test_the_reference_is_current():
    page = (Path(__file__).parents[2] / "docs" / "rules.md").read_text(encoding="utf-8")
    assert page == rlfix("explain", "--markdown").stdout, "run: rlfix explain --markdown > docs/rules.md"


@pytest.mark.parametrize(("words", "bullet"), [(["RLF402"], "\n  * "), (["--markdown"], "\n- ")])
def test_the_example_comes_before_the_explanations_and_a_list_stays_one(words, bullet):
    text = explanation(rule_by_code("RLF402"))
    page = rlfix("explain", *words).stdout.rpartition(text.summary)[2]
    items = [bullet + item[:20] for paragraph in text.paragraphs for item in paragraph.items]
    places = [page.index(part) for part in (text.diff.splitlines()[0], *HEADINGS, *items)]
    assert items and places == sorted(places)
