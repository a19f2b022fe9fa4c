"""The fuzzer's pipelines, on inputs in random chunks."""

import dask
import dask.array as da
import numpy as np

import pipe
from tests.fuzz.checking import define
from tests.fuzz.schedules import random_case


def agrees(seed, target="reference"):
    """False if the pipeline has no input, or cannot be split."""
    case, rng = random_case(seed, target), np.random.default_rng(seed)
    names = define(case)
    run, window = pipe.compile(names["outputs"], target, strict=case.strict), names["windows"][0]
    arrays = {image.name: image.default for image in run._pipeline.inputs}
    lazy = {
        name: da.from_array(np.array(array), [-(-n // int(rng.integers(1, 4))) or 1 for n in array.shape])
        for name, array in arrays.items()
    }
    if not lazy:
        return False
    try:
        results = run(**lazy, **window)
    except pipe.LimitError as error:
        assert "cannot be split" in str(error)
        return False
    expected = pipe.compile(names["outputs"], "reference")(**window)
    for actual, wanted in zip(dask.compute(*results), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, f"seed {seed}", strict=True)
    return True


def test_random_pipelines_agree_with_themselves_in_memory():
    assert sum(map(agrees, range(30))) >= 15
