"""Twenty jobs of a few lines that were written after the scheduler, as a new user would write them."""

from functools import partial

import cv2
import numpy as np

import pipe
from tests.tolerances import ONE_STEP, Tolerance

from .job import HEIGHT, WIDTH, Job, image_like, noise

x, y, z, c, n = pipe.vars("x y z c n")
floats, repeat_edge = partial(noise, dtype=np.float32), pipe.BoundaryConditions.repeat_edge


def mirror() -> Job:
    image, out = noise(2, HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = src[src.width() - 1 - x, y, c]
    return Job(output, [image], {"OpenCV": partial(cv2.flip, image, 1, out)})


def add_alpha() -> Job:
    image, out = noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH, 4)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = pipe.select(c == 3, 255, src[x, y, pipe.min(c, 2)])
    peers = {"OpenCV": partial(cv2.cvtColor, image, cv2.COLOR_RGB2RGBA, out)}
    return Job(output.bound(c, 0, 4), [image], peers)


def cross_fade() -> Job:
    first, second, out = noise(3, HEIGHT, WIDTH, 3)
    a, b, output = image_like(first, "a"), image_like(second, "b"), pipe.Func("output")
    output[x, y, c] = pipe.u8(0.3 * a[x, y, c] + 0.7 * b[x, y, c] + 0.5)
    peers = {"OpenCV": partial(cv2.addWeighted, first, 0.3, second, 0.7, 0, out)}
    return Job(output, [first, second], peers, ONE_STEP)


def colour_range() -> Job:
    image, out, low, high = noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH), (20, 60, 90), (180, 200, 250)
    src, output = image_like(image), pipe.Func("output")
    red, green, blue = ((src[x, y, i] >= low[i]) & (src[x, y, i] <= high[i]) for i in range(3))
    output[x, y] = pipe.u8(pipe.select(red & green & blue, 255, 0))
    return Job(output, [image], {"OpenCV": partial(cv2.inRange, image, low, high, out)})


def premultiply() -> Job:
    image, out = noise(2, HEIGHT, WIDTH, 4)
    src, output = image_like(image), pipe.Func("output")
    scaled = pipe.u8((pipe.u16(src[x, y, c]) * src[x, y, 3] + 127) // 255)
    output[x, y, c] = pipe.select(c == 3, src[x, y, 3], scaled)
    return Job(output, [image], {"OpenCV": partial(cv2.cvtColor, image, cv2.COLOR_RGBA2mRGBA, out)})


def row_minima() -> Job:
    image = noise(HEIGHT, WIDTH).astype(np.int16)
    src, output = image_like(image), pipe.Func("output")
    output[y] = pipe.minimum(src[pipe.RDom([(0, src.width())]), y])
    peers = {"NumPy": partial(image.min, 1), "OpenCV": lambda: cv2.reduce(image, 1, cv2.REDUCE_MIN)[:, 0]}
    return Job(output, [image], peers)


def best_class() -> Job:
    """The planes of a segmentation network's scores, to labels."""
    scores = floats(21, 512, 512)
    src, output = image_like(scores), pipe.Func("output")
    output[x, y] = pipe.u8(pipe.argmax(src[x, y, pipe.RDom([(0, 21)])])[0])
    return Job(output, [scores], {"NumPy": partial(scores.argmax, 0)}, as_ours=np.uint8, axes="reversed")


def centre_of_mass() -> Job:
    image = floats(HEIGHT, WIDTH)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom(src)
    mass = src[r.x, r.y]
    output[()] = pipe.sum(mass * r.x) / pipe.sum(mass), pipe.sum(mass * r.y) / pipe.sum(mass)

    def opencv() -> tuple[np.float32, ...]:
        moments = cv2.moments(image)
        return tuple(np.float32(moments[name] / moments["m00"]) for name in ("m10", "m01"))

    return Job(output, [image], {"OpenCV": opencv}, Tolerance(0.02), as_ours=tuple)


def joint_histogram() -> Job:
    image = noise(HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(0, src.width()), (0, src.height())])
    output[x, y] = 0
    output[src[r.x, r.y, 1] // 8, src[r.x, r.y, 0] // 8] += 1
    peers = {"OpenCV": partial(cv2.calcHist, [image], [0, 1], None, [32, 32], [0, 256, 0, 256])}
    return Job(output, [image], peers, as_ours=np.int32, keywords={"size": [32, 32]})


def row_sums_so_far() -> Job:
    image, out = noise(HEIGHT, WIDTH), np.empty((HEIGHT, WIDTH), np.int32)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(1, src.width() - 1)])
    output[x, y] = pipe.i32(src[x, y])
    output[r, y] += output[r - 1, y]
    return Job(output, [image], {"NumPy": partial(np.cumsum, image, 1, np.int32, out)})


def laplacian() -> Job:
    image, out = noise(HEIGHT, WIDTH), np.empty((HEIGHT, WIDTH), np.int16)
    edge, (wide, output) = repeat_edge(image_like(image)), pipe.funcs("wide output")
    wide[x, y] = pipe.i16(edge[x, y])
    output[x, y] = wide[x - 1, y] + wide[x + 1, y] + wide[x, y - 1] + wide[x, y + 1] - 4 * wide[x, y]
    peers = {"OpenCV": partial(cv2.Laplacian, image, cv2.CV_16S, out, borderType=cv2.BORDER_REPLICATE)}
    return Job(output, [image], peers)


def pyramid_down() -> Job:
    image, out, taps = noise(HEIGHT, WIDTH, 3), noise(HEIGHT // 2, WIDTH // 2, 3), (1, 4, 6, 4, 1)
    edge, (rows, output) = repeat_edge(image_like(image)), pipe.funcs("rows output")
    rows[x, y, c] = sum(w * pipe.u16(edge[2 * x + i - 2, y, c]) for i, w in enumerate(taps))
    output[x, y, c] = pipe.u8((sum(w * rows[x, 2 * y + i - 2, c] for i, w in enumerate(taps)) + 128) >> 8)
    peers = {"OpenCV": partial(cv2.pyrDown, image, out, borderType=cv2.BORDER_REPLICATE)}
    return Job(output, [image], peers, keywords={"size": [WIDTH // 2, HEIGHT // 2, 3]})


def triple_pixels() -> Job:
    image, out = noise(360, 640, 3), noise(HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = src[x // 3, y // 3, c]
    peers = {
        "OpenCV": partial(cv2.resize, image, (WIDTH, HEIGHT), out, interpolation=cv2.INTER_NEAREST_EXACT)
    }
    return Job(output, [image], peers, keywords={"size": [WIDTH, HEIGHT, 3]})


def follow_a_map() -> Job:
    image, out = noise(2, HEIGHT, WIDTH, 3)
    down, across = np.indices((HEIGHT, WIDTH))
    places = np.int16(np.dstack([across + 9 * np.sin(down / 40), down + 9 * np.sin(across / 40)]))
    src, to, output = image_like(image), image_like(places, "to"), pipe.Func("output")
    output[x, y, c] = repeat_edge(src)[to[x, y, 0], to[x, y, 1], c]
    peers = {"OpenCV": partial(cv2.remap, image, places, None, cv2.INTER_NEAREST, out, cv2.BORDER_REPLICATE)}
    return Job(output, [image, places], peers, keywords={"size": [WIDTH, HEIGHT, 3]})


def false_colour() -> Job:
    image, out, colours = noise(HEIGHT, WIDTH), noise(HEIGHT, WIDTH, 3), noise(256, 3, seed=1)
    src, palette, output = image_like(image), image_like(colours, "palette"), pipe.Func("output")
    output[x, y, c] = palette[c, src[x, y]]
    peers = {"OpenCV": partial(cv2.applyColorMap, image, colours[:, None], out)}
    return Job(output.bound(c, 0, 3), [image, colours], peers)


def to_polar() -> Job:
    across, down = floats(2, HEIGHT, WIDTH) - 0.5
    u, v, output = image_like(across, "u"), image_like(down, "v"), pipe.Func("output")
    angle = pipe.atan2(v[x, y], u[x, y])
    output[x, y] = pipe.hypot(u[x, y], v[x, y]), pipe.select(angle < 0, angle + 2 * np.pi, angle)
    peers = {"OpenCV, approximate": partial(cv2.cartToPolar, across, down, *floats(2, HEIGHT, WIDTH))}
    return Job(output, [across, down], peers, Tolerance(5e-3), as_ours=tuple)


def decibels() -> Job:
    image, out = floats(2, HEIGHT, WIDTH) + 0.01
    src, output = image_like(image), pipe.Func("output")
    output[x, y] = 20 * pipe.log(src[x, y]) / np.log(10)
    peers = {"NumPy": lambda: np.multiply(np.log10(image, out=out), 20, out=out)}
    return Job(output, [image], peers, Tolerance(1e-4))


def layer_norm() -> Job:
    tokens, out = floats(2, 4096, 384)
    src, (mean, spread, output) = image_like(tokens), pipe.funcs("mean spread output")
    k = pipe.RDom([(0, src.width())])
    mean[y] = pipe.sum(src[k, y]) / src.width()
    spread[y] = pipe.sqrt(pipe.sum((src[k, y] - mean[y]) ** 2) / src.width())
    output[x, y] = (src[x, y] - mean[y]) / spread[y]

    def numpy() -> np.ndarray:
        np.subtract(tokens, tokens.mean(1, keepdims=True), out=out)
        return np.divide(out, np.sqrt(np.vecdot(out, out) / 384)[:, None], out=out)

    return Job(output, [tokens], {"NumPy": numpy}, Tolerance(1e-4))


def tall_product() -> Job:
    left, right, out = floats(8192, 200), floats(200, 40), floats(8192, 40)
    a, b, output = image_like(left, "a"), image_like(right, "b"), pipe.Func("output")
    k = pipe.RDom([(0, a.width())])
    output[x, y] += a[k, y] * b[x, k]
    peers = {"BLAS": partial(np.matmul, left, right, out=out)}
    return Job(output, [left, right], peers, Tolerance(5e-4), keywords={"size": [40, 8192]})


def pixel_shuffle() -> Job:
    """Four planes of a network's result, to one of twice the size."""
    planes, out = floats(12, 360, 640), floats(3, 360, 2, 640, 2)
    src, output = image_like(planes), pipe.Func("output")
    output[x, y, c] = src[x // 2, y // 2, 4 * c + 2 * (y % 2) + x % 2]

    def numpy() -> np.ndarray:
        for i, j in np.ndindex(2, 2):
            out[:, :, i, :, j] = planes[2 * i + j :: 4]
        return out.reshape(3, 720, 1280)

    return Job(output, [planes], {"NumPy": numpy}, keywords={"size": [1280, 720, 3]}, axes="reversed")


JOBS = {
    job.__name__: job
    for job in (
        *(mirror, add_alpha, cross_fade, colour_range, premultiply, row_minima, best_class, centre_of_mass),
        *(joint_histogram, row_sums_so_far, laplacian, pyramid_down, triple_pixels, follow_a_map),
        *(false_colour, to_polar, decibels, layer_norm, tall_product, pixel_shuffle),
    )
}
