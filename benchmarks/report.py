"""The results as a Markdown table."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from . import halide_times
from .measure import Result

_PEERS = {"halide": "Halide", "cuda": "Halide CUDA", "opencl": "Halide OpenCL"}
_TUNED = "tuned vs Halide CUDA"


def _best(result: Result, peer: str) -> float:
    """Halide on a CPU counts with the quicker of its two schedules."""
    return min(result.ms[peer], result.ms.get("mullapudi", math.inf))


def speedups(results: Sequence[Result], peer: str, ours: str = "pipe") -> list[float]:
    return [_best(result, peer) / result.ms[ours] for result in results if {peer, ours} <= result.ms.keys()]


def mean_speedups(results: Sequence[Result], ours: str = "pipe") -> dict[str, float]:
    return {peer: geometric_mean(ratios) for peer in _PEERS if (ratios := speedups(results, peer, ours))}


def table(results: Sequence[Result]) -> str:
    rows = [_row(result) for result in results]
    if means := mean_speedups(results):
        count = max(len(speedups(results, peer)) for peer in means)
        ratios = {f"speed vs {_PEERS[peer]}": f"{mean:.2f}x" for peer, mean in means.items()}
        mean = mean_speedups(results, "tuned").get("cuda")
        tuned = {_TUNED: f"{mean:.2f}x"} if mean else {}
        rows.append({"example": f"geometric mean of {count}", **ratios, **tuned})
    return markdown(rows)


def markdown(rows: Sequence[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row))
    cells = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def _row(result: Result) -> dict[str, str]:
    row, ms = {"example": result.name}, result.ms
    if result.error:
        return row | {"pipe ms": "FAILED"}
    row["pipe ms"] = figure(ms["pipe"])
    if "allocating" in ms:
        row["allocating"] = figure(ms["allocating"])
    for peer, title in _PEERS.items():
        if peer in ms:
            ratio = _best(result, peer) / ms["pipe"]
            row[f"{title} ms"] = figure(ms[peer])
            row[f"speed vs {title}"] = f"{ratio:.2f}x" + (" (loss)" if ratio < 1 else "")
    if "tuned" in ms:
        row["tuned ms"] = figure(ms["tuned"])
        row |= {_TUNED: f"{ms['cuda'] / ms['tuned']:.2f}x"} if "cuda" in ms else {}
    if "halide" in ms:
        yardstick, needed = halide_times.yardstick(result.name)
        if yardstick in ms:
            lead = ms[yardstick] / ms["halide"]
            row["yardstick ms"] = f"{figure(ms[yardstick])} {yardstick}"
            row["Halide's lead"] = f"{lead:.2f}x"
            if needed:
                row["good schedule"] = f"{'yes' if lead >= needed else 'NO'} (needs {needed:.2f}x)"
    if result.stages_on_cpu:
        row["stages on the CPU"] = ", ".join(result.stages_on_cpu)
    return row


def figure(ms: float) -> str:
    return f"{ms:.0f}" if ms >= 100 else f"{ms:#.3g}"
