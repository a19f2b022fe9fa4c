"""Loops and feedback on CUDA, with graphs and in an export."""

import numpy as np
import pytest

import pipe
from tests.cuda.test_export import job  # noqa: F401
from tests.lang.table import noise, same
from tests.loops import programs, test_running

IMAGE = noise((13, 21))


@pytest.mark.parametrize("program", [programs.numbered, programs.flood, programs.nested])
def test_a_loop_called_often_enough_to_become_a_graph(program, device):
    output, expected = program()
    run, image, out = pipe.compile(output, "cuda"), *(pipe.to_device(IMAGE, "cuda") for _ in range(2))
    for n in (3, 3, 3, 3, 3, 3, 0, 4, 3):
        same(np.asarray(run(image, n=n, out=out)), expected(IMAGE, n))
    assert set(run.placement.values()) == {"cuda", "inline"}


def test_feedback(device):
    test_running.test_feedback_carries_a_result_from_frame_to_frame("cuda")


def test_an_export(job):  # noqa: F811
    output, expected = programs.converging()
    with job(output) as run:
        assert run.placement["smoothed"] == "cuda"
        same(run(IMAGE, n=4), expected(IMAGE, 4))
