"""A program that does random things to the folders in the current one, and prints all that it sees."""

import os
import random
import shutil
import sys
import zlib
from pathlib import Path

NAMES = "abc"


def populate(generator, folder, depth):
    folder.mkdir()
    for name in NAMES:
        kind = generator.choice(["folder", "folder", "file", "link", "nothing"])
        if kind == "folder" and depth:
            populate(generator, folder / name, depth - 1)
        elif kind == "link":
            (folder / name).symlink_to(generator.choice(NAMES))
        elif kind != "nothing":
            (folder / name).write_text(f"old {name}")


def write(path, mode):
    with open(path, mode) as file:
        return file.write("new")


def visit(path):
    start = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), start), sorted(os.listdir()), sorted(os.listdir("..")), write("c", "a")
    finally:
        os.chdir(start)


def describe(folder):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_symlink():
            yield entry.path, os.readlink(entry), os.path.isdir(entry)
        elif entry.is_dir():
            yield entry.path, list(describe(entry.path))
        else:
            yield entry.path, Path(entry).read_text(), entry.stat().st_size, entry.stat().st_mode


OPERATIONS = {
    "write": lambda path, _: write(path, "w"),
    "append": lambda path, _: write(path, "a"),
    "update": lambda path, _: write(path, "r+"),
    "create": lambda path, _: write(path, "x"),
    "truncate": lambda path, _: os.truncate(path, 2),
    "chmod": lambda path, _: os.chmod(path, 0o700),
    "mkdir": lambda path, _: os.mkdir(path),
    "makedirs": lambda path, _: Path(path).mkdir(parents=True, exist_ok=True),
    "unlink": lambda path, _: Path(path).unlink(),
    "rmdir": lambda path, _: os.rmdir(path),
    "rmtree": lambda path, _: shutil.rmtree(os.path.abspath(path)),
    "symlink": lambda path, other: os.symlink(other[-1], path),
    "copy": shutil.copyfile,
    "rename": os.rename,
    "replace": lambda path, other: os.replace(os.path.abspath(path), other),
    "visit": lambda path, _: visit(path),
}


def exercise(generator, top):
    for _ in range(25):
        name = generator.choice([*OPERATIONS, "rename", "rename"])
        paths = [os.path.join(top, *generator.choices(NAMES, k=generator.randint(1, 3))) for _ in range(2)]
        try:
            result = OPERATIONS[name](*paths)
        except OSError as error:
            # Where two things are wrong with a rename, the kernel may name the other.
            result = "refused" if name in ("rename", "replace") else type(error).__name__
        yield name, paths, result, list(describe(top))


if __name__ == "__main__":
    for seed in range(int(sys.argv[2])):
        if sys.argv[1] == "populate":
            populate(random.Random(seed), Path(str(seed)), depth=2)
        else:
            print(seed, zlib.crc32(repr(list(exercise(random.Random(seed), str(seed)))).encode()))
