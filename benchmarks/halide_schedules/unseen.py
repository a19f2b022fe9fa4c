"""Hand schedules for the pipelines in benchmarks/unseen."""

from .common import (
    BYTES,
    FLOATS,
    GUARD,
    ROUND_UP,
    SHORTS,
    Stages,
    at_origin,
    c,
    unroll_steps,
    x,
    xi,
    xo,
    y,
    yi,
    yo,
)


def _slide(f: Stages, names: list[str], lanes: int) -> None:
    output = at_origin(f["output"]).split(y, yo, yi, 128).parallel(yo).vectorize(x, lanes)
    for name in names:
        f[name].store_at(output, yo).compute_at(output, yi).vectorize(f[name].args()[0], lanes)


def _unroll_reductions(f: Stages) -> None:
    unroll_steps(*(stage for name, stage in f.items() if name.endswith(".0")))


def edges(f: Stages) -> None:
    _slide(f, ["repeat_edge", "columns", "smooth", "dx", "dy", "strength"], BYTES)
    f["dx"].compute_with(f["dy"], x)


def stereo(f: Stages) -> None:
    output, best, edge = at_origin(f["output"]), f["best"], f["repeat_edge"]
    (shift,) = best.rvars(0)
    output.tile(x, y, xo, yo, xi, yi, 16 * BYTES, 16).vectorize(xi, BYTES).parallel(yo)
    edge.compute_at(output, xo).vectorize(edge.args()[0], BYTES)
    best.compute_at(output, xo).vectorize(x, BYTES).update().reorder(x, y, shift).vectorize(x, BYTES)
    f["columns"].compute_at(best, shift).tile(x, y, xi, yi, SHORTS, 8).vectorize(xi).unroll(yi)


def guided(f: Stages) -> None:
    columns = [f"{name}_columns" for name in ("level", "power", "mean_slope", "mean_offset")]
    _slide(f, ["repeat_edge", *columns, "level", "slope", "offset"], FLOATS)
    _unroll_reductions(f)


def dct(f: Stages) -> None:
    output = at_origin(f["output"]).split(y, yo, yi, 8, GUARD).parallel(yo, 8).vectorize(x, 4 * FLOATS)
    f["basis"].compute_root()
    f["columns"].compute_at(output, yo).vectorize(x, 4 * FLOATS)
    for name in ("shrunk", "rows"):
        f[name].compute_at(output, yo).align_bounds(x, 8).vectorize(x, 8, ROUND_UP).unroll(x, 4, GUARD)
    _unroll_reductions(f)


def lens(f: Stages) -> None:
    f["output"].reorder(c, x, y).unroll(c).vectorize(x, FLOATS).parallel(y, 16)


def integral(f: Stages) -> None:
    rows, table = f["rows"].compute_root(), f["table"].compute_root()
    at_origin(f["output"]).parallel(y, 32).vectorize(x, 2 * FLOATS)
    rows.parallel(y, 32).vectorize(x, FLOATS)
    rows.update().split(y, yo, yi, 4, GUARD).reorder(yi, *rows.rvars(0), yo).unroll(yi).parallel(yo, 8)
    table.parallel(y, 32).vectorize(x, FLOATS)
    scan = table.update().split(x, xo, xi, 96 * FLOATS, GUARD)
    scan.reorder(xi, *table.rvars(0), xo).vectorize(xi, FLOATS).parallel(xo)


def chroma(f: Stages) -> None:
    f["output"].reorder(c, x, y).unroll(c)
    _slide(f, ["cb", "cr"], BYTES)
    f["cb"].compute_with(f["cr"], x)


def zoom(f: Stages) -> None:
    output = at_origin(f["output"]).reorder(c, x, y).unroll(c).parallel(y, 32).vectorize(x, FLOATS)
    f["weights"].compute_root().vectorize(x, FLOATS)
    f["columns"].compute_at(output, y).vectorize(x, 2 * FLOATS)


def top_hat(f: Stages) -> None:
    _slide(f, ["repeat_edge", "lowest", "eroded", "highest"], BYTES)
    _unroll_reductions(f)


def kuwahara(f: Stages) -> None:
    _slide(f, ["repeat_edge", "columns", "squares", "total", "spread"], BYTES)
    f["columns"].compute_with(f["squares"], x)


SCHEDULES = (edges, stereo, guided, dct, lens, integral, chroma, zoom, top_hat, kuwahara)
