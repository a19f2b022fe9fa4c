"""Temporal denoising of video: averages each frame with the ones before it, except where something moves.

`denoise(frames)` gives the cleaned frames. Run as a program, it tries that on noisy copies of a photo.
"""

import itertools
from pathlib import Path

import numpy as np

import pipe

x, y, c = pipe.vars("x y c")
frame = pipe.ImageParam(pipe.UInt(8), 3, "frame")
before = pipe.ImageParam(pipe.Float(32), 3, "before")
noise = pipe.Param(pipe.Float(32), "noise", 10.0)

# Something moves where a patch has changed by more than noise would explain.
change, average, output = pipe.funcs("change average output")
change[x, y, c] = frame[x, y, c] - before[x, y, c]
edge = pipe.BoundaryConditions.repeat_edge(change, [(0, frame.width()), (0, frame.height())])
motion = sum(abs(edge[x + i, y + j, c]) for i in (-1, 0, 1) for j in (-1, 0, 1)) / (9 * noise)

# The average is kept in floats, since bytes would round small changes away.
average[x, y, c] = before[x, y, c] + change[x, y, c] * pipe.clamp(motion - 1, 0.1, 1.0)
output[x, y, c] = pipe.u8_sat(average[x, y, c] + 0.5)


def denoise(frames, target="auto", **params):
    frames, run = iter(frames), pipe.compile([output, average], target)
    first = next(frames)
    start = first.astype(np.float32)
    for clean, _ in run.map(itertools.chain([first], frames), feedback={"before": 1}, before=start, **params):
        yield clean


if __name__ == "__main__":
    photo, rng = pipe.load(Path(__file__).parents[1] / "photo.jpg"), np.random.default_rng(0)
    video = [np.clip(photo + rng.normal(0, 10, photo.shape), 0, 255).astype(np.uint8) for _ in range(30)]
    *_, last = denoise(video)
    for name, image in (("noisy", video[-1]), ("denoised", last)):
        print(f"{name}: {np.std(image - photo.astype(float)):.1f} levels from the photo")
