"""Jobs whose peer is pipe itself: spelled another way, with a simple schedule, or not exported."""

import numpy as np

import pipe
from tests.tolerances import EXAMPLES, Tolerance

from ..export import exported
from .job import HEIGHT, WIDTH, Job, noise, prepared

x, y, c, dx, dy = pipe.vars("x y c dx dy")


def denoised(*, offsets_first: bool = False, two_sums: bool = False) -> pipe.Func:
    """Non-local means, as in the example, but with constant sizes."""

    def at(*indices: pipe.Expr) -> tuple[pipe.Expr, ...]:
        return (*indices[2:], *indices[:2]) if offsets_first else indices

    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(pipe.Float(32), 3, "src"))
    patch, search = pipe.RDom([(-3, 7)]), pipe.RDom([(-3, 7), (-3, 7)])
    difference, columns, weight = pipe.funcs("difference columns weight")
    difference[at(x, y, dx, dy)] = sum((edge[x, y, i] - edge[x + dx, y + dy, i]) ** 2 for i in range(3))
    columns[at(x, y, dx, dy)] = pipe.sum(difference[at(x, y + patch, dx, dy)])
    weight[at(x, y, dx, dy)] = pipe.fast_exp(-1.4 * pipe.sum(columns[at(x + patch, y, dx, dy)]))

    with_ones, total, norm, output = pipe.funcs("with_ones total norm output")
    with_ones[x, y, c] = pipe.mux(c, [edge[x, y, 0], edge[x, y, 1], edge[x, y, 2], 1.0])
    each, source = weight[at(x, y, search.x, search.y)], edge if two_sums else with_ones
    total[x, y, c] += each * source[x + search.x, y + search.y, c]
    norm[x, y] += each
    output[x, y, c] = total[x, y, c] / (norm[x, y] if two_sums else total[x, y, 3])
    return output.bound(c, 0, 3)


def nl_means_reordered() -> Job:
    image = np.moveaxis(0.25 * noise(3, HEIGHT, WIDTH, dtype=np.float32), 0, -1)
    peers = {"pipe, x first": prepared(denoised(), image)}
    return Job(denoised(offsets_first=True), [image], peers, EXAMPLES["nl_means"])


def spectrum(side: int, *, at_root: bool) -> pipe.Func:
    """A Stockham FFT of radix 2, with a Func for each pass. Its values are (real, imaginary)."""
    turns = np.exp(-2j * np.pi * np.arange(side) / side).astype(np.complex64)
    cos, sin = pipe.Buffer(turns.real), pipe.Buffer(turns.imag)
    f = pipe.Func("complex")
    f[x, y] = (pipe.ImageParam(pipe.Float(32), 2, "src")[x, y], 0.0)
    for v in (x, y):
        for span in (2**k for k in range(side.bit_length() - 1)):
            first, turn = v // (2 * span) * span + v % span, v % (2 * span) * (side // (2 * span))
            (a, b), (p, q) = (f[i, y] if v is x else f[x, i] for i in (first, first + side // 2))
            f = pipe.Func(f"pass_{v.name()}{span}")
            f[x, y] = (a + p * cos[turn] - q * sin[turn], b + p * sin[turn] + q * cos[turn])
            if at_root:
                f.compute_root().vectorize(x, 16)
    return f.bound(x, 0, side).bound(y, 0, side)


def fft() -> Job:
    image = noise(512, 512, dtype=np.float32) - 0.5
    peers = {"pipe, all at the root": prepared(spectrum(512, at_root=True), image)}
    # 18 passes round values of up to about 500, where one rounding is 3e-5.
    return Job(spectrum(512, at_root=False), [image], peers, Tolerance(1e-3), tuple)


def nv12_exported() -> Job:
    images = [noise(HEIGHT, WIDTH), noise(HEIGHT // 2, WIDTH // 2, 2)]
    luma, chroma = pipe.ImageParam(pipe.UInt(8), 2, "luma"), pipe.ImageParam(pipe.UInt(8), 3, "chroma")
    grey = (pipe.i32(luma[x, y]) - 16) * 298
    u, v = (pipe.i32(chroma[x // 2, y // 2, i]) - 128 for i in range(2))
    output = pipe.Func("output")
    rgba = [grey + 409 * v, grey - 100 * u - 208 * v, grey + 516 * u, 255 << 8]
    output[x, y, c] = pipe.u8_sat(pipe.mux(c, rgba) >> 8)
    output.bound(c, 0, 4)
    peers = {"pipe, from Python": prepared(output, *images)}
    return Job(output, images, peers, exported=lambda out: exported(output, "cpu", [*images, out], 1))


JOBS = {"nl_means_reordered": nl_means_reordered, "fft": fft, "nv12_exported": nv12_exported}
