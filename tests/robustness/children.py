"""Runs a function of a test module in a new process, where it may crash, hang, be capped or be killed."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def command(function, *args):
    module = ".".join(Path(inspect.getfile(function)).relative_to(ROOT).with_suffix("").parts)
    program = f"from {module} import {function.__name__} as f; f(*{args!r})"
    return [sys.executable, "-X", "faulthandler", "-c", program]


def start(function, *args, under=(), **environment):
    return subprocess.Popen(
        [*under, *command(function, *args)],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(child, seconds=120, harmless="", status=0):
    """What a child printed. It must end by itself, with this status and no complaint."""
    try:
        printed, complaints = child.communicate(timeout=seconds)
    finally:
        child.kill()
    complaints = re.sub(harmless, "", complaints)
    assert child.returncode == status and not complaints, f"exit {child.returncode}\n{printed}\n{complaints}"
    return printed


def run(function, *args, **options):
    return finish(start(function, *args, **options))


def status(field):
    """A number about this process, from Linux. Sizes are in bytes."""
    words = Path("/proc/self/status").read_text().split(f"\n{field}:")[1].split()
    return int(words[0]) << 10 * (words[1] == "kB")


def cap_memory(more):
    """Lets this process map only so many more bytes. None lifts the cap."""
    import resource

    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (hard if more is None else status("VmSize") + more, hard))
