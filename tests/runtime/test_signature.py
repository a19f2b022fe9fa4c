"""A call's arguments are settled by `compile`, whatever later passes fold away."""

import dataclasses

import numpy as np
import pytest

import pipe
from pipe import filters
from pipe.lower.verify import verify_arguments

x, y = pipe.vars("x y")


def window_of_a_buffer(src, image):
    r, f = pipe.RDom(pipe.Buffer(np.ones((3, 3), np.uint8))), pipe.Func("f")
    f[x, y] = pipe.maximum(pipe.BoundaryConditions.repeat_edge(src)[x + r.x, y + r.y])
    padded = np.pad(image, (0, 2), "edge")
    return f, np.lib.stride_tricks.sliding_window_view(padded, (3, 3)).max((2, 3))


def extent_of_a_buffer(src, image):
    f = pipe.Func("f")
    f[x, y] = src[x, y] + pipe.u8(pipe.Buffer(np.ones((3, 5), np.uint8)).dim(0).extent())
    return f, image + 5


def minimum_of_an_input(src, image):
    f = pipe.Func("f")
    f[x, y] = pipe.u8(x - src.dim(0).min())
    return f, np.broadcast_to(np.arange(300).astype(np.uint8), image.shape)


def read_that_folds_away(src, image):
    f = pipe.Func("f")
    f[x, y] = pipe.select(pipe.i32(src[x, y]) > -1, pipe.u8(9), pipe.u8(0))
    return f, np.full_like(image, 9)


def threshold_below_black(src, image):
    return filters.threshold(src, -1), np.full_like(image, 255)


@pytest.mark.parametrize(
    "define",
    [
        window_of_a_buffer,
        extent_of_a_buffer,
        minimum_of_an_input,
        read_that_folds_away,
        threshold_below_black,
    ],
)
def test_an_image_that_is_never_read_shifts_no_argument(define, any_target):
    image = np.random.default_rng(0).integers(1, 200, (200, 300), dtype=np.uint8)
    original, out = image.copy(), np.full_like(image, 7)
    f, expected = define(pipe.ImageParam(pipe.UInt(8), 2, "src"), image)
    run = pipe.compile(f, any_target)
    run(image, out=out)
    assert np.array_equal(image, original) and np.array_equal(out, expected)
    assert run.placement[f.name()] == any_target.replace("reference", "cpu")


@pytest.fixture
def lowered(monkeypatch):
    """The program of a sum of two images, and the signature that it was checked against."""
    seen = []
    monkeypatch.setattr("pipe.runtime.builds.compilation.verify_arguments", lambda *pair: seen.append(pair))
    a, b, f = pipe.ImageParam(np.uint8, 2, "a"), pipe.ImageParam(np.uint8, 2, "b"), pipe.Func("f")
    f[x, y] = a[x, y] + b[x, y]
    pipe.compile(f, "cpu").loop_nest()
    verify_arguments(*seen[0])
    return seen[0]


def test_a_program_that_lacks_an_argument_is_refused(lowered):
    program, signature = lowered
    with pytest.raises(pipe.PipeError, match=r"but a call passes .* nothing was run"):
        verify_arguments(dataclasses.replace(program, externals=program.externals[1:]), signature)


def test_a_kernel_that_would_store_to_an_input_is_refused(lowered):
    program, signature = lowered
    kernel = program.kernels[0]
    object.__setattr__(kernel, "written", {*kernel.written, program.externals[0]})
    with pytest.raises(pipe.PipeError, match="would write to the input 'a'"):
        verify_arguments(program, signature)
