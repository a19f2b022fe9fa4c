"""Every example gives the same picture on the reference, on each target and on Halide."""

import json
from functools import cache

import pytest

import pipe
from benchmarks import halide_adapter, workloads
from benchmarks.__main__ import main as benchmark
from tests.tolerances import EXAMPLES, SECOND_SET

SIZE = (67, 45)  # no multiple of a vector or a tile
WITHOUT_EDGE_RULE = {"blur": (3, 3), "harris": (7, 7)}  # the inputs that give one pixel

each_example = pytest.mark.parametrize("name", workloads.NAMES)


def run(name, target, size=SIZE, planar=True):
    executable = pipe.compile(workloads.load(name, pipe), target, strict=EXAMPLES[name].strict)
    return executable(*workloads.inputs(name, size, planar=planar), **params(name, size)), executable


def params(name, size):
    return {"width": size[0], "height": size[1]} if name == "mandelbrot" else {}


@cache
def reference(name, size=SIZE):
    return run(name, "reference", size)[0]


def test_every_example_is_a_workload():
    assert {path.stem for path in workloads.EXAMPLES.glob("*.py")} == {
        *workloads.NAMES,
        *workloads.SECOND_SET,
    }
    assert (set(workloads.NAMES), set(workloads.SECOND_SET)) == (set(EXAMPLES), set(SECOND_SET))


@each_example
def test_reference_agrees_with_halide(name):
    oracle = halide_adapter.compile(workloads.load(name, halide_adapter), strict=True, compute_root=True)
    expected = oracle(*workloads.inputs(name, SIZE), **params(name, SIZE))
    assert expected.min() < expected.max()
    EXAMPLES[name].check(reference(name), expected)


@each_example
@pytest.mark.parametrize("planar", [True, False], ids=["planar", "interleaved"])
def test_target_agrees_with_reference(name, target, planar):
    actual, executable = run(name, target, planar=planar)
    assert target in executable.placement.values()
    EXAMPLES[name].check(actual, reference(name))


@each_example
def test_one_pixel(name, target):
    size = WITHOUT_EDGE_RULE.get(name, (1, 1))
    actual, _ = run(name, target, size)
    assert actual.shape[:2] == (1, 1)
    EXAMPLES[name].check(actual, reference(name, size))


def test_the_benchmark_checks_and_reports(target, tmp_path, capsys):
    file = tmp_path / "results.json"
    assert (
        benchmark(["blur", "--target", target, "--size", "258x258", "--beam", "1", "--json", str(file)]) == 0
    )
    (result,) = json.loads(file.read_text())["results"]
    assert result["checked_against"] == {"cpu": "halide", "opencl": "cpu", "cuda": "cpu"}[target]
    assert "| blur" in capsys.readouterr().out
