"""Runs filters on noise, and checks them against what another library gives."""

import numpy as np

import pipe
from tests.tolerances import FILTERS

u8, u16, f32 = np.uint8, np.uint16, np.float32
RGB, GREY = (23, 70, 3), (23, 70)  # wide enough for a vector between the edges
KINDS = [(u8, RGB), (u16, GREY), (f32, RGB)]
KIND_NAMES = ["u8-rgb", "u16-grey", "f32-rgb"]


def white(dtype):
    return 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max


def noise(dtype, shape, seed=0):
    """With the type's extremes in it."""
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.uniform(-0.05, 1.05, shape).clip(0, 1).astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    margin = (high - low) // 20
    return random.integers(low - margin, high + margin, shape).clip(low, high).astype(dtype)


def as_type(values, dtype):
    """Rounded as the filters round."""
    if np.dtype(dtype).kind == "f":
        return np.asarray(values, dtype)
    return np.floor(values + 0.5).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def each_channel(function, image):
    return function(image) if image.ndim == 2 else np.dstack([function(p) for p in np.moveaxis(image, 2, 0)])


def compiled(build, *images, target="cpu"):
    inputs = [pipe.ImageParam(image.dtype, image.ndim, f"image{n}") for n, image in enumerate(images)]
    return pipe.compile(build(*inputs), target)


def apply(build, *images, target="cpu", **params):
    run = compiled(build, *images, target=target)
    result = run(*images, **params)
    if target != "reference":
        assert set(run.placement.values()) - {"inline"} == {target}
    return result


def close(actual, expected, kind="rounding"):
    FILTERS[kind][expected.dtype.name].check(actual, expected)


def real(name, value):
    return pipe.Param(pipe.Float(32), name, value)


def whole(name, value):
    return pipe.Param(pipe.Int(32), name, value)
