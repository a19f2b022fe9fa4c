"""The results as a Markdown table."""

from collections.abc import Sequence
from statistics import geometric_mean

from . import halide_times
from .measure import Result

PEERS = {
    "halide": "Halide by hand",
    "mullapudi": "Mullapudi2016",
    "adams": "Adams2019",
    "blas": "BLAS",
    "cuda": "Halide CUDA",
    "opencl": "Halide OpenCL",
}
_TIMES = {"pipe": "pipe ms", "allocating": "allocating", "tuned": "tuned", **PEERS, "copy": "copy"}
# Each ratio sets one of pipe's times against the quickest of some peers.
_RATIOS = {
    "speed": ("pipe", ("halide", "mullapudi", "adams", "blas")),
    "speed vs CUDA": ("pipe", ("cuda",)),
    "speed vs OpenCL": ("pipe", ("opencl",)),
    "tuned vs CUDA": ("tuned", ("cuda",)),
}


def speedups(result: Result) -> dict[str, float]:
    ms = result.ms
    return {
        title: min(times) / ms[ours]
        for title, (ours, peers) in _RATIOS.items()
        if ours in ms and (times := [ms[peer] for peer in peers if peer in ms])
    }


def mean_speedups(results: Sequence[Result]) -> dict[str, float]:
    each = list(map(speedups, results))
    columns = {title: [ratios[title] for ratios in each if title in ratios] for title in _RATIOS}
    return {title: geometric_mean(column) for title, column in columns.items() if column}


def table(results: Sequence[Result]) -> str:
    timed = [label for label in _TIMES if any(label in result.ms for result in results)]
    rows = [_row(result, timed) for result in results]
    if means := {title: f"{mean:.2f}x" for title, mean in mean_speedups(results).items()}:
        rows.append(
            {"example": f"geometric mean of {sum(bool(speedups(each)) for each in results)}", **means}
        )
    return markdown(rows)


def markdown(rows: Sequence[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    cells = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def _row(result: Result, timed: Sequence[str]) -> dict[str, str]:
    row, ms = {"example": result.name}, result.ms
    if result.error:
        return row | {"pipe ms": "FAILED"}
    row |= {_TIMES[label]: figure(ms[label]) if label in ms else "" for label in timed}
    row |= {PEERS[label]: "wrong" for label in result.wrong_peers}
    row |= {title: ratio(speedup) for title, speedup in speedups(result).items()}
    yardstick, needed = halide_times.yardstick(result.name)
    if needed and yardstick in ms:
        lead = ms[yardstick] / ms["halide"]
        row["good hand schedule"] = f"{'yes' if lead >= needed else 'NO'} ({lead:.2f}x of {needed:.2f}x)"
    if result.first_call:
        row["first call s"] = f"{result.first_call:.2f}"
    if result.stages_on_cpu:
        row["stages on the CPU"] = ", ".join(result.stages_on_cpu)
    return row


def ratio(speedup: float) -> str:
    return f"{speedup:.2f}x" + " (loss)" * (speedup < 1)


def figure(ms: float) -> str:
    return f"{ms:.0f}" if ms >= 100 else f"{ms:#.3g}"
