"""No value of a Param or a pixel leads outside a buffer. LONG_RUN=1 takes more random pipelines."""

import os
import signal
from contextlib import suppress

import numpy as np
import pytest

import pipe
from tests.conftest import require
from tests.export.running import Job, Refused, need
from tests.fuzz.arrays import arrange, assert_gaps_untouched
from tests.fuzz.checking import define
from tests.fuzz.schedules import random_case
from tests.robustness import children, hostile
from tests.robustness.hostile import PIPELINES, calls, outcome
from tests.robustness.samples import blur, blurred, noise

SEEDS = 100 if os.environ.get("LONG_RUN") else 4
PYOPENCLS_PROBE = r"\s*Oclgrind.*\s*Function: clGetDeviceInfo\s.*\s*For argument 'param_name'\s*"


def guarded(array, at_end):
    """A copy that begins, or ends, at a page that cannot be touched."""
    return arrange(array, (0, 1), (1, 1), (0, 0), at_end)


def steered(target, device=None):
    ran = 0
    for name, define_it in PIPELINES.items():
        print(name, flush=True)
        run = pipe.compile(define_it(), pipe.Target(target, device), schedule="auto")
        reference = pipe.compile(define_it(), "reference")
        for images, params in calls(run):
            expected = outcome(reference, **images, **params)
            for at_end in (False, True) if target == "cpu" else (True,):
                inputs = {key: guarded(image, at_end) for key, image in images.items()}
                out = guarded(np.zeros(hostile.SHAPE, run.outputs[0].type.dtype), at_end)
                result = outcome(run, **inputs, **params, out=out)
                if isinstance(expected, str) or isinstance(result, str):
                    assert result is expected, (params, result, expected)
                    continue
                ran += run.placement[run.outputs[0].name] == target
                # GLSL does not promise what becomes of NaN and infinity, and `remap` rounds.
                if name != "remap" and (target != "opengl" or "steer" not in images):
                    np.testing.assert_array_equal(result, expected, str(params))
                assert all(inputs[key].tobytes() == image.tobytes() for key, image in images.items())
                assert_gaps_untouched(out)
    assert ran > 6 * len(PIPELINES), "too few calls ran on the target"


def give_up(*_):
    raise TimeoutError


def with_extreme_params(target, device=None):
    """The fuzzer's pipelines, schedules and guarded arrays, with Params that it would not choose."""
    signal.signal(signal.SIGVTALRM, give_up)
    children.cap_memory(4 << 30)
    rng, ran, seed = np.random.default_rng(0), 0, 0
    while ran < SEEDS:
        case = random_case(seed := seed + 1, target)
        if "pipe.Param" not in case.algorithm() or max(np.prod(each.size) for each in case.outputs) > 2000:
            continue
        print("seed", seed, flush=True)
        names = define(case)
        reference, window = pipe.compile(names["outputs"], "reference"), names["windows"][0]
        with suppress(pipe.ScheduleError):
            exec("\n".join(case.directives), names)
            options = {"strict": case.strict, "schedule": case.schedule}
            run = pipe.compile(names["outputs"], pipe.Target(target, device), **options)
            for _ in range(6):
                params = {spec.name: extreme(spec, rng) for spec in reference.params if rng.random() < 0.6}
                try:
                    # What the reference cannot do at once, such as a reduction of 2**31 steps, is left out.
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
                    expected = outcome(reference, **window, **params)
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                except (TimeoutError, MemoryError, pipe.InputError):
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                    continue
                result = outcome(run, **window, **params)
                if result == "LimitError" or isinstance(expected, str):
                    assert isinstance(result, str), params
                elif case.strict or (
                    all(isinstance(value, int) for value in params.values()) and not has_floats(case)
                ):
                    np.testing.assert_equal(result, expected, str(params))
            ran += 1


def has_floats(case):
    return any(word in case.algorithm() for word in ("float", "f16", "f32", "f64"))


def extreme(spec, rng):
    type = spec.type.dtype
    if spec.min is not None or type.kind == "b":
        return spec.default if spec.min is None else (spec.min, spec.max)[rng.integers(2)]
    if type.kind == "f":
        return float(rng.choice([np.nan, np.inf, -np.inf, np.finfo(type).max, np.finfo(type).min, 0]))
    info = np.iinfo(type)
    return (info.min, info.max, info.max // 2, info.min // 2, 0, -1 if info.min else 1)[rng.integers(6)]


@pytest.mark.parametrize("work", [steered, with_extreme_params])
def test_between_guard_pages(work):
    children.finish(children.start(work, "cpu"), 120 + 4 * SEEDS)


def with_exact_buffers(work):
    from pipe.backends.buffers import device

    device.size_class = lambda size: max(size, 1)
    globals()[work]("opencl", "Oclgrind")


@pytest.mark.parametrize("work", ["steered", "with_extreme_params"])
def test_under_oclgrind(work, tmp_path):
    """It also checks alignment, barriers and the use of the API, and has the least that OpenCL 1.2 allows."""
    need("oclgrind")
    log, smallest = tmp_path / "log", ["--local-mem-size", "32768", "--constant-mem-size", "65536"]
    oclgrind = ["oclgrind", "--data-races", "--check-api", *smallest, "--log", log]
    children.finish(
        children.start(with_exact_buffers, work, under=oclgrind), 120 + 8 * SEEDS, PYOPENCLS_PROBE
    )
    assert log.read_text() == ""


def test_shaders():
    require("opengl")
    children.run(steered, "opengl")


def test_the_c_that_kernels_are_written_in_has_no_undefined_behaviour(tmp_path):
    """An OpenCL export holds its CPU stages as C from the same writer, which the sanitizers can watch."""
    outputs = [define_it().compute_root() for name, define_it in PIPELINES.items() if name in SANITIZED]
    reference, ran = pipe.compile(outputs, "reference"), 0
    with Job(outputs, tmp_path, "opencl") as job:
        assert set(job.placement.values()) == {"cpu", "inline"}
        for images, params in calls(reference):
            with suppress(Refused):
                np.testing.assert_equal(job(*images.values(), **params), reference(**images, **params))
                ran += 1
    assert ran == len(hostile.FLOATS)


SANITIZED = "table", "division", "edges by pixel", "scatter", "stored", "arithmetic"


@pytest.mark.parametrize("view", [np.s_[:-1], np.s_[1:], np.s_[:0:-1]])
def test_an_out_that_overlaps_the_input(view, every_target):
    memory = noise(31, 40)
    image = memory[1:]
    expected = blurred(image)
    pipe.compile(blur(), every_target)(image, out=memory[view])
    np.testing.assert_array_equal(memory[view], expected)


def test_a_kernel_with_more_arguments_than_the_device_takes(opencl):
    count = pipe.Target(opencl)._open().queue.device.max_parameter_size // 8
    params = [pipe.Param(pipe.Int(64), f"p{i}", i) for i in range(count)]
    with pytest.raises(pipe.LimitError, match="bytes of arguments"):
        hostile.stage(sum(p ^ hostile.x for p in params)).realize([2, 2], opencl)
    fewer = hostile.stage(sum(p ^ hostile.x for p in params[:100]))
    assert fewer.realize([2, 2], opencl).tolist() == [[4950] * 2] * 2
