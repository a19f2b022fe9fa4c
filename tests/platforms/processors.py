"""The `cpu` target on another processor or system."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pipe
from tests.export import pipelines
from tests.export.pipelines import image, planar, reference
from tests.platforms.pipelines import (
    check_half_casts,
    check_random_pipelines,
    deep_stack,
    functions,
    library_calls,
)


@pytest.mark.parametrize("target", ["cpu", "auto"])
def test_a_file_is_loaded_blurred_and_saved(target, tmp_path):
    pixels, run = image((300, 401, 3)), pipe.compile(pipelines.blur(), target)
    pipe.save(tmp_path / "in.png", pixels)
    pipe.save(tmp_path / "out.tif", run(pipe.load(tmp_path / "in.png")))
    assert_array_equal(pipe.load(tmp_path / "out.tif"), reference(pipelines.blur(), pixels))
    assert run.placement["blur"] == "cpu"


def test_threads_share_a_pipeline():
    frames = [planar(image((200, 300, 3), seed=seed)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(pipe.compile(pipelines.blur(), "cpu"), frames)
    assert_array_equal(list(results), [reference(pipelines.blur(), frame) for frame in frames])


def test_a_histogram_a_scan_and_a_table():
    pixels = image((300, 401))
    run = pipe.compile(pipelines.equalise(), "cpu")
    assert_array_equal(run(pixels), reference(pipelines.equalise(), pixels))


def test_nested_parallel_loops_have_enough_stack():
    pixels, run = image((256, 128, 3)), pipe.compile(deep_stack(), pipe.Target("cpu", threads=4))
    assert_array_equal(run(pixels), reference(deep_stack(), pixels))


def test_exact_operations_need_no_newer_instruction():
    pixels, run = image((20, 37), np.float32), pipe.compile(library_calls(), "cpu", strict=True)
    for got, expected in zip(run(pixels), reference(library_calls(), pixels), strict=True):
        assert_array_equal(got, expected)


def test_casts_to_and_from_halves():
    check_half_casts(lambda cast, values: pipe.compile(cast, "cpu", strict=True)(values))


def test_the_c_library_is_found():
    pixels = image((20, 37), np.float64)
    assert_allclose(pipe.compile(functions(), "cpu")(pixels), reference(functions(), pixels), rtol=1e-12)


def test_random_pipelines():
    check_random_pipelines("cpu", 10)
