"""Every tolerance of the project. Integers that depend on no float have none."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Tolerance:
    absolute: float = 0
    strict: bool = False  # whether it holds only under `strict=True`
    outliers: float = 0  # the share of the values that may be further off

    def check(self, actual: np.ndarray, expected: np.ndarray, what: str = "the results") -> None:
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            raise AssertionError(
                f"{what} disagree: {actual.dtype}{actual.shape} and {expected.dtype}{expected.shape}"
            )
        wrong = actual != expected  # a NaN on either side is wrong
        if self.absolute:
            wrong &= ~(np.abs(actual.astype(np.float64) - expected) <= self.absolute)
        if wrong.sum() > self.outliers * wrong.size:
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise AssertionError(
                f"{what} disagree by more than {self.absolute} in {wrong.sum()} of {wrong.size} values, "
                f"first at {first}: {actual[first]} and {expected[first]}"
            )


EXACT = Tolerance()

# A float within rounding of a whole number may be truncated to either side of it.
ONE_STEP = Tolerance(1)

# For the inputs of benchmarks/workloads.py, whose floats lie in [0, 1]. One rounding there is up to 6e-8.
EXAMPLES = {
    "blur": EXACT,
    "unsharp": Tolerance(5e-6),  # some 20 roundings, then scaled by a channel over its luma (under 9)
    "harris": Tolerance(2e-7),  # some 30 roundings of products that stay under 0.25
    "bilateral_grid": Tolerance(5e-6),  # a cell sums up to 64 values, in any order
    "local_laplacian": ONE_STEP,  # the input keeps off the steps of the remapping table
    "nl_means": Tolerance(2e-5),  # each target has its own fast_exp, good to about 1e-5
    "hist": ONE_STEP,  # the input keeps off the edges of the bins
    "iir_blur": Tolerance(5e-6),  # four passes, in each of which a rounding lingers for 1 / alpha steps
    "max_filter": EXACT,  # it only picks among its inputs
    "stencil_chain": EXACT,
    "interpolate": Tolerance(5e-6),  # about six roundings at each of ten levels
    "sharpen": ONE_STEP,
    "camera": ONE_STEP,  # only the curve's table depends on floats
    "mandelbrot": Tolerance(strict=True),  # orbits are chaotic: one fused multiply-add changes a count
}
SECOND_SET = {
    "raw_camera": Tolerance(3),  # an entry of the curve may be a step off, and the sharpening triples that
    # Where two depths cost the same to within rounding, either may win, and the blur around them changes.
    "lens_blur": Tolerance(1e-6, outliers=1e-3),
    "guided_upsampling": Tolerance(2e-3),  # sums of up to 700, good to 1e-4, and a damping of only 0.1
    "shrink": ONE_STEP,
    "enlarge": ONE_STEP,
    "conv_layer": Tolerance(1e-4),  # 1152 roundings of a sum that stays under 16
    "separable_layer": Tolerance(3e-6),  # 41 roundings of a sum that stays under 3
    "matmul": Tolerance(1e-4),  # 1024 roundings of a sum that stays under 16
}
UNSEEN = {
    "edges": EXACT,
    "stereo": EXACT,
    "guided": Tolerance(5e-5),  # a variance, good to some 5e-7, is divided by as little as 0.01
    "dct": Tolerance(5e-5),  # Halide's cosines are good to about 1e-6, and four sums of eight take them
    "lens": Tolerance(5e-4),  # a place near 2000 is good to a few 1e-4 pixels
    "integral": EXACT,
    "chroma": EXACT,
    "zoom": Tolerance(2e-6),  # two sums of four products, of values up to about 1
    "top_hat": EXACT,
    "kuwahara": EXACT,
}

# Shaders have no strict mode. This share of the pixels, all on the set's rim, may escape at another step.
MANDELBROT_SHARE = 0.01

# For `pipe.filters` against other libraries, on noise from black to white, by the result's type.
_WHOLE = dict.fromkeys(("uint8", "uint16"), ONE_STEP) | dict.fromkeys(("int16", "int32", "uint32"), EXACT)
FILTERS = {
    # Up to some 60 roundings of values near 1; and an integer's half may go to either side.
    "rounding": _WHOLE | {"float32": Tolerance(4e-6), "float64": Tolerance(1e-12)},
    # A Float(32) place near 100 is good to 1e-5 pixels, in each of x and y, and noise changes by up to white
    # in a pixel. OpenCV's tables of bilateral weights, and the 1e-5 in its blend's divisor, are as coarse.
    "places": {"uint8": ONE_STEP, "uint16": Tolerance(3), "float32": Tolerance(4e-5)},
}

# The errors that the docs state for wide windows, on values in [0, 1] and weights that add up to about 1.
WIDE_GAUSSIAN = Tolerance(1e-5)
LARGE_KERNEL = Tolerance(2e-6)

# For benchmarks/filters, at 1080p.
FILTER_BENCHMARK = {
    "floats": Tolerance(1e-5),  # the stated error of a wide Gaussian or a large kernel, on values in [0, 1]
    "places": Tolerance(5e-4),  # a place near 2000 is good to a few 1e-4 pixels
    "counts": Tolerance(0.02),  # a few roundings of Float(32) values up to 65536
    "distances": Tolerance(2e-4),  # one rounding of a distance up to 2000
    "hues": Tolerance(1, outliers=1e-3),  # a hue that rounds to a whole turn may be 0 or 255
}

# Against SciPy, which sums in doubles: two passes of 17 roundings, of values in [0, 1].
LARGE_GAUSSIAN = Tolerance(1e-6)

# The most error of each function in Float(32) and Float(64), in units in the last place: OpenCL's limits.
ULPS = {
    "exp": 3,
    "log": 3,
    "exp2": 3,
    "log2": 3,
    "cbrt": 4,  # glibc's limit in Float(64)
    "pow": 16,
    "sin": 4,
    "cos": 4,
    "tan": 5,
    "asin": 4,
    "acos": 4,
    "atan": 5,
    "atan2": 6,
    "sinh": 4,
    "cosh": 4,
    "tanh": 5,
    "hypot": 4,
    "sqrt": 3,  # and 0 under `strict=True`, which the random pipelines check
}
HALF_ULPS = 1  # of any function, the fast ones too: a Float(16) is worked out in Float(32), then rounded

# Relative error, where the result is a normal Float(32). That of fast_log is absolute for results under 1.
FAST = {"fast_exp": 1e-5, "fast_log": 1e-5, "fast_pow": 1e-4}

# GLSL's dialect 100 has no integers to reduce a huge angle with. There sin, cos and tan keep to ULPS up to
# this size; beyond it, the angle that they are given may be off by one unit in its last place.
GLSL_100_LARGEST_EXACT_ANGLE = 12800

HEAP_DRIFT = 1 << 18
"""Bytes by which the heap may grow over any number of calls, as hash tables are resized."""
HEAP_PER_COMPILE = {"cpu": 8 << 10, "opencl": 32 << 10, "opengl": 8 << 10}
"""Bytes that llvmlite and the drivers may keep of each new kernel."""

# Of the exact value, for a float sum of any length whose terms have one sign. It is a documented promise.
LONG_SUM = 1e-5

# Between a target and the reference, for one filter on values from black to white. An integer may be one step
# off, or as far as a float is in 16 bits. A float takes a few hundred roundings, or `pow`'s 16 ulps.
FUZZED_FILTERS = "rtol=2e-5, atol=2e-5 if b.dtype.kind == 'f' else 1"

# For examples/loops and benchmarks/loops.py, on floats in [0, 1]. No step magnifies earlier errors much.
LOOPS = {
    "richardson_lucy": Tolerance(1e-4),  # 20 steps of some 60 roundings
    "total_variation": Tolerance(1e-4),  # 50 steps of some 15 roundings
    "benchmark": Tolerance(1e-4),  # both sides run the same definitions, but may fuse other multiply-adds
}
