"""Reads the CPU quota that a container or a service manager sets through Linux's control groups.

Exports do the same in C, in `export/templates/processors.c`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""By the kind of file system. Together they hold the time that a group may use, and its period."""


def _lines(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).strip().split("\n")


def _groups(process: Path) -> Iterator[tuple[str, Path]]:
    """The kind and the folder of each group that limits a process: its own, and all that enclose it."""
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(process / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, _ = line.split(" ")
        if kind in own:
            # A container mounts only its own part of the tree.
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            yield from ((kind, Path(mount_point, each)) for each in (inner, *inner.parents))


def cpu_quota(process: Path = Path("/proc/self")) -> int | None:
    """How many processors' worth of time a process may use, rounded up, or None if there is no limit."""
    quotas = []
    with suppress(OSError, ValueError):
        for kind, folder in _groups(process):
            with suppress(OSError, ValueError):  # A group with no quota has no file, or says "max" or -1.
                text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[kind])
                time, period = map(int, text.split())
                if time > 0 and period > 0:
                    quotas.append(math.ceil(time / period))
    return min(quotas, default=None)
