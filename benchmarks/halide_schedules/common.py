"""The Vars, vector widths and steps that the hand schedules share."""

import halide as hl

Stages = dict[str, hl.Func]

x, y, z, c, k = map(hl.Var, "xyzck")
xo, yo, xi, yi, tile = map(hl.Var, ("xo", "yo", "xi", "yi", "tile"))

FLOATS = hl.get_host_target().natural_vector_size(hl.Float(32))
SHORTS, BYTES = 2 * FLOATS, 4 * FLOATS
GUARD, ROUND_UP = hl.TailStrategy.GuardWithIf, hl.TailStrategy.RoundUp


def at_origin(output: hl.Func) -> hl.Func:
    """Promise that the output starts at (0, 0), so that Halide can align its vectors."""
    for dimension in (0, 1):
        output.output_buffer().dim(dimension).set_min(0)
    return output


def unroll_steps(*reductions: hl.Func) -> None:
    """Unroll reductions whose lengths are constants. Halide never does so by itself."""
    for reduction in reductions:
        for step in reduction.rvars(0):
            reduction.update().unroll(step)
