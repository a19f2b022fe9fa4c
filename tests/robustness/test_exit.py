"""A process ends cleanly, whatever its threads and its drivers' are doing."""

import atexit
import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import pipe
from pipe import locks
from pipe.backends import exits
from tests.robustness import children
from tests.robustness.samples import DAYS, blur, check_blur, churn, compile_and_check, noise, x, y

LIBC = ctypes.CDLL(None)


def linger():
    """Pauses the exit after the destructors of libraries that are loaded later, so a race is always lost."""
    LIBC["__cxa_atexit"](LIBC.usleep, ctypes.c_void_p(500_000), None)


def leaving_in_the_midst_of_calls(target):
    run, image = pipe.compile(blur(), target), noise(600, 600)
    check_blur(run, target, 600, 600)

    def forever():
        while True:
            run(image)

    for _ in range(3):
        threading.Thread(target=forever, daemon=True).start()
    time.sleep(0.2)
    if target in ("cuda", "opencl", "opengl"):
        os.unfinished = run(pipe.to_device(image, target))  # It lives until the modules are torn down.


def test_in_the_midst_of_calls(every_target):
    children.run(leaving_in_the_midst_of_calls, every_target)


def leaving_while_a_thread_compiles(target):
    linger()
    has_begun = threading.Event()

    def forever():
        for weight in itertools.count(1):
            run = pipe.compile(blur(weight), target)
            assert run.source
            has_begun.set()
            check_blur(run, target, weight=weight)

    check_blur(pipe.compile(blur(0), target), target, weight=0)
    threading.Thread(target=forever, daemon=True).start()
    has_begun.wait()
    time.sleep(0.03)


def test_while_a_thread_compiles(compiled_target, tmp_path):
    caches = {"PIPE_CACHE_DIR": tmp_path / "pipe", "POCL_CACHE_DIR": tmp_path / "pocl"}
    children.run(leaving_while_a_thread_compiles, compiled_target, **caches)


def leaving_while_a_thread_holds_every_lock(target):
    os.unfinished = run = pipe.compile(blur(), target)  # Its finalisers run after the thread has been ended.
    check_blur(run, target)
    has_them = threading.Event()

    def hold():
        for lock in list(locks._locks):
            lock.acquire()
        has_them.set()
        threading.Event().wait()

    threading.Thread(target=hold, daemon=True).start()
    has_them.wait()


def test_finalisers_wait_for_no_lock(compiled_target):
    children.run(leaving_while_a_thread_holds_every_lock, compiled_target)


def leaving_after_a_first_launch(stages):
    linger()
    f = pipe.Func("f")
    f[x, y] = pipe.f32(x + y)
    for number in range(stages):
        f, before = pipe.Func(f"f{number}"), f.compute_root()
        f[x, y] = pipe.sin(before[x, y]) + before[x + 1, y]
    run = pipe.compile(f, "opencl", schedule="auto")
    run(out=pipe.to_device(np.zeros((8, 16), np.float32), "opencl"))
    assert set(run.placement.values()) == {"opencl"}


@pytest.mark.parametrize("stages", [1, 20])
def test_while_the_driver_compiles_kernels_that_nobody_waits_for(opencl, stages, tmp_path):
    children.run(leaving_after_a_first_launch, stages, POCL_CACHE_DIR=tmp_path)


def leaving_a_kernel_running(is_impatient):
    run = pipe.compile(churn(), "opencl")
    run(out=pipe.to_device(np.zeros((8, 16), np.uint32), "opencl"), **DAYS)
    assert run.placement["f"] == "opencl"
    print("from Python")
    LIBC.puts(b"from C")
    if is_impatient:
        sys.unraisablehook = lambda _: None
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    sys.exit(7)


@pytest.mark.parametrize("is_impatient", [False, True])
def test_a_kernel_that_never_ends_costs_neither_the_status_nor_the_output(opencl, is_impatient):
    printed = children.finish(children.start(leaving_a_kernel_running, is_impatient), status=7)
    assert sorted(printed.splitlines()) == ["from C", "from Python"]


def leaving_with_a_handler_in_c():
    LIBC.strdup.restype = ctypes.c_void_p
    LIBC["__cxa_atexit"](LIBC.puts, ctypes.c_void_p(LIBC.strdup(b"from a handler")), None)
    leaving_a_kernel_running(False)


def test_other_libraries_exit_handlers_run_even_while_a_kernel_does(opencl):
    assert "from a handler" in children.finish(children.start(leaving_with_a_handler_in_c), status=7)


def test_kernels_that_may_be_running_outlive_their_executable_until_a_wait(opencl):
    """Freeing one would block on NVIDIA's driver."""
    run, out = pipe.compile(churn(), opencl), pipe.to_device(np.zeros((8, 16), np.uint32), opencl)
    run(out=out)
    plan = weakref.ref(run._dispatcher.prepare([], [3, 3], None, None, out)[0].executor.plan)
    del run
    gc.collect()
    assert plan() is not None
    out.wait()
    gc.collect()
    assert plan() is None


def compiling_at_exit(target):
    """Handlers run last first, so these come after `pipe`'s own."""
    atexit.unregister(exits._wait_for_native_work)
    atexit.register(print, "done")
    atexit.register(compile_and_check, target, 2)
    atexit.register(exits._wait_for_native_work)
    compile_and_check(target)


def test_an_exit_handler_can_compile_and_run(target):
    assert children.run(compiling_at_exit, target) == "done\n"
