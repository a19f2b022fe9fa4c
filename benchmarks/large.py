"""A 6 GB image, zarr to zarr: the time and peak memory of a Gaussian in pipe and in dask-image.

    python -m benchmarks.large FOLDER

The image is made in FOLDER if it is not there, and kept. The results need twice its size again, and are
removed. Each contestant runs in its own process, on dask's threads; its time includes compiling.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import zarr

import pipe
from tests.tolerances import LARGE_GAUSSIAN

SHAPE = (40960, 36864)
CHUNK = 2048
SIGMA, RADIUS = 2.0, 8  # SciPy's own radius for this sigma
BINS = 256
MOST_BYTES = 10**9

x, y, i = pipe.vars("x y i")


def gaussian(image):
    return pipe.filters.gaussian(image, SIGMA, size=2 * RADIUS + 1, mode="reflect").realize(target="cpu")


def peer_gaussian(image):
    from dask_image.ndfilters import gaussian_filter

    return gaussian_filter(image, SIGMA, mode="reflect", truncate=RADIUS / SIGMA)


def equalise(image):
    src = pipe.ImageParam(pipe.Float(32), 2, "src")
    pixel, level = pipe.RDom(src), pipe.RDom([(0, BINS)])
    counts, below, output = pipe.funcs("counts below output")
    counts[pipe.u8(src[pixel.x, pixel.y] * BINS)] += pipe.i64(1)
    below[i] = pipe.sum(pipe.select(level < i, counts[level], 0))
    output[x, y] = pipe.u8(below[pipe.u8(src[x, y] * BINS)] * BINS // below[BINS])
    return pipe.compile(output, "cpu")(image)


CONTESTANTS = {"pipe Gaussian": gaussian, "dask-image Gaussian": peer_gaussian, "pipe equalise": equalise}


def store(array, path):
    options = {"shape": array.shape, "chunks": (CHUNK, CHUNK), "dtype": array.dtype, "compressors": None}
    # Otherwise zarr first compares each chunk with its fill value.
    config = {"write_empty_chunks": True}
    da.store(array, zarr.create_array(path, overwrite=True, config=config, **options), lock=False)


def prepare(path, shape):
    if not path.exists():
        noise = da.random.default_rng(0).random(shape, np.float32, chunks=CHUNK)
        store(noise * noise, path.with_suffix(".draft"))
        path.with_suffix(".draft").rename(path)


def compete(name, source, result):
    start = time.perf_counter()
    store(CONTESTANTS[name](da.from_zarr(source)), result)
    seconds, unit = time.perf_counter() - start, 1 if sys.platform == "darwin" else 1024
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit]))


def check(source, ours, peers, equalised):
    """Compares every pixel, a chunk at a time."""
    source, ours, peers, equalised = map(da.from_zarr, (source, ours, peers, equalised))
    worst = abs(ours - peers).max().compute()
    LARGE_GAUSSIAN.check(np.asarray(worst), np.zeros_like(worst), "the Gaussians")

    def levels(block):
        return (block * BINS).astype(np.uint8)

    def count(block):
        return np.bincount(levels(block).ravel(), minlength=BINS)[None, None]

    counts = source.map_blocks(count, new_axis=2, chunks=(1, 1, BINS), dtype=np.int64).sum((0, 1)).compute()
    table = ((counts.cumsum() - counts) * BINS // counts.sum()).astype(np.uint8)
    if (
        not (source.map_blocks(lambda block: table[levels(block)], dtype=np.uint8) == equalised)
        .all()
        .compute()
    ):
        raise AssertionError("the equalised image is wrong")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shrink", type=int, default=1, help="divide each side by this, for a trial")
    parser.add_argument("--prepare", action="store_true", help="only make the image")
    parser.add_argument("--contestant", choices=CONTESTANTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    height, width = (side // options.shrink for side in SHAPE)
    source = options.folder / f"noise-{width}x{height}.zarr"
    results = {name: options.folder / f"{name}.zarr" for name in CONTESTANTS}
    if options.contestant:
        return compete(options.contestant, source, results[options.contestant])
    # A child's peak memory starts from its parent's, so the parent does no work until they are done.
    if options.prepare:
        return prepare(source, (height, width))
    command = [sys.executable, "-m", "benchmarks.large", options.folder, f"--shrink={options.shrink}"]
    subprocess.run([*command, "--prepare"], check=True)
    print(f"{width} x {height} float32, {4e-9 * width * height:.2f} GB, raw chunks of {CHUNK} x {CHUNK}")
    print("\n| Job | Seconds | Peak memory (MB) |\n| --- | --- | --- |", flush=True)
    try:
        peaks = {}
        for name in CONTESTANTS:
            os.sync()  # so that none pays for another's writes
            seconds, peaks[name] = json.loads(subprocess.check_output([*command, f"--contestant={name}"]))
            print(f"| {name} | {seconds:.1f} | {peaks[name] / 1e6:.0f} |", flush=True)
        check(source, *results.values())
    finally:
        for path in results.values():
            shutil.rmtree(path, ignore_errors=True)
    print("\nEvery pixel is right.")
    if over := [name for name, peak in peaks.items() if name.startswith("pipe") and peak >= MOST_BYTES]:
        sys.exit(f"Over 1 GB of memory: {', '.join(over)}")


if __name__ == "__main__":
    main()
