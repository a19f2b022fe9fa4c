"""A container's CPU quota, read from made-up control groups by Python and by exported C."""

import os
import sys
from functools import partial
from importlib.resources import files

import pytest

import pipe
from pipe.backends.cpu import machine
from pipe.backends.cpu.quota import cpu_quota
from tests.export import pipelines
from tests.export.running import SANITIZERS, WARNINGS, Job, shell

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")

HOST_CORES = 64
COUNTER = f"""
#define _GNU_SOURCE
#define PIPE_PROCESS_FOLDER "."
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#undef CPU_COUNT
#define CPU_COUNT(allowed) {HOST_CORES}
#include "processors.c"
int main(void) {{ printf("%d", count_processors()); }}
"""

# The process's group, the part of the tree that is mounted, each folder's quota in processors, and the count.
CASES = {
    "none": ("/", "/", {".": None}, HOST_CORES),
    "the container's own": ("/", "/", {".": 2}, 2),
    "a fraction": ("/", "/", {".": 2.5}, 3),
    "less than one": ("/", "/", {".": 0.1}, 1),
    "more than the host has": ("/", "/", {".": 100}, HOST_CORES),
    "a service's": ("/system/my job:1", "/", {"system": None, "system/my job:1": 4, "other": 1}, 4),
    "an enclosing group's": ("/pod/app/task", "/", {"pod": 3, "pod/app": 8, "pod/app/task": None}, 3),
    "mounted from its own group": ("/docker/1f", "/docker/1f", {".": 2, "docker/1f": 1}, 2),
    "nested in such a mount": ("/docker/1f/job", "/docker/1f", {".": 6, "job": 5}, 5),
    "outside the mount": ("/docker/1f0/job", "/docker/1f", {".": 6, "job": 1}, 6),
}


def make_groups(folder, version, group, root, quotas):
    """Writes the files that /proc/self would have, and the groups that they point to."""
    for name, quota in quotas.items():
        (inner := folder / "groups" / name).mkdir(parents=True, exist_ok=True)
        time = quota and round(quota * 50000)
        if version == 2:
            (inner / "cpu.max").write_text(f"{time or 'max'} 50000\n")
        else:
            (inner / "cpu.cfs_quota_us").write_text(f"{time or -1}\n")
            (inner / "cpu.cfs_period_us").write_text("50000\n")
    own = f"0::{group}" if version == 2 else f"3:cpuset:/other\n2:cpuacct,cpu:{group}\n0::/"
    kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpuacct,cpu"
    (folder / "cgroup").write_text(own + "\n")
    (folder / "mountinfo").write_bytes(
        b"21 1 8:1 / /caf\xe9\\040disk rw - ext4  rw\n"
        + f"30 21 0:26 {root} {folder}/groups rw shared:4 - {kind}\n".encode()
    )


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counter")
    (folder / "main.c").write_text(COUNTER)
    templates = files("pipe.export") / "templates"
    shell("gcc", "-std=c99", *WARNINGS, *SANITIZERS, "-I", templates, "main.c", folder=folder)
    return folder / "a.out"


@pytest.fixture
def on_a_large_host(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(HOST_CORES))
    monkeypatch.setattr(machine, "_quota", partial(cpu_quota, tmp_path))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("case", CASES)
def test_the_tightest_quota_counts(case, version, tmp_path, counter, on_a_large_host):
    *groups, expected = CASES[case]
    make_groups(tmp_path, version, *groups)
    assert pipe.devices()[0].limits["cores"] == expected
    assert int(shell(counter, folder=tmp_path)) == expected


@pytest.mark.parametrize("spoiled", ["cgroup", "mountinfo", "groups/cpu.max"])
@pytest.mark.parametrize("text", [None, "", "0 0\n", "- cgroup2 -\n"])
def test_files_that_are_missing_or_strange_set_no_limit(spoiled, text, tmp_path, counter, on_a_large_host):
    make_groups(tmp_path, 2, "/", "/", {".": 2})
    (tmp_path / spoiled).unlink() if text is None else (tmp_path / spoiled).write_text(text)
    assert machine.cores() == int(shell(counter, folder=tmp_path)) == HOST_CORES


@pytest.mark.parametrize(("options", "threads"), [("0", 1), (".threads=3", 3)])
def test_an_export_keeps_to_the_quota_unless_told_otherwise(options, threads, tmp_path):
    make_groups(tmp_path, 2, "/", "/", {".": 1})
    output, flags = pipelines.shift().parallel(pipelines.y), [f'-DPIPE_PROCESS_FOLDER="{tmp_path}"']
    with Job(output, tmp_path / "export", "cpu", options=options, flags=flags) as job:
        job(pipelines.image((50, 60), "u2"), step=0)
        assert len(os.listdir(f"/proc/{job.pid}/task")) == threads
