"""The reports of the commands. Each is plain data, printed as JSON or as tables."""

import json
import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from rich import box
from rich.table import Column, Table

import pipe
from pipe.cli.built_ins import BuiltIn
from pipe.cli.console import results
from pipe.cli.filter import Filter
from pipe.io.samples import Array, white

Report = dict[str, Any]

_BENCH_SECONDS = 1.0
_LEAST_RUNS, _MOST_RUNS = 3, 1000


def explanation(run: pipe.Executable) -> Report:
    def image(spec: Any) -> Report:
        return {"name": spec.name, "type": spec.type.dtype.name, "dimensions": spec.dimensions}

    def param(spec: Any) -> Report:
        limits = {"default": spec.default, "min": spec.min, "max": spec.max}
        return {"name": spec.name, "type": spec.type.dtype.name, **limits}

    return {
        "inputs": [image(spec) for spec in run.inputs],
        "params": [param(spec) for spec in run.params],
        "outputs": [image(spec) for spec in run.outputs],
        "placement": dict(run.placement),
        "explanation": run.explain(),
    }


def print_explanation(report: Report) -> None:
    _print_table(["Input", "Type", "Dimensions"], map(dict.values, report["inputs"]))
    _print_table(["Param", "Type", "Default", "Min", "Max"], map(dict.values, report["params"]))
    _print_table(["Output", "Type", "Dimensions"], map(dict.values, report["outputs"]))
    results.print(report["explanation"], soft_wrap=True)


def catalogue(names: Iterable[str]) -> list[Report]:
    def entry(each: BuiltIn) -> Report:
        optional = {key: value for key, value in each.defaults.items() if key not in each.required}
        settings = {"required": each.required, "defaults": optional}
        return {"name": each.name, "inputs": each.inputs, **settings, "help": each.help}

    return list({each.name: entry(each) for each in map(BuiltIn, names)}.values())


def print_catalogue(entries: list[Report]) -> None:
    def settings(entry: Report) -> str:
        shown = (f"{key}={str(value).lower().replace(' ', '')}" for key, value in entry["defaults"].items())
        return " ".join([*(f"{key}=?" for key in entry["required"]), *shown])

    rows = [(entry["name"], ", ".join(entry["inputs"]), settings(entry)) for entry in entries]
    _print_table(["Filter", "Files", "Settings and their defaults"], rows)
    hint = "A ? must be given. `pipe filters NAME` says what one does."
    results.print(entries[0]["help"] if len(entries) == 1 else hint, soft_wrap=True)


def noise(filter: Filter, size: list[int]) -> list[Array]:
    """An image of `size` for each input: 0..1 for floats, else the type's whole range from 0."""
    width, height, count = [*size, 3][:3]
    by_rank = [(), (width,), (height, width), (height, width, count)]
    inputs = filter.run.inputs
    shapes = {spec.name: (1,) * (spec.dimensions - 3) + by_rank[min(spec.dimensions, 3)] for spec in inputs}
    random, images = np.random.default_rng(0), []
    for spec in inputs:
        shape, dtype = shapes[spec.name], spec.type.dtype
        if spec.dimensions == 3 and len(size) < 3:
            shape = (height, width, filter.channels_read(shapes, spec.name) or count)
        if dtype.kind == "f":
            images.append(np.asarray(random.random(shape), dtype))
        else:
            images.append(random.integers(0, white(dtype), shape, dtype, endpoint=True))
    return images


def timings(filter: Filter, images: list[Array]) -> Report:
    run, options = filter.run, {"size": filter.size, **filter.params}

    def timed() -> tuple[float, tuple[int, ...]]:
        start = time.perf_counter()
        result = run(*images, **options)
        return time.perf_counter() - start, (result[0] if isinstance(result, tuple) else result).shape

    first, shape = timed()
    seconds: list[float] = []
    while len(seconds) < _LEAST_RUNS or (sum(seconds) < _BENCH_SECONDS and len(seconds) < _MOST_RUNS):
        seconds.append(timed()[0])
    pixels = int(np.prod(shape[:-1] if len(shape) > 2 else shape))
    steps = run.profile(*images, **options)
    return {
        "shape": list(shape),
        "runs": len(seconds),
        "first_seconds": first,
        "best_seconds": min(seconds),
        "median_seconds": statistics.median(seconds),
        "megapixels_per_second": pixels / 1e6 / statistics.median(seconds),
        "steps": [{"name": step.name, "device": step.device, "seconds": step.seconds} for step in steps],
    }


def print_timings(report: Report) -> None:
    times = [f"{report[f'{key}_seconds'] * 1e3:.3f}" for key in ("first", "best", "median")]
    row = [tuple(report["shape"]), report["runs"], *times, f"{report['megapixels_per_second']:.1f}"]
    _print_table(["Result", "Runs", "First ms", "Best ms", "Median ms", "Mpixel/s"], [row])
    steps = [(step["name"], step["device"], f"{step['seconds'] * 1e3:.3f}") for step in report["steps"]]
    _print_table(["Step", "Device", "ms"], steps)


def print_stages(report: Report) -> None:
    def cells(stage: Report) -> list[object]:
        return [f"{cell:.6g}" if isinstance(cell, float) else cell for cell in stage.values()]

    _print_table(["Stage", "Type", "Shape", "Origin", "Min", "Max", "File"], map(cells, report["stages"]))
    for line in report["warnings"] or ["No integer wrapped, and no NaN was made."]:
        results.print(line, soft_wrap=True)


def print_json(report: Report | list[Report]) -> None:
    print(json.dumps(report, indent=2, default=lambda scalar: scalar.item()))


def _print_table(headers: list[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(
        *(Column(header, overflow="fold") for header in headers), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    if table.row_count:
        results.print(table)
        results.print()
