"""The examples in each dialect, whole and in tiles. PIPE_TEST_EVERYTHING=1 runs every combination."""

import os
from functools import cache
from itertools import product

import pytest

import pipe
from benchmarks import workloads
from benchmarks.shaders import main as benchmark
from tests.opengl.harness import DIALECTS, each_dialect, on_cpu, shaded, shaders, validate, watching_textures
from tests.tolerances import EXAMPLES, MANDELBROT_SHARE

SIZES = {None: (67, 45), 64: (90, 70), 2048: (2100, 9)}
SLOW_IN_TILES = {"local_laplacian", "interpolate"}  # their pyramids have margins of hundreds of pixels
SLOW_TO_BUILD = {*SLOW_IN_TILES, "nl_means", "stencil_chain", "camera", "max_filter"}
REDUCTIONS = {
    "hist": {"histogram", "cumulative"},
    "bilateral_grid": {"grid"},
    "iir_blur": {"columns", "output"},
    "max_filter": {"table"},
}


def cases():
    """Each quick example in each dialect and at each limit, but not in every combination."""
    for (i, name), (j, dialect), limit in product(enumerate(workloads.NAMES), enumerate(DIALECTS), SIZES):
        usual = None if name in SLOW_IN_TILES else list(SIZES)[(i + j) % 3]
        is_wanted = name not in SLOW_TO_BUILD or j == i % 3
        if (limit == usual and is_wanted) or os.environ.get("PIPE_TEST_EVERYTHING"):
            yield name, dialect, limit


def call(run, name, size):
    params = {"width": size[0], "height": size[1]} if name == "mandelbrot" else {}
    return run(*workloads.inputs(name, size, planar=False), **params)


@cache
def reference(name, size):
    return call(pipe.compile(workloads.load(name, pipe), "reference"), name, size)


@pytest.mark.parametrize(("name", "dialect", "limit"), list(cases()))
def test_example(name, dialect, limit):
    run, size = shaded(workloads.load(name, pipe), dialect, limit), SIZES[limit]
    with watching_textures() as usage:
        actual = call(run, name, size)
    if name == "mandelbrot":
        assert (actual != reference(name, size)).any(axis=2).mean() <= MANDELBROT_SHARE
    else:
        EXAMPLES[name].check(actual, reference(name, size))
    # One pixel of max_filter reads 53 columns of six tables, which is more than 64 x 64.
    # In GLSL 100, where a float fills a texel, so are its 53 x 27 x 3 values of `column`.
    too_wide = {"maximum" if dialect == "100" else "column"} if (name, limit) == ("max_filter", 64) else set()
    fallen_back = {stage.removesuffix("_staged") for stage in on_cpu(run)}
    assert fallen_back == REDUCTIONS.get(name, set()) | too_wide, run.explain()
    assert limit is None or usage.longest_side <= limit
    validate(shaders(run).values(), dialect)


@each_dialect
def test_strict_floats_go_to_the_cpu_and_are_exact(dialect):
    run, size = shaded(workloads.load("mandelbrot", pipe), dialect, strict=True), SIZES[None]
    EXAMPLES["mandelbrot"].check(call(run, "mandelbrot", size), reference("mandelbrot", size))
    assert "opengl" not in run.placement.values() and "strict=True" in run.explain()


def test_histogram_equalisation_runs_on_the_cpu_and_then_in_a_shader():
    run = shaded(workloads.load("hist", pipe), "100")
    steps = run.profile(*workloads.inputs("hist", SIZES[None]))
    devices = [step.device for step in steps if not step.name.startswith("copy")]
    assert devices == ["cpu", "cpu", "opengl"]  # the histogram, its running sum, and the result
    assert "it is a scatter" in run.explain() and "it is a scan" in run.explain()


def test_the_benchmark_checks_and_reports(capsys):
    assert benchmark(["--size", "70x50"]) == 0
    assert "| Sobel |" in capsys.readouterr().out
