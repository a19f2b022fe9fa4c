"""Hand schedules for the eleven classics."""

import halide as hl

from .common import (
    BYTES,
    FLOATS,
    GUARD,
    ROUND_UP,
    SHORTS,
    Stages,
    at_origin,
    c,
    k,
    tile,
    unroll_steps,
    x,
    xi,
    xo,
    y,
    yi,
    yo,
    z,
)


def blur(f: Stages) -> None:
    f["output"].split(y, yo, yi, 128).parallel(yo).vectorize(x, 2 * SHORTS)
    f["rows"].store_at(f["output"], yo).compute_at(f["output"], yi).vectorize(x, 2 * SHORTS)


def unsharp(f: Stages) -> None:
    output = at_origin(f["output"])
    output.split(y, yo, yi, 160).reorder(c, x, yi, yo).unroll(c).vectorize(x, FLOATS).parallel(yo)
    for name in ("luma", "columns"):
        f[name].store_at(output, yo).compute_at(output, yi).vectorize(x, FLOATS, ROUND_UP)
    f["luma"].fold_storage(y, 8)


def harris(f: Stages) -> None:
    """Two rows at a time, which share most of their products."""
    output = f["output"]
    output.split(y, yo, y, 128).parallel(yo).tile(x, y, xi, yi, FLOATS, 2).vectorize(xi).unroll(yi)
    for name in ("luma", "dx", "dy"):
        f[name].store_at(output, yo).compute_at(output, y).fold_storage(y, 8).vectorize(x, FLOATS)
    f["dx"].compute_with(f["dy"], x)


def bilateral_grid(f: Stages) -> None:
    """A cell's two numbers lie together, so the slice reads both at once rather than gathering."""
    output, grid, edge = at_origin(f["output"]), f["grid"], f["repeat_edge"]
    rx, ry = grid.rvars(0)
    for name in ("grid", "blur_z", "blur_x", "blur_y"):
        f[name].bound(c, 0, 2).reorder_storage(c, z, x, y).reorder(c, z, x, y)
        f[name].vectorize(c).vectorize(z, 4, ROUND_UP)
    for name in ("blur_z", "blur_x", "blur_y"):
        f[name].compute_root().parallel(y, 8)
    grid.compute_at(f["blur_z"], y).update().reorder(c, x, rx, ry, y).unroll(c)
    edge.compute_at(grid, ry).hoist_storage(f["blur_z"], y).vectorize(edge.args()[0], FLOATS)
    output.split(y, yo, yi, 8, GUARD).parallel(yo).vectorize(x, FLOATS, GUARD)
    sliced = f["sliced"].compute_at(output, yi).bound(c, 0, 2).reorder_storage(c, x, y)
    sliced.hoist_storage(output, yo).reorder(c, x).vectorize(c).unroll(x, 8, GUARD)


def local_laplacian(f: Stages) -> None:
    output = f["output"]
    output.reorder(c, x, y).unroll(c).split(y, yo, yi, 64).parallel(yo).vectorize(x, FLOATS)
    f["boost"].compute_root()
    f["luma"].compute_root().parallel(y, 32).vectorize(x, FLOATS)
    f["result_0"].compute_at(output, yi).vectorize(x, FLOATS)
    for j in range(1, 5):
        for name, outer in ((f"luma_{j}", []), (f"remapped_{j}", [k])):
            f[name].compute_root().split(y, yo, yi, 16).reorder(x, *outer, yi, yo).parallel(yo)
            f[name].vectorize(x, FLOATS)
            f[f"{name}_short"].compute_at(f[name], k if outer else yi).vectorize(x, FLOATS)
        f[f"remapped_{j}"].reorder_storage(x, k, y)
        f[f"result_{j}"].store_at(output, yo).compute_at(output, yi).fold_storage(y, 4).vectorize(x, FLOATS)
    first = f["remapped_1"]
    f["remapped"].clone_in(f["remapped_1_short"]).store_at(first, yo).compute_at(first, yi).vectorize(
        x, FLOATS
    )
    for j in range(5, 8):
        for name in ("luma", "remapped", "result"):
            f[f"{name}_{j}"].compute_root().vectorize(x, FLOATS)


def nl_means(f: Stages) -> None:
    output, total, edge = f["output"], f["total"], f["repeat_edge"]
    sx, sy = total.rvars(0)
    output.tile(x, y, xo, yo, xi, yi, 16 * FLOATS, 32).reorder(c, xi, yi, xo, yo)
    output.unroll(c).vectorize(xi, FLOATS).parallel(yo)
    edge.compute_at(output, xo).vectorize(edge.args()[0], FLOATS)
    total.compute_at(output, xo).bound(c, 0, 4).reorder_storage(x, c, y).vectorize(x, FLOATS)
    total.update().reorder(c, x, y, sx, sy).unroll(c).vectorize(x, FLOATS)
    f["difference"].compute_at(total, sx).hoist_storage(output, yo).vectorize(x, FLOATS)
    f["columns"].compute_at(total, sx).hoist_storage(output, yo).vectorize(x, 6 * FLOATS)
    f["weight"].compute_at(total, y).vectorize(x, 4 * FLOATS)
    unroll_steps(f["columns.0"], f["distance.0"])


def hist(f: Stages) -> None:
    output, histogram = f["output"], f["histogram"]
    _, row = histogram.rvars(0)
    strip, within = hl.RVar("strip"), hl.RVar("within")
    strips = histogram.compute_root().update().split(row, strip, within, 64).rfactor(strip, tile)
    strips.compute_root().update().parallel(tile)
    f["luma"].clone_in(strips).compute_at(strips, within).hoist_storage(strips, tile).vectorize(x, FLOATS)
    f["cumulative"].compute_root()
    output.reorder(c, x, y).unroll(c).parallel(y, 16).vectorize(x, BYTES)


def iir_blur(f: Stages) -> hl.Func:
    """The scans along x need y in the vector lanes, so each strip of rows is transposed and back."""
    columns, rows, output = f["columns"], f["output"], hl.Func("untransposed")
    output[x, y, c] = rows[x, y, c]
    output.tile(x, y, xo, yo, xi, yi, FLOATS, 4 * FLOATS).split(yi, yi, y, FLOATS)
    output.reorder(xi, y, xo, yi, yo).vectorize(xi).unroll(y).parallel(yo)

    rows.compute_at(output, yo).reorder_storage(y, x, c)
    rows.tile(x, y, xo, yo, xi, yi, FLOATS, FLOATS).reorder(yi, xi, xo, yo).vectorize(yi).unroll(xi)
    columns.in_(rows).compute_at(rows, xo).vectorize(x).unroll(y)
    rows.in_(output).compute_at(output, xo).reorder_storage(y, x, c).vectorize(y).unroll(x)

    columns.compute_at(output, c).parallel(y, 32).vectorize(x, FLOATS)
    for update in (0, 1):
        rows.update(update).reorder(y, *rows.rvars(update)).vectorize(y, 4 * FLOATS)
        scan = columns.update(update).split(x, xo, xi, 96 * FLOATS, GUARD)
        scan.reorder(xi, *columns.rvars(update), xo).vectorize(xi, FLOATS).parallel(xo)
    return output


def max_filter(f: Stages) -> None:
    output, table = f["output"], f["table"]
    row, level = table.rvars(0)
    f["half_height"].compute_root()
    output.split(x, xo, xi, 8 * FLOATS).reorder(xi, y, xo, c).fuse(xo, c, tile).parallel(tile)
    output.vectorize(xi)
    table.compute_at(output, tile).vectorize(x, FLOATS)
    table.update().reorder(x, row, level).vectorize(x, FLOATS)


def stencil_chain(f: Stages) -> None:
    """Three groups of stages, each slid down overlapping tiles four rows at a time, so rows share loads."""
    for first, last in ((1, 10), (11, 21), (22, 32)):
        group = f[f"stage_{last}"].compute_root()
        group.tile(x, y, xo, yo, x, y, 768, 640).fuse(xo, yo, tile).parallel(tile)
        group.tile(x, y, xi, yi, SHORTS, 4).vectorize(xi).unroll(yi)
        inner = [f[f"stage_{n}"] for n in range(first, last)] + ([f["repeat_edge"]] if first == 1 else [])
        for stage in inner:
            across, down = stage.args()
            stage.store_at(group, tile).compute_at(group, y).fold_storage(down, 8).align_storage(
                across, SHORTS
            )
            stage.tile(across, down, xi, yi, SHORTS, 4, ROUND_UP).vectorize(xi).unroll(yi)


def interpolate(f: Stages) -> None:
    output = f["output"]
    for j in range(1, 10):
        down = f[f"down_{j}"].compute_root().bound(c, 0, 4)
        down.split(y, yo, yi, 16, GUARD).reorder(x, c, yi, yo).parallel(yo).vectorize(x, FLOATS)
        f[f"narrow_{j}"].store_at(down, yo).compute_at(down, yi).vectorize(x, FLOATS)
    first = f["down_0"].clone_in(f["narrow_1"]).compute_at(f["narrow_1"], y)
    first.reorder(c, x, y).unroll(c).vectorize(x, FLOATS)
    f["narrow_1"].reorder(x, c, y)
    for j in range(9):
        stage = f[f"filled_{j}"].compute_root() if j else output
        tail = ROUND_UP if j else hl.TailStrategy.ShiftInwards
        stage.split(y, yo, yi, 32, GUARD).split(x, xo, xi, 2 * FLOATS, tail).reorder(xi, c, xo, yi, yo)
        stage.vectorize(xi).unroll(c).parallel(yo)
        wide = f[f"wide_{j}"].store_at(stage, yo).compute_at(stage, yi).fold_storage(y, 2)
        wide.align_bounds(x, 2).split(x, xo, xi, 2, ROUND_UP).unroll(xi).vectorize(xo, FLOATS)


SCHEDULES = (
    blur,
    unsharp,
    harris,
    bilateral_grid,
    local_laplacian,
    nl_means,
    hist,
    iir_blur,
    max_filter,
    stencil_chain,
    interpolate,
)
