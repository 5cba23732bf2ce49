"""What the edits do to the text around them."""

import ast
import textwrap

import pytest
from support.editing import repaired

from rlfix.analysis.code.project import Project
from rlfix.repair.edits.rendering import render
from rlfix.repair.rules.rule import Move
from rlfix.sources.text.draft import splice

IMPORTS = "import torch\nfrom torch.autograd import Variable\n"


def migrated(body, folder, **options):
    return repaired(IMPORTS + textwrap.dedent(body), folder, rules=["variable"], **options).text


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            """
            x = Variable(torch.tensor([[1.0,
                                        2.0],  # first
                                       [3.0,
                                        4.0]]))
            """,
            """
            x = torch.tensor([[1.0,
                               2.0],  # first
                              [3.0,
                               4.0]])
            """,
        ),
        (
            """
            x = Variable(torch.ones(1)
                         .float())
            """,
            """
            x = (torch.ones(1)
                 .float())
            """,
        ),
        (
            """
            print(Variable(torch.ones(1) +
                           torch.ones(1)))
            """,
            """
            print(torch.ones(1) +
                  torch.ones(1))
            """,
        ),
        ("x = Variable(torch.ones(\n    1,\n))\n", "x = torch.ones(\n    1,\n)\n"),
        ("x = Variable(torch.ones(1,\n    2))\n", "x = torch.ones(1,\n    2)\n"),
        (f"x = Variable(torch.ones(len('''a\n{'b':>30}''')))\n", f"x = torch.ones(len('''a\n{'b':>30}'''))\n"),
    ],
)
def test_lines_that_were_aligned_with_a_bracket_still_are(old, new, newline, tmp_path):
    source = (IMPORTS + textwrap.dedent(old)).replace("\n", newline)
    expected = ("import torch\n" + textwrap.dedent(new)).replace("\n", newline)
    assert repaired(source, tmp_path, rules=["variable"]).text == expected


def test_a_name_is_kept_apart_from_the_keywords_beside_it(tmp_path):
    assert "y = x if 1 else x\n" in migrated("x = torch.ones(1)\ny = Variable(x)if 1 else(Variable(x))\n", tmp_path)


def test_deletions_that_empty_a_block_hold_nothing_up(tmp_path):
    body = """
    a, b = Variable(torch.ones(1)), Variable(torch.ones(2))
    if len(a):
        a.volatile = True
        b.volatile = True
    """
    assert migrated(body, tmp_path) == "import torch\n\na, b = torch.ones(1), torch.ones(2)\nif len(a):\n    pass\n"


def test_imports_that_must_stay_in_one_file_still_go_from_another(tmp_path):
    other = textwrap.dedent("""\
        def constants(x):
            return Variable(x), autograd.Variable(x)
        if True:
            from torch import autograd
            from torch.autograd import Variable
    """)
    assert "Variable" not in migrated("x = Variable(torch.ones(1))\n", tmp_path, others={"other.py": other})
    assert "return x.detach(), x.detach()" in (tmp_path / "other.py").read_text()


def test_a_statement_moves_out_to_the_top_level_with_its_strings_as_they_are(tmp_path):
    path = tmp_path / "train.py"
    path.write_text("if True:\n    first = 1\n    # why\n    text = ('''a\n    b''',\n            2)\n")
    module = Project(tmp_path).module(path)
    (branch,), (_, statement) = module.every(ast.If), module.every(ast.Assign)
    moved = splice(module.text, render([Move([statement], branch)]))
    assert moved == "# why\ntext = ('''a\n    b''',\n        2)\nif True:\n    first = 1\n"
