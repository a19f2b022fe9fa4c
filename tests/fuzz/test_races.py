"""Kernels under Oclgrind, which sees the races that a CPU driver hides."""

import shutil
import subprocess
import sys

import pytest

SHARED_UPDATE = """
import pipe
x, y = pipe.vars("x y")
total, f = pipe.funcs("total f")
r = pipe.RDom([(0, pipe.Param(pipe.Int(32), "count", 3))])
total[x, y] = x, 0
total[x, y] = total[x, y][0] + r * y, total[x, y][0]
f[x, y] = total[x, y][0] + total[x + 1, y][1]
f.gpu_tile(x, y, "xi", "yi", 4, 2)
total.compute_at(f, x).gpu_threads(x, y).update(0).gpu_threads(x)
run = pipe.compile(f, pipe.Target("opencl", device="Oclgrind"))
assert run(size=[5, 3]).tolist() == [[2 * i + 1 + 4 * j for i in range(5)] for j in range(3)]
assert run.placement["total"] == "opencl"
"""


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
def test_idle_work_items_keep_off_local_memory(tmp_path):
    log = tmp_path / "log"
    subprocess.run(
        ["oclgrind", "--data-races", "--log", log, sys.executable, "-c", SHARED_UPDATE], check=True
    )
    assert log.read_text() == ""
