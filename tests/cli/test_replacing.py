"""Inputs are replaced only when told, and a failed run leaves nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import pipe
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
