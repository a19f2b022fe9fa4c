"""Loops in the hosts of exports: C, JavaScript, and one that is written from the manifest."""

import pytest

import pipe
from tests.export.manifest_host import OpenCLHost
from tests.export.running import Job, manifest_of
from tests.export.test_web import Module, browser  # noqa: F401
from tests.lang.table import noise, same
from tests.loops import programs
from tests.loops.programs import func, x, y

IMAGE = noise((37, 45))


def together(*chosen):
    """One pipeline with a loop of each of some programs, since each export takes a while to build."""
    src, n = programs.inputs()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "inputs", lambda *_: (src, n))
        outputs, expected = zip(*(program() for program in chosen))
    total = func("total", sum(output[x, y] for output in outputs))
    return total, lambda a, n: sum(each(a, n) for each in expected)


@pytest.mark.parametrize("target", ["cpu", "opencl", "opengl"])
def test_in_c(target, tmp_path):
    output, expected = together(programs.flood, programs.nested, programs.converging, programs.with_a_scan)
    with Job(output, tmp_path, target) as job:
        assert job.placement["inner"] == target and job.manifest["version"] == 2
        for n in (3, 0, 2):
            same(job(IMAGE, n=n), expected(IMAGE, n))
            assert job.variant != "fallback"


@pytest.mark.parametrize(("target", "options"), [("webgl", ""), ("webgl2", "{ maxTextureSize: 32 }")])
def test_in_a_browser(browser, target, options, tmp_path):  # noqa: F811
    output, expected = together(programs.flood, programs.nested, programs.several_states)
    run = Module(browser, output, tmp_path, target, options)
    for n in (3, 0):
        same(run(IMAGE, n=n), expected(IMAGE, n))


def test_from_the_manifest(opencl, tmp_path):
    output, expected = together(programs.numbered, programs.converging_in_sum, programs.converging)
    pipe.export(output, tmp_path / "loops", opencl)
    OpenCLHost(tmp_path / "loops")([IMAGE], [result := IMAGE * 0], n=2)
    same(result, expected(IMAGE, 2))
    pipe.export(func("plain", programs.inputs()[0][x, y]), tmp_path / "plain", opencl)
    assert manifest_of(tmp_path / "plain")["version"] == 1
