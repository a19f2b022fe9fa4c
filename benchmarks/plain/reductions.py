"""Jobs that reduce many values to few."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import cv2
import numpy as np

import pipe
from tests.tolerances import LONG_SUM, Tolerance

from .job import HEIGHT, WIDTH, Call, Job, image_like, noise

Schedule = Callable[[Any, Any], None]  # of an update and its RDom

x, y, c = pipe.vars("x y c")


def maximum(dtype: Any) -> Job:
    image = noise(HEIGHT, WIDTH, dtype=dtype)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom(src)
    output[()] = pipe.maximum(src[r.x, r.y])
    peers = {"NumPy": image.max, "OpenCV": lambda: cv2.norm(image, cv2.NORM_INF)}
    return Job(output, [image], peers, as_ours=dtype)


def argmax(dtype: Any) -> Job:
    image = noise(HEIGHT, WIDTH, dtype=dtype)
    if dtype == np.uint8:  # or the first 255 is in the first row, and a peer might stop there
        np.minimum(image, 254, out=image)
        image[HEIGHT * 2 // 3, WIDTH // 3] = 255
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom(src)
    output[()] = pipe.argmax(src[r.x, r.y])

    def as_ours(place: tuple[int, int]) -> tuple[Any, ...]:
        return (*np.int32(place), image[place[::-1]])

    peers = {"NumPy": lambda: divmod(image.argmax(), WIDTH)[::-1], "OpenCV": lambda: cv2.minMaxLoc(image)[3]}
    return Job(output, [image], peers, as_ours=as_ours)


def sum_f32() -> Job:
    image = noise(HEIGHT, WIDTH, dtype=np.float32)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom(src)
    output[()] = pipe.sum(src[r.x, r.y])
    peers = {"NumPy": image.sum, "OpenCV": lambda: cv2.sumElems(image)[0]}
    return Job(output, [image], peers, Tolerance(LONG_SUM * image.sum(dtype=float)), np.float32)


def channel_sums() -> Job:
    image = noise(HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(0, src.width()), (0, src.height())])
    output[c] = pipe.sum(pipe.u32(src[r.x, r.y, c]))
    return Job(output.bound(c, 0, 3), [image], {"OpenCV": lambda: cv2.sumElems(image)[:3]}, as_ours=np.uint32)


def squared_error() -> Job:
    images = list(noise(2, HEIGHT, WIDTH))
    a, b, output = *map(image_like, images, "ab"), pipe.Func("output")
    r = pipe.RDom(a)
    output[()] = pipe.sum(pipe.u64(pipe.u16(pipe.absd(a[r.x, r.y], b[r.x, r.y])) ** 2))
    peers = {"OpenCV": lambda: cv2.norm(*images, cv2.NORM_L2SQR)}
    return Job(output, images, peers, as_ours=lambda total: np.uint64(round(total)))


def stack_maximum() -> Job:
    """The maximum along the dense axis of a stack."""
    stack, out = noise(64, 512, 512, dtype=np.float32), np.empty((64, 512), np.float32)
    src, output, z = image_like(stack), pipe.Func("output"), pipe.Var("z")
    r = pipe.RDom([(0, src.width())])
    output[y, z] = pipe.maximum(src[r, y, z])
    peers = {"NumPy": lambda: stack.max(axis=2, out=out)}
    return Job(output, [stack], peers, keywords={"size": [512, 64]}, axes="reversed")


def motion(language: ModuleType, schedule: Schedule | None) -> Any:
    """The best of 17x17 offsets for each 16x16 block. `language` is `pipe` or `halide`, which read alike."""
    a, b = (language.ImageParam(language.UInt(8), 2, name) for name in "ab")
    x, y, dx, dy = map(language.Var, ("x", "y", "dx", "dy"))
    block, search = language.RDom([(0, 16), (0, 16)]), language.RDom([(0, 17), (0, 17)])
    cost, output = language.Func("cost"), language.Func("output")
    i, j = 16 * x + block.x, 16 * y + block.y
    cost[dx, dy, x, y] = language.u16(0)
    cost[dx, dy, x, y] += language.u16(language.absd(a[i, j], b[i + dx, j + dy]))
    best = language.argmin(cost[search.x, search.y, x, y])
    output[x, y] = best[0] + 17 * best[1]
    if schedule:
        schedule(cost.compute_at(output, x).update(), block)
    return [a, b], output


def by_rows(update: Any, block: Any) -> None:
    update.atomic().vectorize(block.x).unroll(block.y)


def by_blocks(update: Any, block: Any) -> None:
    update.atomic().vectorize(block.x).vectorize(block.y)


def block_matching(both: Schedule | None = None) -> Job:
    """Halide has two hand schedules and pipe has none, unless one is given for `both`."""
    import halide as hl

    blocks = [120, 68]
    images, out = list(noise(2, 16 * blocks[1] + 16, 16 * blocks[0] + 16)), np.empty(blocks[::-1], np.int32)
    target = hl.get_host_target()
    target.set_features([hl.TargetFeature.JIT, hl.TargetFeature.NoAsserts, hl.TargetFeature.NoBoundsQuery])

    def halide(schedule: Schedule) -> Call:
        inputs, output = motion(hl, schedule)
        call = partial(output.compile_to_callable(inputs, target), *map(hl.Buffer, [*images, out]))
        return lambda: call() or out

    schedules = [both] if both else [by_rows, by_blocks]
    peers = {f"Halide, {each.__name__.replace('_', ' ')}": halide(each) for each in schedules}
    return Job(motion(pipe, both)[1], images, peers, keywords={"size": blocks})


JOBS = {
    "maximum_u8": partial(maximum, np.uint8),
    "maximum_f32": partial(maximum, np.float32),
    "argmax_u8": partial(argmax, np.uint8),
    "argmax_f32": partial(argmax, np.float32),
    "sum_f32": sum_f32,
    "channel_sums": channel_sums,
    "squared_error": squared_error,
    "stack_maximum": stack_maximum,
    "block_matching": block_matching,
}
