import os
import subprocess
import sys

import pytest

import pipe

x = pipe.Var("x")
RAMP = "import pipe, sys; x, f = pipe.Var(), pipe.Func('f'); f[x] = x\n"


def ramp():
    f = pipe.Func("f")
    f[x] = x
    return f


def python(code, **environment):
    return subprocess.check_output([sys.executable, "-c", code], env=os.environ | environment, text=True)


def test_importing_pipe_loads_no_driver():
    loaded = set(python("import pipe, sys; print(*sys.modules)").split())
    assert "pipe" in loaded and not loaded & {"pyopencl", "moderngl", "llvmlite", "cuda"}


def test_cpu_needs_no_driver_and_no_compiler():
    code = RAMP + "print(f.realize([3], 'cpu'), 'pyopencl' in sys.modules)"
    assert python(code, PATH="") == "[0 1 2] False\n"


@pytest.mark.parametrize(
    ("setup", "advice"),
    [
        ("sys.modules['pyopencl'] = None", "pip install pyopencl"),
        ("import pyopencl; pyopencl.get_platforms = list", "pocl"),
    ],
)
def test_a_missing_driver_says_what_to_install(setup, advice):
    code = RAMP + (
        f"{setup}\n"
        "print(pipe.available('opencl'), f.realize([3], 'auto'))\n"
        "try: pipe.compile(f, 'opencl')\n"
        "except pipe.DeviceError as error: print(error)"
    )
    first, second = python(code).splitlines()
    assert first == "False [0 1 2]" and advice in second


def test_compiled_code_is_cached_on_disk(tmp_path):
    code = RAMP + "print(f.realize([3], 'cpu'))"

    def files():
        return {path: path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()}

    assert python(code, PIPE_CACHE_DIR=str(tmp_path)) == "[0 1 2]\n"
    cached = files()
    assert python(code, PIPE_CACHE_DIR=str(tmp_path)) == "[0 1 2]\n"
    assert cached and files() == cached
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert python(code, PIPE_CACHE_DIR=str(tmp_path)) == "[0 1 2]\n"
    assert python(code, PIPE_CACHE_DIR=str(next(iter(cached)) / "not a folder")) == "[0 1 2]\n"


@pytest.mark.parametrize("name", ["cpu", "host", "x86-64-linux", pipe.Target("cpu", threads=1)])
def test_spellings_of_the_cpu(name):
    run = pipe.compile(ramp(), name)
    assert pipe.available(name) and run(size=[2]).tolist() == [0, 1] and run.placement == {"f": "cpu"}


def test_spellings_of_opencl(opencl):
    device = pipe.Target(opencl).device_name
    for name in ("host-opencl", pipe.Target(opencl, 0), pipe.Target(opencl, device=device[1:-1])):
        run = pipe.compile(ramp(), name)
        assert run(size=[2]).tolist() == [0, 1] and run.placement == {"f": "opencl"}
    with pytest.raises(pipe.DeviceError) as error:
        pipe.compile(ramp(), pipe.Target(opencl, device="no such device"))
    assert device in str(error.value)


def test_debug_logs_each_step(opencl, capfd):
    ramp().realize([2], "x86-opencl-gpu_debug")
    log = capfd.readouterr().err
    assert all(step in log for step in ("alloc", "launch", "copy"))


def test_wrong_options():
    assert not pipe.available("metal")
    for options, message in [
        ({"target": "metal"}, "unknown target 'metal'; use one of reference, cpu, opencl"),
        ({"schedule": "best"}, 'schedule must be None, "auto", "manual" or "tune"'),
        ({"axes": "xyz"}, 'axes must be "image" or "reversed"'),
    ]:
        with pytest.raises(pipe.InputError, match=message):
            pipe.compile(ramp(), **options)
    with pytest.raises(pipe.InputError, match="threads must be a whole number of 1 or more"):
        pipe.Target("cpu", threads=0)


def test_looking_inside_before_and_after_a_call(target):
    run = pipe.compile(ramp(), target)
    assert run.placement == {"f": target} and target in run.explain()
    assert any(("define" if target == "cpu" else "_kernel(") in text for text in run.source.values())
    timings = run.profile(size=[9])
    assert target in {timing.device for timing in timings} and all(t.seconds >= 0 for t in timings)
