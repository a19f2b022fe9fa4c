"""What loops give, on every target."""

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same
from tests.loops import programs
from tests.loops.programs import func, x, y
from tests.opengl.harness import shaded


def runs_on(run):
    return set(run.placement.values()) - {"inline"}


@pytest.mark.parametrize("program", programs.ALL)
def test_a_loop_gives_what_numpy_does(program, any_target):
    output, expected = program()
    run, image = pipe.compile(output, any_target), noise((37, 45))
    for n in (5, 0, 1, 2, 11):
        same(run(image, n=n), expected(image, n))
    if any_target != "reference" and (any_target != "opengl" or program in programs.IN_SHADERS):
        assert runs_on(run) == {any_target}


@pytest.mark.parametrize("program", programs.ALL)
@pytest.mark.parametrize(("dialect", "limit"), [("100", None), ("300 es", 32)])
def test_in_other_dialects_and_in_tiles(program, dialect, limit, opengl):
    output, expected = program()
    run, image = shaded(output, dialect, limit), noise((37, 45))
    for n in (3, 0):
        same(run(image, n=n), expected(image, n))
    assert "opengl" in runs_on(run)


def test_channels(any_target):
    output, expected = programs.counted(3)
    run, image = pipe.compile(output, any_target), noise((230, 200, 3))
    for n in (0, 7):
        same(run(image, n=n), expected(image, n))
