import errno
import hashlib
import os
import shutil
import signal
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rlfix.sources.saving.undo import undo
from rlfix.sources.saving.write import write_all

OLD, NEW = b"x = OLD\n", b"x = NEWER\n"


def contents(*drafts):
    return [draft.path.read_bytes() for draft in drafts]


def before_replacing(monkeypatch, name, act):
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda old, new: act() if Path(new).name == name else replace(old, new))


def test_undo_restores_and_modes_and_links_are_kept(drafted, git, tmp_path):
    Path("link.py").symlink_to("real.py")
    draft = drafted("link.py")
    draft.path.chmod(0o750)
    assert write_all([draft], tmp_path) == []
    assert (contents(draft), draft.path.is_symlink(), draft.path.stat().st_mode & 0o777) == ([NEW], True, 0o750)
    assert b".rlfix" not in git("status", "--porcelain")
    assert undo(tmp_path).restored == [tmp_path / "real.py"]
    assert contents(draft) == [OLD]
    assert undo(tmp_path).nothing_to_undo


def test_refusals_leave_the_other_files_done(drafted, tmp_path):
    drafts = [drafted("a.py"), drafted("b.py"), drafted("c.py", new="f(a=1, a=2)"), drafted("d.py"), drafted("e.py")]
    drafts[0].path.chmod(0o444)
    drafts[1].path.write_bytes(b"saved")
    errors = write_all(drafts, tmp_path, [frozenset({drafts[0].path, drafts[3].path})])
    for error, cause in zip(errors, ["read-only", "was changed", "would be broken", "one fix spans"], strict=True):
        assert cause in error.cause
    assert contents(*drafts) == [OLD, b"saved", OLD, OLD, NEW]


def test_a_full_disk_rolls_a_group_back_and_keeps_the_last_journal(drafted, tmp_path, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier, a, b = drafted("earlier.py"), drafted("a.py"), drafted("b.py")
    write_all([earlier], tmp_path)
    before_replacing(monkeypatch, "b.py", fail)
    assert "No space" in write_all([a, b], tmp_path, [frozenset({a.path, b.path})])[1].cause
    assert (contents(a, b), list(tmp_path.rglob("*.tmp"))) == ([OLD, OLD], [])
    assert undo(tmp_path).restored == [earlier.path]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_undo_clears_up_after_a_signal(blow, drafted, tmp_path, monkeypatch):
    drafts = [drafted("a.py"), drafted("b.py")]
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            before_replacing(monkeypatch, "b.py", lambda: signal.raise_signal(blow))
            write_all(drafts, tmp_path)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert contents(*drafts) == [NEW, OLD]
    assert undo(tmp_path).restored == [drafts[0].path]
    assert (contents(*drafts), sorted(os.listdir())) == ([OLD, OLD], ["a.py", "b.py"])


def test_of_several_runs_at_once_one_wins(drafted, tmp_path):
    runs = [[drafted(f"{name}.py", new=f"run{run}") for name in "abc"] for run in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(len, pool.map(write_all, runs, [tmp_path] * 4))) == [0, 3, 3, 3]
    assert len(set(contents(*runs[0]))) == 1
    assert len(undo(tmp_path).restored) == 3


def test_undo_refuses_an_edited_file_and_can_be_tried_again(drafted, tmp_path):
    a, b = drafted("a.py"), drafted("b.py")
    write_all([a, b], tmp_path)
    a.path.write_bytes(b"mine")
    assert [error.path for error in undo(tmp_path).errors] == [a.path]
    assert contents(a, b) == [b"mine", OLD]
    a.path.write_bytes(NEW)
    assert undo(tmp_path).restored == [a.path]


@pytest.mark.parametrize(("root", "here"), [("p", "p/sub"), ("p/sub", "p"), ("p", "elsewhere")])
def test_undo_works_in_the_folder_of_the_apply(root, here, drafted, tmp_path, monkeypatch):
    draft = drafted("p/sub/a.py")
    Path(here).mkdir(exist_ok=True)
    monkeypatch.chdir(here)
    write_all([draft], tmp_path / root)
    assert undo(Path.cwd()).restored == [draft.path]
    assert not list(tmp_path.rglob(".rlfix"))


def test_one_journal_is_kept_and_a_neighbour_leaves_it_alone(drafted, tmp_path):
    for name in "abc":
        write_all([drafted(f"{name}.py")], tmp_path)
    Path("neighbour").mkdir()
    assert undo(tmp_path / "neighbour").nothing_to_undo
    assert len(list(tmp_path.glob(".rlfix/*.zip"))) == 1


def test_a_journal_that_came_with_a_clone_writes_nothing(drafted, tmp_path):
    write_all([drafted("theirs/a.py")], tmp_path / "theirs")
    shutil.copytree("theirs", "clone")
    assert "not a journal that rlfix wrote here" in undo(tmp_path / "clone").errors[0].cause
    assert Path("clone/a.py").read_bytes() == NEW


def test_a_linked_store_is_not_followed(drafted, tmp_path):
    Path("outside").mkdir()
    Path(".rlfix").symlink_to("outside")
    draft = drafted("a.py")
    assert "symbolic link" in write_all([draft], tmp_path)[0].cause
    assert (contents(draft), os.listdir("outside")) == ([OLD], [])


@pytest.mark.parametrize(("name", "guesses"), [("victim.py", 5), ("../victim.py", 0)])
def test_a_forged_journal_writes_nothing(name, guesses, drafted, tmp_path):
    victim = drafted(f"p/{name}", NEW, "NEWER")
    write_all([drafted("p/a.py")], tmp_path / "p")
    (journal,) = tmp_path.glob("p/.rlfix/*.zip")
    with zipfile.ZipFile(journal) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    manifest = members["manifest.json"].replace(b"a.py", name.encode())
    inode = Path("p/.rlfix/.gitignore").stat().st_ino
    seals = [hashlib.sha256(b"%d\n%s" % (n, manifest)).hexdigest() for n in range(inode - guesses, inode + 1)]
    with zipfile.ZipFile(journal, "w") as archive:
        for member, data in {**members, "manifest.json": manifest, "seals": "\n".join(seals)}.items():
            archive.writestr(member, data)
    assert [error.path for error in undo(tmp_path / "p").errors] == [journal]
    assert contents(victim) == [NEW]
