"""The program sees its own writes, and the user's files stay as they are (`Project.run` checks that)."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from rlfix.probe.inside.files import copying, fence


def test_random_operations_look_as_they_do_on_a_real_file_system(probed):
    shutil.copy(Path(__file__).with_name("random_file_operations.py"), probed.root / "train.py")
    rounds = "40"
    subprocess.run([probed.python, "train.py", "populate", rounds], cwd=probed.root, check=True)
    guarded = probed.output_of(command=f"train.py exercise {rounds}")
    plain = subprocess.check_output([probed.python, "train.py", "exercise", rounds], cwd=probed.root, text=True)
    assert guarded == plain.splitlines()


def test_every_way_to_write_is_diverted(probed, warm_or_cold):
    probed.write("runs/log", "old\n")
    outside = probed.write("../outside", "old\n")
    script = f"""
        import glob, gzip, io, logging, os, pathlib, pickle, shutil, tarfile, tempfile
        logging.basicConfig(filename="runs/log", format="%(message)s")
        logging.warning("logged")
        with io.FileIO("runs/log", "a") as file:
            file.write(b"raw\\n")
        folder = os.open("runs", os.O_RDONLY)
        os.write(os.open("log", os.O_WRONLY | os.O_APPEND, dir_fd=folder), b"by descriptor\\n")
        os.link({str(outside)!r}, "runs/hard")
        pathlib.Path("runs/hard").write_text("through a link\\n")
        os.fchmod(os.open("learner.py", os.O_RDONLY), 0o600)
        os.utime(b"learner.py", (1, 1))
        with tarfile.open("all.tar.gz", "w:gz") as archive:
            archive.add("runs")
        shutil.copytree("runs", "copy")
        shutil.move("runs", tempfile.mkdtemp())
        with tempfile.NamedTemporaryFile(delete=False) as draft:
            os.replace(draft.name, "copy/draft")
        print(open("copy/log").read() + open({str(outside)!r}).read(), end="")
        print(sorted(glob.glob("*/*")), sorted(map(str, pathlib.Path().glob("*/*"))) == sorted(glob.glob("*/*")))
        print(tarfile.open("all.tar.gz").getnames(), os.listdir(b"copy")[0].__class__, open("copy/log").name)
        print(oct(os.stat("learner.py").st_mode), os.path.getmtime("learner.py"))
        assert pickle.loads(pickle.dumps(open)) is open
    """
    assert probed.output_of(script, warm_or_cold) == [
        *("old", "logged", "raw", "by descriptor", "through a link"),
        "['copy/draft', 'copy/hard', 'copy/log'] True",
        "['runs', 'runs/hard', 'runs/log'] <class 'bytes'> copy/log",
        "0o100600 1.0",
    ]


def test_checkpoints_and_arrays_are_diverted(probed):
    probed.write("runs/best.pt", "a week of training")
    script = """
        import numpy, pathlib, torch, warnings
        warnings.simplefilter("ignore")
        for path in ("runs/best.pt", pathlib.Path("runs/new.pt").absolute()):
            torch.save(torch.ones(1), path)
            print(torch.load(path), torch.load(str(path), **({"mmap": True} if torch.__version__ >= "2.1" else {})))
        torch.jit.save(torch.jit.script(torch.nn.Tanh()), "runs/best.pt")
        print(torch.jit.load("runs/best.pt")(torch.zeros(1)))
        numpy.save("runs/array", [1, 2])
        numpy.load("runs/array.npy", mmap_mode="r+")[0] = 5
        numpy.savetxt("runs/text", numpy.load("runs/array.npy"))
        numpy.loadtxt("runs/text").tofile("runs/raw")
        print(numpy.fromfile("runs/raw"))
    """
    assert probed.output_of(script) == ["tensor([1.]) tensor([1.])"] * 2 + ["tensor([0.])", "[5. 2.]"]


def test_sqlite_is_diverted(probed):
    with closing(sqlite3.connect(probed.root / "study.db")) as database:
        database.executescript("create table trials (x); insert into trials values (1)")
    script = """
        import sqlite3
        sqlite3.connect("study.db").executescript("insert into trials values (2)")
        sqlite3.connect(":memory:").execute("create table t (x)")
        print(sqlite3.connect("file:study.db?mode=ro", uri=True).execute("select * from trials").fetchall())
    """
    assert probed.output_of(script) == ["[(1,), (2,)]"]


def test_processes_share_one_view_and_can_work_in_a_new_folder(probed):
    probed.write("old/data", "kept")
    script = """
        import os, subprocess, sys
        os.makedirs("runs/1")
        code = "import os; print(os.getcwd()); os.rename('../../old', 'moved'); open('made.py', 'w').write('print(1)')"
        subprocess.run([sys.executable, "-c", code], cwd="runs/1", check=True)
        print(os.path.exists("old"), open("runs/1/moved/data").read())
        sys.path.append("runs/1")
        import made
    """
    assert probed.output_of(script) == [str(probed.root / "runs/1"), "False kept", "1"]


def test_a_huge_sparse_file_is_read_moved_and_written_without_filling_scratch_space(probed):
    with probed.write("data/replay", "start").open("r+b") as file:
        file.truncate(200 << 30)
    script = """
        import os
        inode = os.stat("data/replay").st_ino
        os.rename("data", "moved")
        print(open("moved/replay").read(5), os.stat("moved/replay").st_ino == inode)
        with open("moved/replay", "a") as file:
            file.write("end")
        with open("moved/replay", "r+b") as file:
            print(file.read(5), file.seek(200 << 30), file.read(), os.fstat(file.fileno()).st_blocks < 10_000)
    """
    assert probed.output_of(script) == ["start True", f"b'start' {200 << 30} b'end' True"]


def test_a_large_dense_file_is_never_copied(probed):
    path = probed.write("replay", "start")
    subprocess.run(["fallocate", "-l", str(copying.LIMIT_BYTES + 4096), path], check=True)
    script = """
        import numpy, os
        mapped = numpy.memmap("replay")
        mapped[0] = ord("S")
        with open("replay", "r+b", buffering=0) as file:
            print(bytes(mapped[:5]), file.read(5))
            try:
                file.write(b"x")
            except OSError:
                print("refused")
        size = os.path.getsize("replay")
        with open("replay", "a") as file:
            file.write("end")
        print(os.path.getsize("replay") - size, os.stat("replay").st_blocks < 10_000)
    """
    assert probed.output_of(script) == ["b'Start' b'start'", "refused", "3 True"]
    path.unlink()


def test_file_commands_are_diverted(probed):
    probed.write("runs/best.pt", "a week of training")
    probed.write("run.sh", "set -e\ncp -r runs backup\nrm -rf runs absent\nmkdir runs\npython train.py\n")
    script = """
        import glob, os
        print(os.system("mkdir -p a/b a/c && rmdir a/c && mv backup/best.pt a/b && touch runs/done"))
        print(sorted(glob.glob("*/**/*", recursive=True)), os.system("rm -i learner.py 2>/dev/null") != 0)
    """
    assert probed.output_of(script, "sh run.sh") == ["0", "['a/b', 'a/b/best.pt', 'runs/done'] True"]


@pytest.mark.skipif(not fence.kernel_version(), reason="needs Landlock")
def test_the_kernel_refuses_what_is_not_diverted(probed, warm_or_cold):
    probed.write("best.pt", "a week of training")
    script = """
        import ctypes, os
        print(ctypes.CDLL(None).unlink(b"best.pt"), os.system("exec 2>/dev/null; echo lost > best.pt") != 0)
    """
    assert probed.output_of(script, warm_or_cold) == ["-1 True"]


def test_scratch_space_is_removed(probed):
    (temporary,) = probed.output_of("import tempfile; print(tempfile.mkdtemp())")
    assert not Path(temporary).parents[2].exists()
