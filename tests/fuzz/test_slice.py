"""The quick slice of `python -m tests.fuzz`, and checks that the fuzzer can tell when something is wrong."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import pipe
from tests.conftest import require
from tests.fuzz.case import Case, Input, Output, Statement, lines_about, term
from tests.fuzz.checking import check, define
from tests.fuzz.families import any_case
from tests.fuzz.pipelines import random_algorithm
from tests.fuzz.shrinking import shrink
from tests.fuzz.workers import Worker

SEEDS = range(20)


def agreeing(target, family="language", seeds=SEEDS):
    with Worker() as worker:
        results = [worker.run(seed, target, family) for seed in seeds]
    for result in results:
        assert not result.outcome.failed, f"seed {result.seed}: {result.outcome.detail}\n{result.case}"
    return [result for result in results if result.outcome.kind == "agrees"]


def test_random_pipelines_agree_with_the_reference(target):
    results = agreeing(target)
    assert sum(target in result.outcome.devices for result in results) > len(SEEDS) / 2
    assert sum(len(result.case.directives) >= 3 for result in results) > len(SEEDS) / 3


@pytest.mark.parametrize(
    ("family", "count"), [("filters", 8), ("sums", 4), ("photos", 1), ("windows", 3), ("gradients", 3)]
)
def test_the_other_families_agree(target, family, count):
    assert len(agreeing(target, family, range(count))) == count


def test_interleaved_scans_that_hold_a_reduction_are_not_packed_as_a_product():
    assert agreeing("cpu", "gradients", [814010])


@pytest.mark.parametrize("device", ["cpu", "opencl", "opengl"])
def test_random_loops_agree_with_the_reference(device):
    require(device)
    results = agreeing(device, "loops", range(3, 6))
    assert sum(device in r.outcome.devices and "pipe.iterate" in str(r.case) for r in results) >= 2


def test_the_reference_agrees_with_halide():
    assert len(agreeing("halide")) > len(SEEDS) * 3 / 4


def test_watching_a_pipeline_changes_no_result(capsys):
    for seed in SEEDS:
        names = define(random_algorithm(seed, "reference")[0])
        outputs, window = names["outputs"], names["windows"][0]
        window = {key: window[key] for key in ("size", "origin")}
        expected = pipe.compile(outputs, "reference")(**window)
        outputs[0].trace_stores()
        seen = pipe.compile(outputs, "reference").inspect(**window)
        arrays = [a for f in outputs for a in (seen[f.name()] if f.outputs() > 1 else [seen[f.name()]])]
        for actual, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, f"seed {seed}", strict=True)
        assert capsys.readouterr().out.count("Store") >= expected[0].size


def test_a_seed_gives_the_same_standalone_program_in_every_process(tmp_path):
    with Worker() as worker:
        program = str(worker.run(3, "reference").case)
    assert program == str(any_case(3, "reference"))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def sabotaged(directive):
    value = term("i32", "({} * {})", term("i32", "(x + 5)"), term("i32", "(x - 100)"))
    statements = [term(None, 'f = pipe.Func("f")'), term(None, "f[x] = {}", value)]
    output = Output("f", (0,), (50,), None)
    return Case(
        0, "reference", False, tuple(Statement("f", s) for s in statements), (), (output,), (directive,)
    )


def test_one_wrong_pixel_is_found_and_the_case_shrinks():
    case = sabotaged("f[3] += 1")
    outcome = check(case)
    assert outcome.kind == "mismatch"
    small, _ = shrink(case, outcome, check, seconds=60)
    assert "f[x] = pipe.i32(1)" in str(small)
    assert small.outputs[0].size == (6,)


def test_a_changed_input_is_found():
    lines = ['src = pipe.ImageParam(np.uint8, 1, "src")', 'f = pipe.Func("f")', "f[x] = src.width()"]
    case = Case(
        0,
        "reference",
        False,
        lines_about("f", lines),
        (Input("src", "np.ones(4, np.uint8)", None),),
        (Output("f", (0,), (3,), None),),
    )
    assert check(case).kind == "agrees"
    assert check(replace(case, directives=("inputs['src'].fill(2)",))).detail == "an input was changed"


@pytest.mark.parametrize(("kind", "call"), [("crash", (os._exit, 3)), ("hang", (time.sleep, 600))])
def test_a_worker_outlives(kind, call):
    healthy = replace(sabotaged(""), directives=())
    with Worker(timeout=5) as worker:
        assert worker._call(*call).kind == kind
        assert worker.check(healthy).kind == "agrees"
