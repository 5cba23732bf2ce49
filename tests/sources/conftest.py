import subprocess

import pytest

from rlfix.sources.load import read
from rlfix.sources.text.draft import Draft, Edit


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def drafted(tmp_path):
    """Saves a file, and gives a draft that replaces the first `old` in its text."""

    def drafted(name, data=b"x = OLD\n", old="OLD", new="NEWER"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        source = read(path)
        start = source.text.index(old)
        return Draft(source).edited([Edit(path, start, start + len(old), new)])

    return drafted


@pytest.fixture
def git(tmp_path):
    def git(*words, data=None, folder=tmp_path):
        command = ["git", "-c", "core.autocrlf=false", "-c", "core.excludesFile=", *words]
        return subprocess.run(command, input=data, cwd=folder, check=True, capture_output=True).stdout

    git("init", "-q")
    return git
