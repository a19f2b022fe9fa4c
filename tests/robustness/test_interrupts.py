"""Ctrl-C, and other signals whose handlers raise."""

import signal
import threading
import time

import numpy as np
import pytest

import pipe
from tests.robustness import children
from tests.robustness.samples import x, y

DAYS = {"steps": 2**31 - 1, "rounds": 1 << 16}
"""Params under which a run that is not stopped outlasts any test."""


def churn():
    steps, rounds = (pipe.Param(pipe.Int(32), name, 3) for name in ("steps", "rounds"))
    r = pipe.RDom([(0, steps), (0, rounds)])
    f = pipe.Func("f")
    f[x, y] = pipe.u32(x + y)
    f[x, y] = f[x, y] * f[x, y] + pipe.u32(r.x + r.y)
    return f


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
