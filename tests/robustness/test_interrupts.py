"""Ctrl-C, and other signals whose handlers raise."""

import gc
import itertools
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import pipe
from pipe.backends.cpu.driver import jit
from pipe.backends.cpu.renderer.emit import ENTRY
from tests.robustness import children
from tests.robustness.samples import DAYS, blur, check_blur, churn, compile_and_check, noise, x, y


def check_churn(run):
    expected = np.add.outer(np.arange(8), np.arange(16)).astype(np.uint32)
    for step in np.add.outer(range(3), range(3)).flat:
        expected = expected * expected + np.uint32(step)
    np.testing.assert_array_equal(run(size=[16, 8]), expected)


SCHEDULES = {
    "automatic": lambda f: f,
    "serial": lambda f: f.compute_root(),
    "vectors": lambda f: f.update(0).vectorize(x, 8),
    "nested threads": lambda f: f.update(0).parallel(x).parallel(y),
}


def test_a_slow_call_is_not_judged_by_the_time_of_another(opencl, monkeypatch):
    """A wait for a call that is taken to be quick cannot be interrupted."""
    run = pipe.compile(churn(), opencl)
    slow, other = (pipe.to_device(np.zeros((rows, 16), np.uint32), opencl) for rows in (8, 4))
    monkeypatch.setattr("pipe.backends.buffers.backlog.QUICK_SECONDS", 0)
    for _ in range(10):
        run(out=slow).wait()
    monkeypatch.setattr("pipe.backends.buffers.backlog.QUICK_SECONDS", 1e9)
    run(out=other).wait()
    plans = (run._dispatcher.prepare([], [3, 3], None, None, out)[0].executor.plan for out in (slow, other))
    assert [plan.is_quick for plan in plans] == [False, True]


def interrupted(target, schedule):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    f = churn()
    SCHEDULES[schedule](f)
    run = pipe.compile(f, pipe.Target(target, threads=4))
    check_churn(run)
    out = np.zeros((8, 16), np.uint32)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            print("running", flush=True)
            run(out=out, **DAYS)
        left, start = out.copy(), time.process_time()
        time.sleep(0.2)
        assert time.process_time() - start < 0.05 and np.array_equal(out, left), "something still runs"
        check_churn(run)


@pytest.mark.parametrize(
    ("target", "schedule"), [*(("cpu", each) for each in SCHEDULES), ("reference", "serial")]
)
def test_ctrl_c_stops_a_run_and_the_executable_still_works(target, schedule):
    child = children.start(interrupted, target, schedule)
    watchdog = threading.Timer(60, child.kill)
    watchdog.start()
    while child.stdout.readline():
        time.sleep(0.3)
        child.send_signal(signal.SIGINT)
    watchdog.cancel()
    children.finish(child)


def timed_out():
    """A handler that returns lets the run go on. One that raises stops the main thread's run alone."""
    run, signals, results = pipe.compile(churn(), "cpu"), [], []
    long = {"size": [16, 8], "steps": 1 << 22}
    expected = run(**long)

    def handler(*_):
        signals.append(1)
        if len(signals) == 3:
            raise TimeoutError

    other = threading.Thread(target=lambda: results.extend(run(**long) for _ in range(3)))
    other.start()
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    with pytest.raises(TimeoutError):
        run(size=[16, 8], **DAYS)
    assert np.array_equal(run(**long), expected)
    signal.setitimer(signal.ITIMER_REAL, 0)
    other.join()
    assert np.array_equal(results, [expected] * 3)


def test_other_handlers_and_other_threads():
    children.run(timed_out)


def interrupted_on_a_device(is_resident):
    """No driver can stop a kernel, so the wait ends, and the next call queues behind the kernel."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    run = pipe.compile(churn(), "opencl")
    check_churn(run)
    assert run.placement["f"] == "opencl"
    out = np.zeros((8, 16), np.uint32)
    out = pipe.to_device(out, "opencl") if is_resident else out
    for params in ({"steps": 1 << 21}, DAYS):
        check_churn(run)
        # Long loops have kernels of their own, and the interrupt must not land in their build.
        np.asarray(run(out=out, **params | {"rounds": 0}))
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            while True:
                np.asarray(run(out=out, **params))


@pytest.mark.parametrize("is_resident", [False, True])
def test_ctrl_c_ends_a_wait_for_opencl_and_the_process_can_leave(opencl, is_resident):
    children.run(interrupted_on_a_device, is_resident)


def interrupted_anywhere(target):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # Python drops an interrupt that lands in a finaliser, and says so.
    run, rng = pipe.compile(blur(), target), np.random.default_rng(0)
    check_blur(run, target)
    for i in range(150):
        shape = 40, 50 + i % 40
        image = noise(*shape)
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-5 * 300 ** rng.random())
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                run(image)
            time.sleep(0.01)
        check_blur(run, target, *shape)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_blur, run, target, 41, 41).result()  # No lock was left held.


def test_an_interrupt_at_any_moment_leaves_the_executable_working(every_target):
    children.run(interrupted_anywhere, every_target)


def interrupted_while_llvm_works():
    """A profiler stands in for the signal, so that one lands at each step that the main thread takes."""
    check_blur(run := pipe.compile(blur(), "cpu"), "cpu")
    (source,) = run.source.values()
    sys.unraisablehook = lambda _: None

    def interrupt(_frame, event, _):
        if event != "c_call" and next(countdown) == 0:
            raise KeyboardInterrupt

    for steps in itertools.count():
        countdown = itertools.count(steps, -1)
        with suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            jit.load_function([source], ENTRY)
            sys.setprofile(None)
        gc.collect()
        if next(countdown) > 0:
            break
    assert steps > 5
    compile_and_check("cpu", 2)


def test_an_interrupt_at_each_step_of_loading_code_breaks_nothing():
    children.run(interrupted_while_llvm_works)


def interrupted_in_a_shader():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    steps, f, target = pipe.Param(pipe.Int(32), "steps", 3), pipe.Func("f"), pipe.Target("opengl")
    steps.set_range(0, 4096)
    f[x, y] = pipe.u32(x + y)
    f[x, y] = f[x, y] * f[x, y] + pipe.u32(pipe.RDom([(0, steps)]).x)
    run, reference = (pipe.compile(f.glsl(x, y), each) for each in (target, "reference"))
    for side in (1000, 6000):  # The next call follows the first draw, and the exit comes amid the second.
        np.testing.assert_array_equal(run(size=[16, 8]), reference(size=[16, 8]))
        assert run.placement["f"] == "opengl"
        out = run(size=[side, side], steps=1)
        out[0] = 7
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            while True:
                run(out=out, steps=4096)
        assert (out[0] == 7).all() or "llvmpipe" not in target.device_name, "it waited for the draw"


def test_ctrl_c_ends_a_wait_for_opengl_and_the_process_can_leave(opengl):
    children.run(interrupted_in_a_shader)
