"""A new process's way to its first result. `python -m benchmarks.overheads` runs it, and reads the times."""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from . import workloads


def _result(way: str, name: str, images: list[np.ndarray]) -> Any:
    if way == "pipe":
        import pipe

        return pipe.compile(workloads.load(name, pipe), "cpu")(*images)
    from . import halide_adapter
    from .halide_schedules import SCHEDULES

    with halide_adapter.halide_arithmetic(), halide_adapter.constant_params():
        run = halide_adapter.compile(workloads.load(name, halide_adapter), checks=False)
    run.schedule(SCHEDULES[name]) if way == "by_hand" else run.autoschedule(*images)
    return run(*images)


def main(way: str, name: str, folder: Path) -> None:
    image = np.load(folder / "in.npy")
    images = [np.moveaxis(image, 0, -1) if image.ndim == 3 else image]
    start = time.time()
    result = _result(way, name, images)
    print(start, time.time())
    np.save(folder / "out.npy", result)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
