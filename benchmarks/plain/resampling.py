"""Jobs that weigh nearby pixels of interleaved 8-bit RGB."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

import pipe
from tests.tolerances import ONE_STEP

from .job import HEIGHT, WIDTH, Call, Job, image_like, noise

x, y, c = pipe.vars("x y c")


def _either_way(call: Callable[..., np.ndarray]) -> dict[str, Call]:
    return {"OpenCV": call, "OpenCV, approximate": partial(call, hint=cv2.ALGO_HINT_APPROX)}


def _cubic(distance: pipe.Expr) -> pipe.Expr:
    """Keys's kernel with a = -0.75, as in OpenCV."""
    t = pipe.abs(distance)
    return pipe.select(t < 1, (1.25 * t - 2.25) * t * t + 1, ((3.75 - 0.75 * t) * t - 6) * t + 3)


def cubic_to_4k() -> Job:
    image, out = noise(HEIGHT, WIDTH, 3), np.empty((2 * HEIGHT, 2 * WIDTH, 3), np.uint8)
    src, (wide, output) = image_like(image), pipe.funcs("wide output")
    edge = pipe.BoundaryConditions.repeat_edge(src)

    def taps(v: pipe.Var) -> list[tuple[pipe.Expr, pipe.Expr]]:
        place = (v + 0.5) / 2 - 0.5
        first = pipe.i32(pipe.floor(place)) - 1
        return [(first + i, _cubic(place - (first + i))) for i in range(4)]

    wide[x, y, c] = sum(weight * edge[i, y, c] for i, weight in taps(x))
    output[x, y, c] = pipe.u8_sat(sum(weight * wide[x, j, c] for j, weight in taps(y)) + 0.5)
    size = [2 * WIDTH, 2 * HEIGHT]
    peers = {"OpenCV": partial(cv2.resize, image, size, out, interpolation=cv2.INTER_CUBIC)}
    return Job(output, [image], peers, ONE_STEP, keywords={"size": size})


def rotate() -> Job:
    """Bilinear, about the centre, by an angle that is a Param."""
    image, radians = noise(HEIGHT, WIDTH, 3), 0.3
    src, angle, output = image_like(image), pipe.Param(pipe.Float(32), "angle"), pipe.Func("output")
    edge = pipe.BoundaryConditions.repeat_edge(src)
    middle_x, middle_y = src.width() / 2.0, src.height() / 2.0
    u = pipe.cos(angle) * (x - middle_x) + pipe.sin(angle) * (y - middle_y) + middle_x
    v = pipe.cos(angle) * (y - middle_y) - pipe.sin(angle) * (x - middle_x) + middle_y
    i, j = pipe.i32(pipe.floor(u)), pipe.i32(pipe.floor(v))
    rows = (pipe.lerp(pipe.f32(edge[i, k, c]), pipe.f32(edge[i + 1, k, c]), u - i) for k in (j, j + 1))
    output[x, y, c] = pipe.u8(pipe.lerp(*rows, v - j) + 0.5)

    matrix = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), math.degrees(radians), 1)
    flags, out = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, np.empty_like(image)
    warp = partial(cv2.warpAffine, image, matrix, (WIDTH, HEIGHT), out, flags, cv2.BORDER_REPLICATE)
    return Job(output, [image], _either_way(warp), ONE_STEP, keywords={"angle": radians})


def gaussian_param() -> Job:
    """Sigma is a Param, and the call does not use its default."""
    image = noise(HEIGHT, WIDTH, 3)
    src, sigma = image_like(image), pipe.Param(pipe.Float(32), "sigma", 1.0)
    edge, radius = pipe.BoundaryConditions.repeat_edge(src), pipe.i32(pipe.ceil(3 * sigma))
    r = pipe.RDom([(-radius, 2 * radius + 1)])
    bell, weight, columns, output = pipe.funcs("bell weight columns output")
    bell[x] = pipe.exp(-x * x / (2 * sigma * sigma))
    weight[x] = bell[x] / pipe.sum(bell[r])
    columns[x, y, c] = pipe.sum(weight[r] * edge[x, y + r, c])
    output[x, y, c] = pipe.u8_sat(pipe.sum(weight[r] * columns[x + r, y, c]) + 0.5)

    blur = partial(
        cv2.GaussianBlur, image, (13, 13), 2, np.empty_like(image), borderType=cv2.BORDER_REPLICATE
    )
    return Job(output, [image], _either_way(blur), ONE_STEP, keywords={"sigma": 2.0})


JOBS = {"cubic_to_4k": cubic_to_4k, "rotate": rotate, "gaussian_param": gaussian_param}
