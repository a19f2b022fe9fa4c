"""The native code: its vectors, its other platforms, its threads and its cache."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest

import pipe
from benchmarks import workloads
from pipe.backends.cpu.driver.jit import translate
from pipe.backends.cpu.driver.support import support_module
from pipe.backends.cpu.machine import Processor


@pytest.mark.parametrize("planar", [True, False], ids=["planar", "interleaved"])
@pytest.mark.parametrize("name", ["sharpen", "unsharp", "harris"])
def test_both_layouts_run_in_dense_vectors(name, planar):
    run = pipe.compile(workloads.load(name, pipe), "cpu")
    run(*workloads.inputs(name, (640, 480), planar=planar))
    (source,) = run.source.values()
    assert "load <" in source
    assert "store <" in source
    assert "gather" not in source
    assert "scatter" not in source


@pytest.mark.parametrize(
    ("triple", "system_call"),
    [
        ("x86_64-pc-windows-msvc", "CreateThread"),
        ("arm64-apple-macosx", "pthread_create"),
        ("aarch64-unknown-linux-gnu", "pthread_create"),
    ],
)
def test_the_thread_pool_builds_for_other_platforms(triple, system_call):
    processor = Processor(triple, "", frozenset())
    assert system_call in translate(support_module(processor), processor, assembly=True)


def test_it_needs_no_program_on_the_path(tmp_path):
    program = "import pipe; f = pipe.Func(); x = pipe.Var(); f[x] = x * x; print(f.realize([4], 'cpu'))"
    environment = os.environ | {"PATH": "", "PIPE_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"[0 1 4 9]\n"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_work_in_the_child_of_a_fork():
    x, y = pipe.vars("x y")
    f = pipe.Func()
    f[x, y] = x + y
    run = pipe.compile(f.parallel(y), pipe.Target("cpu", threads=4))
    expected = np.add.outer(np.arange(300), np.arange(200))

    def check():
        np.testing.assert_array_equal(run(size=[200, 300]), expected)

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
