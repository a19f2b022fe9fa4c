"""Threads and child processes."""

import gc
import multiprocessing
import os
import random
import signal
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numpy as np
import pytest

import pipe
from pipe.backends.cpu.machine import llvm_lock
from tests.robustness import children
from tests.robustness.samples import blur, blurred, check_blur, compile_and_check, noise


def on_eight_threads(work):
    barrier, interval = threading.Barrier(8), sys.getswitchinterval()

    def together(number):
        barrier.wait()
        work(number)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(together, range(8)))
    finally:
        sys.setswitchinterval(interval)


def test_threads_share_an_executable_from_its_first_call(every_target):
    run = pipe.compile(blur(), pipe.Target(every_target, threads=3))

    def work(number):
        for i in range(24):
            # Half of the shapes are shared with other threads, and each thread has its own pixels.
            image = noise(200 + i % 3, 200 + i % 2 * number) + np.uint8(number)
            np.testing.assert_array_equal(run(image), blurred(image))

    on_eight_threads(work)
    check_blur(run, every_target, 200, 200)


def test_threads_compile_at_once(every_target):
    on_eight_threads(lambda number: compile_and_check(every_target, weight=100 + number % 3))


def in_a_child(method, function, *args):
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
    child = multiprocessing.get_context(method).Process(target=function, args=args, daemon=True)
    child.start()
    child.join(90)
    if child.is_alive():
        os.kill(child.pid, signal.SIGABRT)  # Its fault handler then prints where it hangs.
        child.join(5)
    assert child.exitcode == 0


def test_a_spawned_child_takes_an_executable(every_target):
    run = pipe.compile(blur(), every_target)
    check_blur(run, every_target)
    in_a_child("spawn", check_blur, run, every_target)


def forking_while_other_threads_compile_and_run():
    run, done = pipe.compile(blur(), pipe.Target("cpu", threads=4)), threading.Event()
    check_blur(run, "cpu", 300, 300)

    def keep(work):
        count = 2
        while not done.is_set():
            work(count := count + 1)

    def child():
        check_blur(run, "cpu", 301, 299)
        compile_and_check("cpu")
        assert children.status("Threads") >= 4, "the child made no pool of its own"

    works = (lambda n: compile_and_check("cpu", n), lambda n: check_blur(run, "cpu", 300, 300 + n % 1000))
    with ThreadPoolExecutor() as pool:
        busy = [pool.submit(keep, work) for work in works]
        try:
            for _ in range(6):
                in_a_child("fork", child)
        finally:
            done.set()
    for each in busy:
        each.result()


def test_fork_after_and_during_work_on_the_cpu():
    children.run(forking_while_other_threads_compile_and_run)


def compiling_while_llvms_lock_is_watched():
    unguarded = []
    llvmlite.binding.ffi.register_lock_callback(
        lambda: llvm_lock._is_owned() or unguarded.append("".join(traceback.format_stack())), lambda: None
    )
    compile_and_check("cpu", random.randrange(1000, 60000))
    gc.collect()
    compile_and_check("cpu", 2)
    assert not unguarded, unguarded[0]


def test_no_thread_is_in_llvm_without_the_lock_that_a_fork_waits_for():
    children.run(compiling_while_llvms_lock_is_watched)


def forking_around_a_driver(target):
    in_a_child("fork", compile_and_check, target)
    run, image = pipe.compile(blur(), target), noise(40, 50)
    resident = pipe.to_device(image, target)
    for _ in range(3):
        check_blur(run, target)
        run(resident).wait()

    def child():
        for use in (
            lambda: run(image),
            lambda: run(noise(300, 300)),
            lambda: run(resident).wait(),
            lambda: list(run.map([image] * 3)),
            lambda: np.asarray(resident),
            lambda: pipe.to_device(image, target),
            lambda: pipe.compile(blur(), target),
        ):
            with pytest.raises(pipe.DeviceError, match=r"forked.*spawn"):
                use()
        assert not pipe.available(target) and pipe.devices()
        check_blur(pipe.compile(blur(), "auto"), "cpu")

    in_a_child("fork", child)
    check_blur(run, target)
    pending = run(resident)
    if not (pid := os.fork()):
        run = resident = pending = None
        gc.collect()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    assert np.array_equal(np.asarray(pending), run(image))
    check_blur(run, target)


def test_a_driver_works_in_a_fork_before_its_first_use_and_is_refused_after(gpu_target):
    children.run(forking_around_a_driver, gpu_target)
