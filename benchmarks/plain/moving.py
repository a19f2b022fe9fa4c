"""Jobs that only move pixels."""

from functools import partial

import cv2
import numpy as np

import pipe

from .job import HEIGHT, WIDTH, Job, image_like, noise

x, y, c = pipe.vars("x y c")


def drop_alpha() -> Job:
    image, out = noise(HEIGHT, WIDTH, 4), np.empty((HEIGHT, WIDTH, 3), np.uint8)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = src[x, y, c]
    peers = {"OpenCV": partial(cv2.cvtColor, image, cv2.COLOR_RGBA2RGB, out)}
    return Job(output.bound(c, 0, 3), [image], peers)


def swap_channels() -> Job:
    image = noise(HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = src[x, y, 2 - c]
    peers = {"OpenCV": partial(cv2.cvtColor, image, cv2.COLOR_RGB2BGR, np.empty_like(image))}
    return Job(output.bound(c, 0, 3), [image], peers)


def quarter_turn(*channels: int) -> Job:
    image, out = noise(3000, 4000, *channels), np.empty((4000, 3000, *channels), np.uint8)
    src, output, rest = image_like(image), pipe.Func("output"), [c] * len(channels)
    output[x, y, *rest] = src[y, src.height() - 1 - x, *rest]
    output.bound(x, 0, src.height()).bound(y, 0, src.width())
    return Job(output, [image], {"OpenCV": partial(cv2.rotate, image, cv2.ROTATE_90_CLOCKWISE, out)})


JOBS = {
    "drop_alpha": drop_alpha,
    "swap_channels": swap_channels,
    "turn_grey": quarter_turn,
    "turn_rgb": partial(quarter_turn, 3),
}
