"""Time the OpenCL runtime against plain pyopencl: warm calls, frames and streams. Results are checked."""

import argparse
import statistics
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache
from itertools import cycle, islice
from time import perf_counter

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import pipe
from pipe.backends.opencl.driver.device import as_command

CALLS_PER_BATCH = 50
STREAMED_FRAMES = 90


@cache
def blur(passes: int = 1) -> pipe.Executable:
    """A 3x3 box. One pass is scheduled automatically; several are a kernel each."""
    x, y, c = pipe.vars("x y c")
    src, gain = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Param(pipe.Float(32), "gain", 1.0)
    image = pipe.BoundaryConditions.repeat_edge(src)
    for _ in range(passes):
        rows, box = pipe.funcs("rows box")
        rows[x, y, c] = pipe.u16(image[x - 1, y, c]) + image[x, y, c] + image[x + 1, y, c]
        box[x, y, c] = pipe.u8_sat(gain * ((rows[x, y - 1, c] + rows[x, y, c] + rows[x, y + 1, c]) // 9))
        image = box.gpu_tile(x, y, "xi", "yi", 8, 8) if passes > 1 else box
    return pipe.compile(image, "opencl")


def blurred(frame: np.ndarray, passes: int = 1) -> np.ndarray:
    image = np.pad(frame, [(passes, passes), (passes, passes), (0, 0)], "edge").astype(np.uint16)
    for _ in range(passes):
        rows = image[:, :-2] + image[:, 1:-1] + image[:, 2:]
        image = (rows[:-2] + rows[1:-1] + rows[2:]) // 9
    return image.astype(np.uint8)


@cache
def noise(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A frame, and its blur."""
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return frame, blurred(frame)


def check(actual: object, expected: np.ndarray, what: str) -> None:
    if not np.array_equal(actual, expected):
        raise AssertionError(f"{what} gave wrong pixels")


def medians(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """In seconds. They take turns, after two rounds to warm up, and each starts on an idle device."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    queue = pipe.opencl.queue()
    for _ in range(rounds + 2):
        for name, call in contenders.items():
            queue.finish()
            start = perf_counter()
            call()
            times[name].append(perf_counter() - start)
    return {name: statistics.median(each[2:]) for name, each in times.items()}


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def warm_calls(_: tuple[int, int]) -> None:
    print(
        "A warm call on a 64x64 device image, in us. The peer queues the same kernels, with arguments preset."
    )
    for passes in (1, 4):
        _warm_call(blur(passes), passes)


def _warm_call(run: pipe.Executable, passes: int) -> None:
    frame, queue, batch = noise(64, 64)[0], pipe.opencl.queue(), range(CALLS_PER_BATCH)
    image, out, peers = (pipe.to_device(each) for each in (frame, ~frame, ~frame))
    executor = run._dispatcher.prepare([image], [1.0], None, None, peers)[0].executor
    scratch = executor.plan.new_scratch()
    captured = executor.plan.capture(executor.actions, [image, peers], [1.0], scratch)
    launches = [(as_command(each).new_handle(), each.grid, each.group) for each in captured]
    enqueue = cl.enqueue_nd_range_kernel

    def plain() -> None:
        for _ in batch:
            for kernel, grid, group in launches:
                enqueue(queue, kernel, grid, group)

    def into_out() -> None:
        for _ in batch:
            run(image, out=out)

    def new_result() -> None:
        for _ in batch:
            run(image, gain=1.0)

    ours = {"run(image, out=out)": into_out, "run(image, gain=1.0)": new_result}
    times = {name: time / len(batch) * 1e6 for name, time in medians({"peer": plain, **ours}, 60).items()}
    for result in (peers, out, run(image, gain=1.0)):
        check(result, blurred(frame, passes), "a warm call")
    for name in ours:
        extra = times[name] - times["peer"]
        print(
            f"  {len(launches)} x launch  {name:21} {times[name]:6.1f}  pyopencl {times['peer']:6.1f}  "
            f"beyond its launches {extra:5.1f}  (at most 10: {verdict(extra <= 10)})"
        )


def whole_frames(size: tuple[int, int]) -> None:
    print(f"A {size[0]}x{size[1]} RGB frame through a blur, array to array, in ms, with one kernel for all.")
    run, queue, (frame, expected) = blur(), pipe.opencl.queue(), noise(*size)
    source, result = (cla.empty(queue, frame.shape, frame.dtype) for _ in range(2))
    pinned, pinned_out = (pipe.empty(frame.shape, frame.dtype, "opencl") for _ in range(2))
    pinned[...] = frame
    out, peers = frame.copy(), frame.copy()

    def plain() -> np.ndarray:
        cl.enqueue_copy(queue, source.data, frame)
        run(source, out=result)
        cl.enqueue_copy(queue, peers, result.data)
        return peers

    ours = {
        "run(frame)": lambda: run(frame),
        "run(frame, out=out)": lambda: run(frame, out=out),
        "the same, on pipe.empty": lambda: run(pinned, out=pinned_out),
    }
    times = medians({"peer": plain, **ours}, 11)
    print(f"  {'pageable pyopencl copies':24} {times['peer'] * 1e3:7.2f}")
    check(peers, expected, "the peer")
    for name, call in ours.items():
        check(call(), expected, name)
        ratio = times["peer"] / times[name]
        print(f"  {name:24} {times[name] * 1e3:7.2f}  {ratio:.2f}x  (at least 2.5x: {verdict(ratio >= 2.5)})")
    assert set(run.placement.values()) <= {"opencl", "inline"}, run.placement


def pinned_copies(size: int) -> dict[str, float]:
    """The seconds that plain pyopencl takes to copy pinned memory: each way alone, and both ways at once."""
    own, flags, count = pipe.opencl.queue(), cl.mem_flags, 8
    queues = [cl.CommandQueue(own.context) for _ in range(2)]
    buffers = [cl.Buffer(own.context, flags.READ_WRITE, size) for _ in range(2)]
    pinned = [cl.Buffer(own.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, size) for _ in range(2)]
    access = cl.map_flags.READ | cl.map_flags.WRITE
    arrays = [cl.enqueue_map_buffer(own, each, access, 0, size, np.uint8)[0] for each in pinned]
    up, down = (queues[0], buffers[0], arrays[0]), (queues[1], arrays[1], buffers[1])

    def copy(*ways: tuple) -> None:
        events = [cl.enqueue_copy(*way, is_blocking=False) for _ in range(count) for way in ways]
        for queue in queues:
            queue.flush()
        cl.wait_for_events(events)

    times = medians({"up": lambda: copy(up), "down": lambda: copy(down), "both": lambda: copy(up, down)}, 3)
    return {name: time / count for name, time in times.items()}


def streams(size: tuple[int, int]) -> None:
    print(f"run.map through the blur on {STREAMED_FRAMES} frames of {size[0]}x{size[1]}, in GB/s each way.")
    run, (frame, expected) = blur(), noise(*size)
    frames, results = [frame, frame[::-1].copy()], [expected, expected[::-1]]
    pinned = [pipe.empty(frame.shape, frame.dtype, "opencl") for _ in frames]
    for destination, source in zip(pinned, frames):
        destination[...] = source

    def rate(arrays: list[np.ndarray], count: int) -> float:
        for result, wanted in zip(run.map(arrays * 3), results * 3, strict=True):
            check(result, wanted, "run.map")
        del result
        start = perf_counter()
        for result, wanted in zip(run.map(islice(cycle(arrays), count)), cycle(results)):
            check(result[-1], wanted[-1], "run.map")
        return frame.nbytes * count / (perf_counter() - start) / 1e9

    peer = {name: frame.nbytes / time / 1e9 for name, time in pinned_copies(frame.nbytes).items()}
    print(
        "  pinned pyopencl copies   up {up:.1f}, down {down:.1f}, both ways at once {both:.1f}".format(**peer)
    )
    ours = rate(pinned, STREAMED_FRAMES)
    share = ours / min(peer["up"], peer["down"])
    print(
        f"  pinned frames    {ours:5.1f}  {share:.0%} of the slower way alone (at least 80%: "
        f"{verdict(share >= 0.8)}), {ours / peer['both']:.0%} of both ways at once"
    )
    print(f"  pageable frames  {rate(frames, STREAMED_FRAMES // 3):5.1f}")


FIGURES = {"warm": warm_calls, "frame": whole_frames, "map": streams}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runtime", description=__doc__)
    parser.add_argument("--only", choices=FIGURES, help="one figure")
    parser.add_argument("--size", type=int, nargs=2, default=(7680, 4320), metavar=("W", "H"))
    options = parser.parse_args(argv)
    print(f"On {pipe.Target('opencl').device_name}; medians. The targets are for a GPU with its own memory.")
    failures = 0
    for name in [options.only] if options.only else FIGURES:
        try:
            print()
            FIGURES[name](tuple(options.size))
        except Exception:
            failures += 1
            print(f"FAILED: {traceback.format_exc()}")
        sys.stdout.flush()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
