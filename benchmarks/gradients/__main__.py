"""Time five layers, forward plus backward, beside eager and compiled PyTorch. Results are checked."""

import argparse
import multiprocessing
import statistics
import sys

import pipe.torch
from benchmarks import report
from benchmarks.gradients import LAYERS
from benchmarks.gradients.measure import fill_cache, measure


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gradients", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", choices=LAYERS, nargs="+", default=list(LAYERS))
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile")
    options = parser.parse_args(argv)
    batch, side = (4, 512) if options.device == "cpu" else (8, 1024)
    jobs = [(name, options.device, batch, side, not options.quick) for name in options.only]
    if options.device == "cpu":
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
            processes.starmap(fill_cache, [job[:-1] for job in jobs], 1)
            rows, speeds = zip(*processes.starmap(measure, jobs, 1))
    else:
        rows, speeds = zip(*(measure(*job) for job in jobs))
    print(
        f"On {pipe.Target(options.device).device_name}, {batch} images of {side}x{side}; best times in ms.\n"
    )
    print(f"{report.markdown(rows)}\n\nGeometric mean: {report.ratio(statistics.geometric_mean(speeds))}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
