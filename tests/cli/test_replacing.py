"""Inputs are replaced only when told, and a failed run leaves nothing behind."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import pipe
from pipe.io.formats.zarr.drafts import draft_store
from tests.lang.table import noise


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("composite in.png in.png --set opacity=mask.png -o mask.png", "mask.png"),
        ("masked.py in.png -o mask.png", "mask.png"),
        ("gaussian g.zarr -o g.zarr/a.zarr", "g.zarr"),
        ("gaussian g.zarr/a.zarr -o g.zarr", "g.zarr"),
        ("gaussian in.png -o hard.png", "in.png"),
    ],
)
def test_an_input_is_safe_however_it_was_named(shell, write_filter, photo, line, read):
    write_filter(
        "masked",
        'output[x, y] = pipe.ImageParam(pipe.UInt(8), 2)[x, y] & pipe.Buffer(pipe.load("mask.png"))[x, y]',
    )
    pipe.save("mask.png", photo[..., 0])
    zarr.create_group("g.zarr").create_array("a.zarr", data=photo)
    os.link("in.png", "hard.png")
    before = pipe.load(read)
    assert "is an input" in shell(f"run {line}", 1).err
    assert_array_equal(pipe.load(read), before)


@pytest.mark.parametrize(("name", "mode"), [("a.png", 0o640), ("a.zarr", 0o700)])
def test_a_replaced_file_or_folder_keeps_its_mode_and_owner(photo, name, mode):
    pipe.save(name, photo)
    owner = (
        (1234, 1234)
        if os.geteuid() == 0
        else (os.geteuid(), os.getgroups()[-1] if os.getgroups() else os.getegid())
    )
    os.chown(name, *owner)
    os.chmod(name, mode)
    pipe.save(name, ~photo)
    status = os.stat(name)
    assert (status.st_mode & 0o777, status.st_uid, status.st_gid) == (mode, *owner)


def start(line, **options):
    command = [sys.executable, "-m", "pipe", "run", *line.split(), "--target", "reference"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    "line", ["big.npy -o out/big.png", "big.npy -o out/big.zarr", "big.npy other.npy -o out --format png"]
)
def test_sigterm_leaves_no_draft(shell, line):
    np.save("big.npy", noise((2000, 2000, 3)))
    os.link("big.npy", "other.npy")
    child = start(f"invert.py {line}")
    while not any(Path().glob("out/.pipe-*")):
        assert child.poll() is None
        time.sleep(0.001)
    child.terminate()
    child.communicate(timeout=60)
    assert child.returncode == -signal.SIGTERM
    assert not any(Path().glob("out/.pipe-*"))


TERMINATED_AT_EACH_LINE = """
import itertools, os, signal, sys
from pathlib import Path
from pipe.io import atomic

def replace():
    if sys.argv[1] == "file":
        with atomic.replacing(path) as file:
            file.write(b"new")
    else:
        with atomic.replacing_folder(path.parent) as folder:
            (folder / path.name).write_bytes(b"new")

def trace(frame, event, argument):
    if event == "line" and next(lines) == last:
        signal.raise_signal(signal.SIGTERM)
    return trace if Path(frame.f_code.co_filename).stem in ("atomic", "contextlib") else None

path = Path("out/a/b")
path.parent.mkdir(parents=True)
for last in itertools.count():
    path.write_bytes(b"old")
    if not os.fork():
        lines = itertools.count()
        sys.settrace(trace)
        replace()
        os._exit(0)
    status = os.wait()[1]
    assert sorted(Path("out").rglob("*")) == [path.parent, path], last
    print(path.read_text())
    if not status:
        break
"""


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_sigterm_at_any_line_leaves_the_old_or_the_new_and_nothing_else(kind, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", TERMINATED_AT_EACH_LINE, kind], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"old", "new"}


@pytest.mark.parametrize("was_opened", [False, True])
def test_work_that_zarr_begins_late_does_not_bring_a_draft_back(was_opened, tmp_path):
    with draft_store(tmp_path / "draft") as store:
        if was_opened:
            zarr.create_group(store)
    shutil.rmtree(tmp_path / "draft", ignore_errors=True)
    with suppress(OSError):
        zarr.create_array(store, name="a/b", data=np.ones(4))
    assert not any(tmp_path.iterdir())


def test_a_full_disk_leaves_no_draft_and_the_old_files(shell):
    np.save("big.npy", noise((300, 300, 3)))
    names = [f"out/a.{suffix}" for suffix in ("png", "tif", "jpg", "exr", "npy", "zarr")]
    Path("out").mkdir()
    for name in names:
        pipe.save(name, np.zeros((1, 1), "f4" if "exr" in name else "u1"))
    script = "import sys; from pipe.cli import main\nfor name in sys.argv[1:]:\n"
    script += "  try: main(['run', 'invert.py', 'big.npy', '--target', 'reference', '-o', name])\n"
    script += "  except SystemExit as exit: print(exit.code)"
    done = subprocess.run(
        [sys.executable, "-B", "-c", script, *names],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert done.stdout.split() == ["1"] * len(names), done.stderr
    assert sorted(map(str, Path("out").iterdir())) == sorted(names)
    assert all(pipe.load(name).shape == (1, 1) for name in names)
