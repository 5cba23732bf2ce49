import os
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlfix.sources.load import decode, read
from rlfix.sources.saving.matching import LineMatcher
from rlfix.sources.saving.patch import Hunk, file_patch
from rlfix.sources.text.draft import Draft, Edit
from rlfix.sources.text.file import SourceError
from rlfix.sources.text.keywords import ASYNC_MASK
from rlfix.sources.text.parsing import parse

PATH = Path("/project/a.py")
ODDITIES = {
    "crlf": b"a = 1\r\nx = OLD\r\n",
    "mixed": b"a = 1\r\nb = 2\nx = OLD\rc = 3\r\n",
    "lone cr": b"# coding: latin-1\ra = '\xe9'\rx = OLD\r",
    "bom": b"\xef\xbb\xbfx = OLD\n",
    "latin-1": b"# caf\xe9\n# coding: latin-1\nx = '\xe9\x85', OLD\n",
    "shift-jis": "# coding: shift_jis\nx = '表', OLD\n".encode("shift_jis"),
    "cp932 twins": b"# coding: cp932\nx = '\x87\x90\x81\xe0', OLD, '\x87\x90'\n",
    "gbk": "# coding: gbk\nx = '学习', OLD\n".encode("gbk"),
    "wide": "x = '🙂\u2028', OLD\n".encode(),
    "tabs and form feeds": b"\x0c\nif a:\n\tb = 1; x = \\\n\t\tf'{OLD}'\n",
    "no final newline": b"a = 1\nx = OLD",
    "async": b"a = 1\rx = OLD.cuda(0,\n  async = True)\n",
}


@pytest.mark.parametrize("data", ODDITIES.values(), ids=ODDITIES)
def test_other_bytes_are_kept_and_git_applies_the_patch(data, drafted, git, tmp_path):
    draft = drafted("sub/a.py", data)
    parse(draft.path, draft.text)
    patch = file_patch(draft, tmp_path / "sub")
    git("apply", data=patch.diff, folder=tmp_path / "sub")
    assert draft.path.read_bytes() == draft.data == data.replace(b"OLD", b"NEWER")
    assert (patch.added, patch.removed) == (1, 1)


@pytest.mark.parametrize("name", ["a b.py", "größe.py", 'q"\\.py', "new\nline\t.py", "-a b/ c.py", "\udce9.py"])
def test_git_applies_a_patch_for_an_odd_name(name, drafted, git, tmp_path):
    draft = drafted(name)
    git("apply", data=file_patch(draft, tmp_path).diff)
    assert draft.path.read_bytes() == b"x = NEWER\n"


def test_a_patch_is_readable(drafted, tmp_path):
    patch = file_patch(drafted("a.py", b"x = OLD\r\n"), tmp_path)
    assert patch.hunks == (Hunk("@@ -1 +1 @@", ("-x = OLD", "+x = NEWER"), 1),)


def test_a_changed_line_end_has_a_patch_and_no_hunk(drafted, tmp_path):
    patch = file_patch(drafted("a.py", b"x = 1", old="1", new="1\n"), tmp_path)
    assert (patch.diff.endswith(b"+x = 1\n"), patch.hunks) == (True, ())


def test_code_that_looks_like_a_patch_is_counted_as_code(drafted, tmp_path):
    draft = drafted("a.py", b'"""\n@@ -1 +1 @@\n\n-- OLD\n\\ No newline\x0c\n"""', old="-- OLD", new="++ b")
    [hunk] = file_patch(draft, tmp_path).hunks
    assert (hunk.removed, hunk.added, len(hunk.lines)) == (["-- OLD"], ["++ b"], 7)


@pytest.mark.parametrize("kinds", [30_000, 50])
def test_a_long_file_gets_a_minimal_patch(kinds):
    source = decode(PATH, "".join(f"x = {n % kinds:05}\n" for n in range(30_000)).encode())
    patch = file_patch(Draft(source).edited(Edit(PATH, n, n + 1, "y") for n in range(0, 300_000, 100)), PATH.parent)
    assert (patch.added, patch.removed) == (3000, 3000)


LINES = st.lists(st.integers(0, 40).map(b"%d".__mod__), max_size=90)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(LINES, LINES, st.integers(1, 9))
def test_matching_leads_from_old_to_new(old, new, copies):
    old, new = old * copies, new * copies
    steps = LineMatcher(old, new).get_opcodes()
    assert [line for kind, a, b, c, d in steps for line in (old[a:b] if kind == "equal" else new[c:d])] == new
    assert [line for _, a, b, _, _ in steps for line in old[a:b]] == old


def test_only_the_keyword_argument_async_is_masked(drafted):
    draft = drafted("a.py", b"f('(async=1)', async=a)  # async=\ng(async=b)\n", ASYNC_MASK, "non_blocking")
    assert draft.source.text.count(ASYNC_MASK) == 2
    assert draft.data == b"f('(async=1)', non_blocking=a)  # async=\ng(async=b)\n"


REFUSED = {
    "print": (b"print 'a'\n", "Python 2"),
    "except": (b"try: 1\nexcept E, e: 2\nexec 'a'\n", "Python 2"),
    "octal": (b"os.chmod(p, 0755)\n", "Python 2"),
    "nul": (b"a = 1\n\0", "NUL byte"),
    "undeclared": (b"a = '\xe9'\n", "declares no other encoding"),
    "unknown": (b"# coding: klingon\n", "unknown encoding"),
    "no text codec": (b"# coding: hex\n", "not one for source"),
    "utf-16": ("a = 1".encode("utf-16"), "UTF-16"),
    "async parameter": (b"def f(x, async=False): pass\n", "`async` as a name"),
    "async variable": (b"x.cuda(async=async)\n", "`async` as a name"),
    "typo": (b"x = (1 2)\n", "syntax error"),
    "calls": (b"f(" * 3000 + b")" * 3000, "nested too deeply"),
    "sum": (b"a" + b" + a" * 50_000, "nested too deeply"),
    "long sum": (b"nonlocal a\na" + b"+a" * 200_000, "nested too deeply"),
    "sum after a faulty future": (b"from __future__ import a\na" + b"+a" * 200_000, "nested too deeply"),
    "just too deep": (b"x = (a" + b"\n.b" * 1100 + b")", "nested too deeply"),
    "signs": (b"-" * 50_000 + b"1", "nested too deeply"),
}


@pytest.mark.parametrize(("data", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_its_cause(data, cause):
    with pytest.raises(SourceError) as refusal:
        parse(PATH, decode(PATH, data).text)
    assert cause in refusal.value.cause


def test_deep_code_within_the_limit_is_parsed():
    assert len(parse(PATH, "a" + " + a" * 900).body) == 1


@pytest.mark.parametrize(
    ("text", "minor"),
    [("type A = int", 12), ("def f[T](a): pass", 12), ('f"{a["b"]}"', 12), ("class A[T = int]: 1", 13), ("t'a'", 14)],
)
def test_newer_syntax_says_which_python_it_needs(text, minor):
    if sys.version_info >= (3, minor):
        assert parse(PATH, text).body
    else:
        with pytest.raises(SourceError, match=f"needs Python 3.{minor}"):
            parse(PATH, text)


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "a.py").touch()
    os.truncate(tmp_path / "a.py", 100_000_000)
    with pytest.raises(SourceError, match="the limit is 8 MB"):
        read(tmp_path / "a.py")
