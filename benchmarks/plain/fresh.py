"""Twenty more jobs of a few lines, written with no thought of the scheduler."""

from functools import partial

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import pipe
from tests.tolerances import ONE_STEP, Tolerance

from .job import HEIGHT, WIDTH, Job, image_like, noise

x, y, z, c, n = pipe.vars("x y z c n")
floats = partial(noise, dtype=np.float32)


def column_means() -> Job:
    image = noise(HEIGHT, WIDTH)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(0, src.height())])
    output[x] = pipe.f32(pipe.sum(pipe.u32(src[x, r]))) / src.height()
    peers = {"OpenCV": lambda: cv2.reduce(image, 0, cv2.REDUCE_AVG, dtype=cv2.CV_32F)[0]}
    return Job(output, [image], peers, Tolerance(1e-3))


def row_norms() -> Job:
    image = floats(HEIGHT, WIDTH)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(0, src.width())])
    output[y] = pipe.sqrt(pipe.sum(src[r, y] * src[r, y]))
    return Job(output, [image], {"NumPy": lambda: np.sqrt(np.vecdot(image, image))}, Tolerance(1e-3))


def softmax_rows() -> Job:
    image, out = floats(2, HEIGHT, WIDTH)
    src, (top, power, output) = image_like(image), pipe.funcs("top power output")
    r = pipe.RDom([(0, src.width())])
    top[y] = pipe.maximum(src[r, y])
    power[x, y] = pipe.exp(src[x, y] - top[y])
    output[x, y] = power[x, y] / pipe.sum(power[r, y])

    def numpy() -> np.ndarray:
        np.exp(np.subtract(image, image.max(1, keepdims=True), out=out), out=out)
        return np.divide(out, out.sum(1, keepdims=True), out=out)

    return Job(output, [image], {"NumPy": numpy}, Tolerance(1e-7))


def count_bright() -> Job:
    image = noise(HEIGHT, WIDTH)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom(src)
    output[()] = pipe.sum(pipe.select(src[r.x, r.y] > 200, 1, 0))
    return Job(output, [image], {"NumPy": lambda: np.count_nonzero(image > 200)}, as_ours=np.int32)


def matrix_by_vector() -> Job:
    matrix, vector = floats(2000, 2000), floats(2000)
    a, v, output = image_like(matrix, "a"), image_like(vector, "v"), pipe.Func("output")
    k = pipe.RDom(v)
    output[y] += a[k, y] * v[k]
    peers = {"BLAS": partial(np.matmul, matrix, vector)}
    return Job(output, [matrix, vector], peers, Tolerance(5e-3), keywords={"size": [2000]})


def covariance() -> Job:
    samples = floats(20000, 96) - 0.5
    src, output = image_like(samples), pipe.Func("output")
    r = pipe.RDom([(0, src.height())])
    output[x, y] = pipe.sum(src[x, r] * src[y, r])
    return Job(
        output, [samples], {"BLAS": lambda: samples.T @ samples}, Tolerance(2e-2), keywords={"size": [96, 96]}
    )


def batched_product() -> Job:
    left, right, out = floats(3, 64, 100, 100)
    a, b, output = image_like(left, "a"), image_like(right, "b"), pipe.Func("output")
    k = pipe.RDom([(0, 100)])
    output[x, y, n] = pipe.sum(a[k, y, n] * b[x, k, n])
    return Job(
        output,
        [left, right],
        {"BLAS": partial(np.matmul, left, right, out=out)},
        Tolerance(3e-4),
        axes="reversed",
    )


def nearest_centre() -> Job:
    points, centres = noise(50000, 32).astype(np.float32), noise(64, 32, seed=1).astype(np.float32)
    p, q, (distance, output) = (
        image_like(points, "p"),
        image_like(centres, "q"),
        pipe.funcs("distance output"),
    )
    k, r = pipe.RDom([(0, p.width())]), pipe.RDom([(0, q.height())])
    distance[n, c] = pipe.sum((p[k, n] - q[k, c]) ** 2)
    output[n] = pipe.argmin(distance[n, r])[0]
    peers = {"BLAS": lambda: ((centres * centres).sum(1) - 2 * points @ centres.T).argmin(1)}
    return Job(output, [points, centres], peers, as_ours=np.int32, keywords={"size": [50000]})


def unmix_bands() -> Job:
    """A hyperspectral image, with its 48 bands side by side, to 6 abundances."""
    cube, mixing = floats(512, 512, 48), floats(6, 48)
    src, m, output = image_like(cube), image_like(mixing, "m"), pipe.Func("output")
    r = pipe.RDom([(0, src.channels())])
    output[x, y, c] = pipe.sum(src[x, y, r] * m[r, c])
    peers = {"BLAS": lambda: (cube.reshape(-1, 48) @ mixing.T).reshape(512, 512, 6)}
    return Job(output.bound(c, 0, 6), [cube, mixing], peers, Tolerance(2e-4))


def transpose_floats() -> Job:
    image, out = floats(HEIGHT, WIDTH), floats(WIDTH, HEIGHT)
    src, output = image_like(image), pipe.Func("output")
    output[x, y] = src[y, x]
    return Job(output, [image], {"OpenCV": partial(cv2.transpose, image, out)})


def to_planes() -> Job:
    """Interleaved bytes to the normalised planes that a network takes."""
    image = noise(HEIGHT, WIDTH, 3)
    src, output = image_like(image), pipe.Func("output")
    output[x, y, c] = src[c, x, y] / 255.0
    peers = {"OpenCV": lambda: cv2.dnn.blobFromImage(image, 1 / 255)[0]}
    return Job(
        output, [image], peers, Tolerance(1e-6), keywords={"size": [WIDTH, HEIGHT, 3]}, axes="reversed"
    )


def reslice() -> Job:
    volume, out = noise(256, 256, 256).astype(np.uint16), np.empty((256,) * 3, np.uint16)
    src, output = image_like(volume), pipe.Func("output")
    output[x, y, z] = src[z, y, x]
    return Job(output, [volume], {"NumPy": lambda: np.positive(volume.T, out=out)}, axes="reversed")


def volume_mean() -> Job:
    volume = floats(128, 256, 256)
    src, output = image_like(volume), pipe.Func("output")
    r = pipe.RDom([(0, 3)] * 3)
    output[x, y, z] = pipe.sum(src[x + r.x, y + r.y, z + r.z]) / 27

    def numpy() -> np.ndarray:
        a = volume[:-2] + volume[1:-1] + volume[2:]
        a = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
        return (a[..., :-2] + a[..., 1:-1] + a[..., 2:]) / 27

    return Job(
        output,
        [volume],
        {"NumPy": numpy},
        Tolerance(1e-5),
        keywords={"size": [254, 254, 126]},
        axes="reversed",
    )


def frame_variance() -> Job:
    frames = noise(30, 540, 960)
    src, (mean, output) = image_like(frames), pipe.funcs("mean output")
    t = pipe.RDom([(0, src.dim(2).extent())])
    mean[x, y] = pipe.sum(pipe.f32(src[x, y, t])) / 30
    output[x, y] = pipe.sum((src[x, y, t] - mean[x, y]) ** 2) / 30
    return Job(
        output, [frames], {"NumPy": lambda: frames.var(0, np.float32)}, Tolerance(0.05), axes="reversed"
    )


def max_pool() -> Job:
    maps = floats(8, 112, 112, 64)
    src, output = image_like(maps), pipe.Func("output")
    r = pipe.RDom([(0, 2), (0, 2)])
    output[c, x, y, n] = pipe.maximum(src[c, 2 * x + r.x, 2 * y + r.y, n])

    def numpy() -> np.ndarray:
        rows = np.maximum(maps[:, ::2], maps[:, 1::2])
        return np.maximum(rows[:, :, ::2], rows[:, :, 1::2])

    return Job(output, [maps], {"NumPy": numpy}, keywords={"size": [64, 56, 56, 8]}, axes="reversed")


def block_means() -> Job:
    image = noise(HEIGHT, WIDTH)
    src, output = image_like(image), pipe.Func("output")
    r = pipe.RDom([(0, 8), (0, 8)])
    output[x, y] = pipe.u8((pipe.sum(pipe.u16(src[8 * x + r.x, 8 * y + r.y])) + 32) / 64)
    size = [WIDTH // 8, HEIGHT // 8]
    peers = {"OpenCV": partial(cv2.resize, image, size, interpolation=cv2.INTER_AREA)}
    return Job(output, [image], peers, ONE_STEP, keywords={"size": size})


def find_template() -> Job:
    image, patch = floats(480, 640), floats(12, 12, seed=1)
    src, t, output = image_like(image), image_like(patch, "t"), pipe.Func("output")
    r = pipe.RDom(t)
    output[x, y] = pipe.sum((src[x + r.x, y + r.y] - t[r.x, r.y]) ** 2)
    peers = {"OpenCV": partial(cv2.matchTemplate, image, patch, cv2.TM_SQDIFF)}
    return Job(output, [image, patch], peers, Tolerance(1e-3), keywords={"size": [629, 469]})


def fir() -> Job:
    signal, taps = floats(1_000_000), floats(63, seed=1)
    src, h, output = image_like(signal), image_like(taps, "h"), pipe.Func("output")
    k = pipe.RDom(h)
    output[x] = pipe.sum(h[k] * src[x + k])
    peers = {
        "NumPy": partial(np.correlate, signal, taps),
        "BLAS": lambda: sliding_window_view(signal, 63) @ taps,
    }
    return Job(output, [signal, taps], peers, Tolerance(2e-4), keywords={"size": [1_000_000 - 62]})


def hamming() -> Job:
    """The distances between two sets of 256-bit descriptors."""
    first, second = noise(2, 1000, 32)
    a, b, output = image_like(first, "a"), image_like(second, "b"), pipe.Func("output")
    k = pipe.RDom([(0, 32)])
    output[x, y] = pipe.sum(pipe.i32(pipe.popcount(a[k, y] ^ b[k, x])))
    words = [each.view(np.uint64).T.copy() for each in (first, second)]
    peers = {"NumPy": lambda: sum(np.bitwise_count(p[:, None] ^ q).astype(np.uint16) for p, q in zip(*words))}
    return Job(output, [first, second], peers, as_ours=np.int32, keywords={"size": [1000, 1000]})


def region_totals() -> Job:
    labels, values = noise(HEIGHT, WIDTH), floats(HEIGHT, WIDTH)
    label, src, output = image_like(labels, "label"), image_like(values), pipe.Func("output")
    r = pipe.RDom(src)
    output[x] = 0.0
    output[pipe.i32(label[r.x, r.y])] += src[r.x, r.y]
    peers = {"NumPy": lambda: np.bincount(labels.ravel(), values.ravel())}
    return Job(output, [labels, values], peers, Tolerance(0.05), np.float32, keywords={"size": [256]})


JOBS = {
    job.__name__: job
    for job in (
        *(column_means, row_norms, softmax_rows, count_bright, matrix_by_vector, covariance, batched_product),
        *(nearest_centre, unmix_bands, transpose_floats, to_planes, reslice, volume_mean, frame_variance),
        *(max_pool, block_means, find_template, fir, hamming, region_totals),
    )
}
