"""Hand schedules for the second set."""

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


def raw_camera(f: Stages) -> None:
    """In the demosaic, x and y are unrolled by two, so that every `select` on parity folds away."""
    output = at_origin(f["output"])
    output.tile(x, y, xo, yo, xi, yi, 2560, 48).reorder(xi, yi, c, xo, yo).vectorize(xi, BYTES).parallel(yo)
    f["curve"].compute_root().vectorize(x, FLOATS)
    for name in ("planes", "green_at_red", "green_at_blue", "demosaiced", "curved"):
        f[name].compute_at(output, xo).hoist_storage(output, yo)
    f["cleaned"].compute_at(f["planes"], y).hoist_storage(output, yo).vectorize(x, SHORTS)
    f["planes"].reorder(c, x, y).unroll(c).vectorize(x, SHORTS)
    for name in ("green_at_red", "green_at_blue"):
        f[name].vectorize(x, SHORTS)
    pairs = f["demosaiced"].align_bounds(x, 2).align_bounds(y, 2).tile(x, y, xo, yo, xi, yi, 2, 2, ROUND_UP)
    pairs.reorder(xi, yi, c, xo, yo).unroll(xi).unroll(yi).unroll(c).vectorize(xo, SHORTS)
    f["corrected"].compute_at(f["curved"], y).reorder(c, x).unroll(c).vectorize(x, SHORTS)
    f["curved"].reorder(x, c, y).unroll(x, 16)
    f["columns"].compute_at(output, yi).vectorize(x, BYTES)


def lens_blur(f: Stages) -> None:
    output, total = at_origin(f["output"]), f["total"]
    for j in range(1, 8):
        down = f[f"down_{j}"].compute_root().bound(c, 0, 2).reorder(x, c, y, z)
        down.parallel(z).vectorize(x, FLOATS)
        f[f"narrow_{j}"].store_at(down, z).compute_at(down, y).reorder(x, c, y).vectorize(x, FLOATS)
    for j in range(2, 7):
        blended = f[f"blended_{j}"].compute_root().reorder(x, y, c, z).parallel(z).vectorize(x, FLOATS)
        _upsample(f[f"wide_{j}"].store_at(blended, c).compute_at(blended, y))

    # The finest costs are computed three times over, which is quicker than storing 130 MB of them.
    for edge in (f["repeat_edge"], f["repeat_edge$2"]):
        edge.compute_root().vectorize(edge.args()[0], BYTES).parallel(edge.args()[1], 32)
    confidence = f["confidence"].compute_root().split(x, xo, xi, BYTES).vectorize(xi).parallel(y, 8)
    f["cost"].clone_in([f["confidence.0"], f["confidence.1"]]).compute_at(confidence, xo).vectorize(x)
    finest = f["down_0"].clone_in(f["narrow_1"]).compute_at(f["narrow_1"], y)
    finest.reorder(c, x).unroll(c).vectorize(x, BYTES)
    depth = f["depth"].compute_root().split(y, yo, yi, 32).parallel(yo).vectorize(x, 4 * FLOATS)
    f["blended_1"].store_at(depth, yo).compute_at(depth, yi).fold_storage(y, 4).vectorize(x, FLOATS)
    for name in ("wide_0", "wide_1"):
        _upsample(f[name].store_at(depth, yo).compute_at(depth, yi).fold_storage(y, 4))

    output.split(y, yo, yi, 8).split(x, xo, xi, FLOATS).reorder(xi, c, xo, yi, yo)
    output.vectorize(xi).unroll(c).parallel(yo)
    for name in ("tallest", "widest"):
        f[name].compute_at(output, yi).hoist_storage(output, yo).vectorize(x, 4 * FLOATS)
    for name in ("offset", "counts"):
        f[name].compute_at(output, xo).vectorize(x)
    pixels = f["with_white"].compute_root().bound(c, 0, 4).reorder_storage(c, x, y).reorder(c, x, y)
    pixels.unroll(c).vectorize(x, FLOATS).parallel(y, 16)
    total.compute_at(output, xo).reorder_storage(c, x, y).reorder(c, x).vectorize(c).unroll(x)
    total.update().reorder(c, x, *total.rvars(0)).vectorize(c).unroll(x)


def _upsample(wide: hl.Func) -> None:
    wide.align_bounds(x, 2).split(x, xo, xi, 2, ROUND_UP).unroll(xi).vectorize(xo, FLOATS)


def guided_upsampling(f: Stages) -> None:
    output, grid, matrices = at_origin(f["output"]), f["grid"], f["matrices"]
    blur_z = f["blur_z"].compute_root().reorder(c, z, x, y).parallel(y)
    grid.compute_at(blur_z, x).reorder_storage(c, z, x, y).vectorize(c, FLOATS)
    grid.update().reorder(c, *grid.rvars(0), x, y).unroll(c)
    matrices.compute_root().reorder_storage(c, z, x, y).reorder(c, x, z, y).unroll(c).vectorize(
        x, FLOATS, GUARD
    ).parallel(y)
    for name in ("blur_y", "blur_x"):
        f[name].compute_at(matrices, z).vectorize(x, FLOATS, ROUND_UP)
    output.split(y, yo, yi, 16).split(x, xo, xi, FLOATS).reorder(xi, c, xo, yi, yo)
    output.vectorize(xi).unroll(c).parallel(yo)
    row = f["along_y"].compute_at(output, yi).hoist_storage(output, yo).reorder_storage(c, z, x, y)
    row.bound(c, 0, 12).reorder(c, z, x).vectorize(c)
    sliced = f["sliced"].compute_at(output, xo).bound(c, 0, 12).reorder_storage(c, x, y).reorder(c, x)
    sliced.vectorize(c).unroll(x)


def _weight_tables(f: Stages) -> None:
    for axis in (x, y):
        weights = f[f"weights_{axis.name()}"].compute_root().reorder(k, axis).vectorize(axis, FLOATS)
        f[f"kernel_{axis.name()}"].compute_at(weights, axis).vectorize(axis)
        f[f"weights_{axis.name()}.0"].compute_at(weights, axis)


def _transposed(f: hl.Func, inner: hl.Var, level: tuple[hl.Func, hl.Var]) -> hl.Func:
    """A copy of `f` with `inner` in the vector lanes, turned in square tiles in the registers."""
    outer = y if inner is x else x
    tile_of = f.in_()
    copy = tile_of.in_().compute_at(*level).reorder_storage(inner, outer, c)
    copy.tile(inner, outer, xo, yo, xi, yi, FLOATS, FLOATS).vectorize(xi).unroll(yi)
    tile_of.compute_at(copy, xo).reorder_storage(outer, inner, c).reorder(outer, inner)
    return tile_of.vectorize(outer).unroll(inner)


def shrink(f: Stages) -> None:
    """The pass along x has y in the vector lanes, so that it does not gather."""
    output, short, small = at_origin(f["output"]), f["short"], f["small"]
    _weight_tables(f)
    output.tile(x, y, xo, yo, xi, yi, FLOATS, FLOATS).vectorize(xi).unroll(yi).reorder(
        xi, yi, xo, c, yo
    ).parallel(yo)
    rows = short.in_().compute_at(output, c).vectorize(x, 4 * FLOATS)
    _transposed(rows, y, (output, c))
    small.compute_at(output, xo).reorder_storage(y, x, c).vectorize(y).unroll(x)
    small.update().split(x, xo, xi, 4).reorder(y, xi, *small.rvars(0), xo).vectorize(y).unroll(xi)


def enlarge(f: Stages) -> None:
    """The pass along x has y in the vector lanes, so that it does not gather."""
    output, wide, edge = at_origin(f["output"]), f["wide"], f["repeat_edge"]
    _weight_tables(f)
    output.tile(x, y, xo, yo, xi, yi, 256, 4 * (4 * FLOATS - 4)).reorder(xi, yi, xo, c, yo).parallel(yo)
    output.vectorize(xi, BYTES)
    across, down, channel = edge.args()
    edge.compute_at(output, xo).reorder_storage(down, across, channel).vectorize(down, FLOATS)
    _transposed(wide, x, (output, xo))
    unroll_steps(wide, f["large"])


def conv_layer(f: Stages) -> None:
    """A block of sums stays in registers: 4 vectors by 5 pixels of AVX-512, or 2 by 5 otherwise."""
    output, total, n = f["output"], f["total"], hl.Var("n")
    channel, i, j = total.rvars(0)
    block = hl.Var("block")
    output.split(c, block, c, (4 if FLOATS == 16 else 2) * FLOATS).split(x, xo, xi, 5)
    output.reorder(c, xi, xo, y, n, block).vectorize(c, FLOATS).unroll(c).unroll(xi)
    output.fuse(y, n, tile).fuse(tile, block, tile).parallel(tile, 8)
    total.compute_at(output, xo).vectorize(c, FLOATS).unroll(c).unroll(x)
    total.update().reorder(c, x, y, channel, i, j).vectorize(c, FLOATS).unroll(c).unroll(x).unroll(channel, 2)


def separable_layer(f: Stages) -> None:
    output, mixed, filtered, n = f["output"], f["mixed"], f["filtered"], hl.Var("n")
    output.split(x, xo, xi, 8 if FLOATS == 16 else 4).vectorize(c, FLOATS).unroll(c).unroll(xi)
    output.split(y, yo, yi, 28).parallel(yo).parallel(n)
    mixed.compute_at(output, xo).vectorize(c, FLOATS).unroll(c).unroll(x)
    mixed.update().reorder(c, x, *mixed.rvars(0)).vectorize(c, FLOATS).unroll(c).unroll(x)
    filtered.in_().compute_at(output, xo).vectorize(c, FLOATS).unroll(c)
    padded = f["constant_exterior"].store_at(output, yo).compute_at(output, yi)
    padded.vectorize(padded.args()[0], FLOATS).unroll(padded.args()[0])
    unroll_steps(filtered, mixed)


SCHEDULES = (raw_camera, lens_blur, guided_upsampling, shrink, enlarge, conv_layer, separable_layer)
