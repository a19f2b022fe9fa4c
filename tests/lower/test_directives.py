import re

import pytest

import pipe
from tests.lower.pipelines import blur, brightest, check_results, equalise, scheduled

STAGE_OF_LOOP = re.compile(r"(for|parallel|vectorized|unrolled|gpu_block|gpu_thread) \w+\.")

# Each schedule, and what its loop nest must show, in this order.
CPU_BLURS = {
    "output.split(x, xo, xi, 7)": ["for y", "for xo", "for xi"],
    "output.split(x, xo, xi, 7, pipe.TailStrategy.RoundUp).reorder(xo, xi)": ["for xi", "for xo"],
    "output.split(y, yo, yi, src.width() / 4)": ["for yo", "for yi", "for x"],
    "output.reorder(c, y, x)": ["for x", "for y", "for c"],
    "output.fuse(x, y, t).parallel(t, 5)": ["for c", "parallel t"],
    "output.tile(x, y, xo, yo, xi, yi, 8, 4)": ["for yo", "for xo", "for yi", "for xi"],
    "output.vectorize(x, 16)": ["for y", "vectorized x"],
    "output.vectorize(x)": ["for y", "vectorized x"],
    "output.vectorize(y, 3)": ["vectorized y"],
    "output.reorder(c, x).fuse(c, x, t).vectorize(t, 32)": ["for y", "vectorized t"],
    "output.reorder(c, x, y).unroll(c).unroll(x, 2)": ["for x", "unrolled x", "unrolled c"],
    "output.parallel(y)": ["for c", "parallel y", "for x"],
    "rows.compute_root()": ["store rows", "produce rows", "produce output"],
    "rows.compute_root().reorder_storage(c, x)": ["store rows", "dimension 2 innermost"],
    "rows.compute_at(output, y)": ["produce output", "for y", "store rows[*, 3, 1]", "produce rows"],
    "rows.compute_at(output, x)": ["for x", "store rows[1, 3, 1] in private", "produce rows"],
    "rows.compute_at(output, x).store_in(pipe.MemoryType.Heap)": ["store rows[1, 3, 1] in heap"],
    "rows.compute_at(output, y).store_at(output, c)": ["for c", "ring of 4", "for y", "produce rows"],
    "rows.compute_at(output, y).store_root().fold_storage(y, 3)": ["ring of 3", "for y", "produce rows"],
    "rows.compute_at(output, x).store_root()": ["store rows", "for x", "produce rows"],
    "output.split(y, yo, yi, 5).parallel(yo).vectorize(x, 8)\n"
    "rows.store_at(output, yo).compute_at(output, yi).vectorize(x, 8)\n"
    "edge.store_at(output, yo).compute_at(rows, y)": [
        "parallel yo",
        "ring of 4",
        "for yi",
        "produce rows",
        "produce repeat_edge",
    ],
    "rows.in_(output).compute_at(output, y)": ["for y", "produce rows_in_output"],
    "src.in_().compute_root().reorder(*src.in_().args()[::-1])": ["produce src_in", "produce output"],
}
CPU_REDUCTIONS = {
    (equalise, "counts.update().split(r.x, ro, ri, 5).unroll(ri)"): ["for ro", "unrolled ri"],
    (equalise, "counts.update().reorder(r.z, r.x)"): ["for r.x", "for r.y", "for r.z"],
    (equalise, "counts.update().atomic().parallel(r.y)"): ["parallel r.y", "atomic counts"],
    (equalise, "counts.update().rfactor(r.y, u).compute_root().update().parallel(u)"): [
        "produce counts_intm",
        "parallel u",
        "for r.y",
    ],
    (equalise, "counts.update().split(r.x, ro, ri, 4).rfactor(ri, u).update().vectorize(u)"): [
        "vectorized u"
    ],
    (equalise, "below.compute_at(output, c)"): ["for c", "produce below"],
    (brightest, "best.update().rfactor(r.z, u).compute_root().update().parallel(u)"): ["parallel u"],
}
GPU = {
    (blur, "output.gpu_tile(x, y, xi, yi, 8, 4)"): ["gpu_block y", "gpu_block x", "gpu_thread yi"],
    (blur, "output.gpu_blocks(y, c).split(x, xo, xi, 8).gpu_threads(xi)"): ["gpu_block y", "gpu_thread xi"],
    (blur, "output.glsl(x, y, c)"): ["gpu_block", "gpu_thread"],
    (blur, "output.gpu_single_thread()"): ["for c", "for y", "for x"],
    (blur, "output.reorder(c, x, y).unroll(c).vectorize(x, 4).gpu_tile(x, y, xi, yi, 4, 4)"): ["x.lane"],
    (blur, "output.gpu_tile(x, y, xi, yi, 8, 4); rows.compute_at(output, x).gpu_threads(x, y)"): [
        "gpu_block x",
        "store rows[8, 6, 1] in local",
        "produce rows",
    ],
    (blur, "output.gpu_tile(x, y, xi, yi, 8, 4); rows.compute_at(output, xi)"): ["gpu_thread xi", "private"],
    (
        blur,
        "output.reorder(y, x).split(y, yo, yi, 8).gpu_tile(x, xo, xi, 8).reorder(yi, xi, yo).gpu_blocks(yo)\n"
        "rows.store_at(output, xi).compute_at(output, yi)",
    ): ["gpu_thread xi", "ring of 4", "for yi", "produce rows"],
    (equalise, "counts.update().atomic().gpu_tile(r.x, ro, ri, 8); output.gpu_blocks(y)"): ["atomic counts"],
}


def check(pipeline, schedule, shown, target):
    run = pipe.compile(scheduled(pipeline, schedule), target)
    in_order = re.compile(".*".join(map(re.escape, shown)), re.DOTALL)
    assert in_order.search(STAGE_OF_LOOP.sub(r"\1 ", run.loop_nest())), run.loop_nest()
    check_results(pipeline, run)
    assert run.placement["output"] == target


@pytest.mark.parametrize("schedule", CPU_BLURS)
def test_stencil_schedules(schedule):
    check(blur, schedule, CPU_BLURS[schedule], "cpu")


@pytest.mark.parametrize(("pipeline", "schedule"), CPU_REDUCTIONS)
def test_reduction_schedules(pipeline, schedule):
    check(pipeline, schedule, CPU_REDUCTIONS[pipeline, schedule], "cpu")


@pytest.mark.parametrize(("pipeline", "schedule"), GPU)
def test_gpu_schedules(pipeline, schedule, opencl):
    check(pipeline, schedule, GPU[pipeline, schedule], opencl)


def test_lanes_that_scatter_to_one_point_all_count():
    schedule = "counts.update().atomic().vectorize(r.x, 16)"
    check_results(equalise, pipe.compile(scheduled(equalise, schedule), "cpu"))


def test_print_loop_nest(capsys):
    x, y = pipe.vars("x y")
    f, g = pipe.funcs("f g")
    g[x, y] = x * y
    f[x, y] = g[x, y] + g[x, y + 1]
    g.compute_at(f, x)
    f.parallel(y).print_loop_nest()
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["produce f:", "  parallel f.y:", "    for f.x:"]
    assert lines[3].startswith("      store g[1, 2]") and lines[4] == "      produce g:"
    assert lines[-1] == "      f(...) = ..."


def test_what_has_no_directive_is_inline_unless_the_scheduler_is_asked():
    run = pipe.compile(scheduled(blur, "rows.compute_root(); rows.compute_inline()"), "cpu")
    assert run.placement == {"repeat_edge": "inline", "rows": "inline", "output": "cpu"}
    assert "vectorized" not in run.loop_nest()
    run = pipe.compile(scheduled(blur, "rows.compute_root()"), "cpu", schedule="auto")
    assert run.placement["rows"] == "cpu" and "vectorized" in run.loop_nest()
    check_results(blur, run)
