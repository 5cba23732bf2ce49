import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfix.sources.load import decode
from rlfix.sources.saving.patch import Hunk, file_patch
from rlfix.sources.saving.write import write_all
from rlfix.sources.text.draft import Draft, Edit
from rlfix.sources.text.file import SourceError
from rlfix.sources.text.parsing import parse

PATH = Path("/project/a.ipynb")


def notebook(*codes, as_list=True, **style):
    cells = [{"cell_type": "markdown", "source": ["é"]}]
    for code in codes:
        source = code.splitlines(keepends=True) if as_list else code
        cells.append({"cell_type": "code", "outputs": [{"source": 1.0}], "source": source})
    return json.dumps({"cells": cells, "metadata": {}}, **(style or {"indent": 1})).encode()


def codes(draft):
    return ["".join(cell["source"]) for cell in json.loads(draft.data)["cells"][1:]]


def inserted(data, before, text, shift=0):
    source = decode(PATH, data)
    at = source.text.index(before) + shift
    return Draft(source).edited([Edit(PATH, at, at, text)])


@pytest.mark.parametrize("as_list", [True, False])
@pytest.mark.parametrize("style", [{"indent": 1}, {"indent": "\t", "ensure_ascii": False}, {"separators": ",:"}])
def test_only_the_edit_changes_and_git_applies_it(as_list, style, drafted, git, tmp_path):
    data = notebook("%matplotlib inline", "!ls\nx = OLD < 'é🙂'\nx?", as_list=as_list, **style)
    data = b"\xef\xbb\xbf" + data.replace(b"<", b"\\u003C").replace(b"\n", b"\r\n")
    draft = drafted("a.ipynb", data)
    patch = file_patch(draft, tmp_path)
    git("apply", data=patch.diff)
    assert draft.path.read_bytes() == data.replace(b"OLD", b"NEWER")
    lines = (" !ls", "-x = OLD < 'é🙂'", "+x = NEWER < 'é🙂'", " x?")
    assert patch.hunks == (Hunk("@@ -1,3 +1,3 @@", lines, 1, cell=3),)


@pytest.mark.parametrize("items", [["# a\f", "b\u2028", "c\n", "HERE"], ["# a\fb\u2028c\n", "HERE"]])
def test_an_edited_cell_keeps_its_writers_idea_of_a_line(items):
    data = json.dumps({"cells": [{"cell_type": "code", "source": items}]}, indent=1).encode()
    assert inserted(data, "HERE", "x = ").data == data.replace(b"HERE", b"x = HERE")


def test_magics_run_as_no_ops():
    cells = ["%%bash\nexit 1", "%%time\na = (7\n% 4)\nif a:\n    !rm \\\n  it's\nb = !ls", "print 'old'", "%time c = a"]
    source = decode(PATH, notebook(*cells, "from __future__ import division\npip install x\nd = '''\n!kept'''"))
    names = {}
    exec(Draft(source).runnable, names)
    assert [names[name] for name in "abcd"] == [3, [], 3, "\n!kept"]
    assert [error.cause[:31] for error in source.skipped] == ["cell 4 is left out: is Python 2"]


@pytest.mark.parametrize(
    ("cell", "x"),
    [
        ("mv = 6\nmv /= 2\nmv -= 1\nx = mv", 2),
        ("env = x = []\nenv .append(1)", [1]),
        ("  x = 1\n\n  if x:\n      x = 2", 2),
        ("%%time\n    x = 1", 1),
        ("x = 1\n%time def f(): pass", 1),
        (" !pip install torch\n x = 1", 1),
        ("x = %time max(1, 2)", 2),
        ("%time (x, y) = 1, 2", 1),
        ("x = {}\nx['gpu name'] = !nvidia-smi", {"gpu name": []}),
        ("x: list = !ls", []),
        ('x = str("a = %d" % 1)', "a = 1"),
        ("x = 1\nx[0].real?", 1),
    ],
)
def test_a_cell_runs_as_in_ipython_and_keeps_its_text(cell, x):
    draft = inserted(notebook("ls", "pwd", 'cd "My Drive"', "ls .", cell, "HERE = 1"), "HERE", "y = ")
    names = {}
    exec(draft.runnable, names)
    assert (names["x"], draft.source.skipped, codes(draft)[-2]) == (x, (), cell)


def test_an_indented_cell_is_edited_at_its_own_indentation():
    draft = inserted(notebook("  a = 1\n\n  b = %time HERE"), "HERE", "f(a)\nc = ")
    assert codes(draft) == ["  a = 1\n\n  b = %time f(a)\n  c = HERE"]
    place = draft.position(draft.source.text.index("a = 1"))
    assert (place.line, place.column) == (1, 3)


def test_a_position_names_its_cell():
    source = decode(PATH, notebook("a = 1", "%ls\nawait here"))
    place = source.position(source.text.index("here"))
    assert (place.cell, place.line, place.column) == (3, 2, 7)


@pytest.mark.parametrize(
    ("before", "shift", "text", "expected"),
    [
        ("a = 1", 5, "\nn", ["a = 1\nn", "b = 2"]),
        ("a = 1", 6, "\nn\n", ["a = 1\n\nn", "b = 2"]),
        ("b = 2", 0, "\nn\n", ["a = 1", "\nn\nb = 2"]),
    ],
)
def test_an_insertion_at_a_border_stays_in_its_cell(before, shift, text, expected):
    assert inserted(notebook("a = 1", "b = 2"), before, text, shift).data == notebook(*expected)


def test_an_import_at_the_top_spares_cell_magics():
    draft = inserted(notebook("%%bash\nls", "%%time\na"), "", "import b\n")
    assert codes(draft) == ["%%bash\nls", "%%time\nimport b\na"]


def test_lines_move_between_cells():
    source = decode(PATH, notebook("a\nb", "c\n!ls"))
    c = source.text.index("c")
    edits = [Edit(PATH, 0, 0, source.text[c:-1], moved_from=c), Edit(PATH, c, len(source.text) - 1, "")]
    assert codes(Draft(source).edited(edits)) == ["c\n!ls\na\nb", ""]


def test_an_edit_that_breaks_a_cell_is_not_written(drafted, tmp_path):
    (error,) = write_all([drafted("a.ipynb", notebook("x = OLD"), new="(")], tmp_path)
    assert "would be broken" in error.cause


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (notebook("a")[:-30], "cut off"),
        (b"", "empty"),
        (b"[" * 99_999, "too deeply"),
        (b'{"cells": [1]}', "no list"),
        (b'{"nbformat": 3, "worksheets": []}', "format 3 or older"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
        (b'{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
    ids=range(8),
)
def test_a_broken_notebook_is_named(data, cause):
    with pytest.raises(SourceError, match=cause):
        decode(PATH, data)


PIECES = [*"\n\n\r\\'\"()!%?# \x0c\0é\ud800", "a", "a = ", "if a:", "%%time", "%time ", "'''", "f(async=1)", "0o00; "]
PIECES += ["\t", "\t \t \t ", "a = %time ", "ls"]
CELLS = st.lists(st.lists(st.sampled_from(PIECES), max_size=9).map("".join), max_size=3)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(CELLS, CELLS, st.booleans())
def test_any_cells_parse_and_survive_an_edit_elsewhere(above, below, as_list):
    draft = inserted(notebook(*above, "HERE", *below, as_list=as_list), "HERE", "x = ")
    parse(PATH, draft.text)
    assert draft.data == notebook(*above, "x = HERE", *below, as_list=as_list)
