"""Random pipelines of the kinds that people write, on which the CPU's scheduler is fitted and judged.

job = generated(7)
print(job.compile().explain())
"""

import random

import numpy as np

import pipe

from ..plain.job import Job, image_like, noise
from .steps import LAST_STEPS, STEPS, Chain, Value

FIRST_UNSEEN = 1000
"""The scheduler was developed and fitted on the seeds below this one."""

# The extents, x first. Only the "interleaved" array has its axes in another order than the reverse.
_INPUTS = {
    "grey": lambda pick: pick([(1920, 1080), (1280, 720), (1000, 1000), (2048, 1024), (4000, 3000)]),
    "interleaved": lambda pick: (
        *pick([(1280, 720), (1000, 750), (1024, 1024), (3000, 2000)]),
        pick([3, 3, 4]),
    ),
    "planar": lambda pick: (*pick([(1280, 720), (1000, 750), (1024, 1024), (1536, 2560)]), 3),
    "volume": lambda pick: pick([(128, 128, 96), (200, 150, 60), (256, 256, 32)]),
    "bands": lambda pick: (pick([16, 24, 32, 64]), *pick([(160, 120), (200, 200)])),
}


def generated(seed: int, is_estimated: bool = False) -> Job:
    """If it `is_estimated`, the scheduler is told the sizes of the arrays, and need not guess them."""
    rng = random.Random(seed)
    kind = rng.choice([*_INPUTS, "grey", "interleaved"])
    extents, dtype = (
        _INPUTS[kind](rng.choice),
        rng.choice([np.uint8, np.uint8, np.float32, np.float32, np.uint16]),
    )
    shape = (extents[1], extents[0], extents[2]) if kind == "interleaved" else extents[::-1]
    image = noise(*shape, dtype=np.float32) if dtype == np.float32 else noise(*shape).astype(dtype)
    src = image_like(image)
    channels = {"interleaved": 2, "planar": 2, "bands": 0}.get(kind)
    chain = Chain(rng, channels)
    value = Value(lambda *at: src[at], extents, dtype)
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 5])):
        chain.earlier.append(value)
        value = rng.choice(STEPS)(chain, value)
    if rng.random() < 0.2:
        value = rng.choice(LAST_STEPS)(chain, value)

    output, at = pipe.Func("output"), pipe.vars("x y z")[: len(value.extents)]
    output[at] = value.read(*at)
    for name, extent in zip(at, value.extents):
        output.bound(name, 0, extent) if extent <= 4 else None
    for array, sizes in [(src, extents), (output, value.extents)] * is_estimated:
        array.set_estimates([(0, size) for size in sizes])
    axes = "image" if kind == "interleaved" else "reversed"
    return Job(output, [image], keywords={"size": list(value.extents)}, axes=axes)
