"""What the CPU's scheduler decides, and how that follows the machine."""

import numpy as np
import pytest

import pipe
from pipe.autoschedule.cpu.schedule import candidates
from tests.autoschedule.harness import (
    Decisions,
    draft_of,
    histogram,
    image,
    look_up,
    on_cpu,
    pointwise,
    running_sum,
    stencil,
    stencil_chain,
    total,
    x,
    y,
)
from tests.tolerances import LONG_SUM


def test_a_pointwise_producer_is_inlined():
    assert Decisions(pointwise(), on_cpu()).place("scaled") == "inline"


def test_a_stencils_producer_is_stored_only_if_it_is_costly():
    assert Decisions(stencil(costly=False), on_cpu()).place("producer") == "inline"
    chosen = Decisions(stencil(), on_cpu())
    assert chosen.place("producer") == "output"
    assert chosen.directives("producer", "store_at"), "its rows should slide"


def test_a_producer_that_every_tile_reads_in_full_is_computed_once():
    src, (producer, output) = image(), pipe.funcs("producer output")
    producer[x, y] = pipe.pow(src[x, y], 2.2)
    output[x, y] = producer[x, y] + producer[y, x] + producer[x, 2047 - y] + producer[x + 1, y]
    assert Decisions(output, on_cpu()).place("producer") != "output"


def test_a_lookup_table_is_stored():
    assert Decisions(look_up(), on_cpu()).place("table") != "inline"


@pytest.mark.parametrize("side, cores, is_parallel", [(2048, 8, True), (96, 8, False), (2048, 1, False)])
def test_threads_are_used_only_where_they_pay(side, cores, is_parallel):
    assert ("parallel" in Decisions(pointwise(), on_cpu(cores=cores), side).used()) == is_parallel


def test_vectors_are_as_wide_as_the_registers_and_the_type_allow():
    def lanes(type, vector_bytes):
        chosen = Decisions(pointwise(type), on_cpu(vector_bytes=vector_bytes))
        ((_, factor),) = chosen.directives("output", "vectorize")
        return factor

    assert lanes(np.float32, 64) == 2 * lanes(np.float32, 32) == 4 * lanes(np.float32, 16)
    assert lanes(np.uint8, 16) == 4 * lanes(np.float32, 16)


def test_a_smaller_cache_gives_narrower_tiles():
    def width(cache_bytes):
        chosen = Decisions(stencil_chain(), on_cpu(cache_bytes=cache_bytes, cores=1))
        return next(args[-1] for args in chosen.directives("output", "split") if args[0] == "x")

    assert width(32 << 10) < width(1 << 20)


def test_a_chain_of_stencils_holds_no_whole_image():
    chosen = Decisions(stencil_chain(), on_cpu())
    assert {chosen.place(name) for name in ("first", "second", "third")} <= {"inline", "output"}


def test_rows_do_not_slide_under_a_warp():
    """Each row of the result reads a slanted box, which a sliding window would compute anew."""
    src, (producer, output) = image(), pipe.funcs("producer output")
    producer[x, y] = pipe.pow(src[x, y], 2.2)
    u, v = pipe.i32(x * 0.95 - y * 0.3), pipe.i32(x * 0.3 + y * 0.95)
    output[x, y] = sum(
        producer[pipe.clamp(u + i, 0, 2047), pipe.clamp(v + j, 0, 2047)] for i, j in np.ndindex(2, 2)
    )
    chosen = Decisions(output, on_cpu())
    assert chosen.place("producer") != "inline" and not chosen.directives("producer", "store_at")


def test_a_stencil_across_planes_slides_along_them():
    src, (producer, output), z = (
        pipe.ImageParam(np.float32, 3, "src"),
        pipe.funcs("producer output"),
        pipe.Var("z"),
    )
    producer[x, y, z] = pipe.pow(src[x, y, z], 2.2)
    output[x, y, z] = sum(producer[x, y, z + i] for i in range(7))
    src.set_estimates([(0, 512)] * 3)
    chosen = Decisions(output.set_estimates([(0, 512)] * 3), on_cpu())
    assert chosen.directives("producer", "store_at") and chosen.stages["producer"].compute.var.startswith("z")


def test_a_reduction_is_not_inlined_into_the_loop_of_another():
    src, (mean, output), r = image(), pipe.funcs("mean output"), pipe.RDom([(0, 100)])
    mean[x] = pipe.sum(src[x, r]) / 100
    output[x] = pipe.sum((src[x, r] - mean[x]) ** 2)
    chosen = Decisions(output, on_cpu())
    assert {chosen.place("mean"), chosen.place("sum")} != {"inline"}


def test_the_runners_up_of_the_search_differ_and_are_estimated_slower():
    first, second, *_ = candidates(draft_of(stencil_chain()), on_cpu(cores=1).cpu, strict=False)
    assert first.placement.cycles <= second.placement.cycles
    assert first.placement.choices != second.placement.choices


@pytest.mark.parametrize(
    "build, strict, is_factored",
    [
        (total, False, True),
        (total, True, False),
        (lambda: total(np.int32), True, True),
        (histogram, True, True),
    ],
    ids=["floats", "strict floats", "strict integers", "histogram"],
)
def test_a_large_reduction_is_factored_unless_that_changes_strict_results(build, strict, is_factored):
    assert ("rfactor" in Decisions(build(), on_cpu(), strict=strict).used()) == is_factored


def test_a_small_reduction_is_left_whole():
    assert "rfactor" not in Decisions(total(), on_cpu(), side=96).used()


def test_a_scan_along_x_is_transposed_in_strips():
    chosen = Decisions(running_sum(), on_cpu())
    assert chosen.place("sums_staged") == "output"
    assert chosen.stages["sums_staged"].storage_order == (1, 0)


def test_a_stage_that_the_user_scheduled_is_left_alone():
    output = stencil()
    pipe.stages(output)["producer"].compute_root().vectorize(x, 4)
    chosen = Decisions(output, on_cpu())
    assert [each.method for each in chosen.stages["producer"].directives] == ["compute_root", "vectorize"]
    assert chosen.directives("output", "parallel")


def test_the_users_own_funcs_get_no_directives():
    Decisions(output := stencil(), on_cpu())
    assert not any(func._stage.directives for func in pipe.stages(output).values())


def product(transposed=False):
    (a, b), output = (pipe.ImageParam(np.float32, 2, name) for name in "ab"), pipe.Func("output")
    k = pipe.RDom([(0, a.width())])
    output[x, y] = pipe.sum(a[k, y] * (b[k, x] if transposed else b[x, k]))
    return output


@pytest.mark.parametrize("vector_bytes, registers", [(32, 16), (64, 32)])
def test_a_products_tile_fills_most_of_the_registers(vector_bytes, registers):
    chosen = Decisions(product(), on_cpu(vector_bytes=vector_bytes))
    ((_, lanes),) = chosen.directives("output", "vectorize")
    rows = next(args[-1] for args in chosen.directives("output", "split") if args[2] == "row")
    assert registers / 2 <= lanes * 4 // vector_bytes * rows < registers


def test_an_operand_that_lies_the_wrong_way_is_packed():
    assert Decisions(product(transposed=True), on_cpu()).stages["b_in_sum"].storage_order == (1, 0)


def test_a_pasted_or_tuned_schedule_keeps_the_copies_that_it_names():
    (a, b), output = (pipe.ImageParam(np.float32, 2, name) for name in "ab"), pipe.Func("output")
    k, ones = pipe.RDom([(0, a.width())]), np.ones((300, 300), np.float32)
    output[x, y] = pipe.sum(a[k, y] * b[k, x])
    (run := pipe.compile(output, "cpu"))(ones, ones)
    exec(run.explain(), {"pipe": pipe, "output": output, "b": b})
    (pasted := pipe.compile(output, "cpu", schedule="manual"))(ones, ones)
    assert "b_in_sum" in run.placement and pasted.loop_nest() == run.loop_nest()


def test_a_wrapper_may_be_staged():
    src, output = image(), pipe.Func("output")
    output[x, y] = src[x, y] + 1
    src.in_().staged().compute_root()
    assert pipe.compile(output, "cpu")(np.ones((3, 3), np.float32)).tolist() == [[2] * 3] * 3


def test_a_product_is_packed_through_the_stages_that_are_inline():
    output = pipe.Func("rectified")
    output[x, y] = pipe.max(product()[x, y], 0)
    assert "b_in_sum" in Decisions(output, on_cpu()).stages


def test_a_long_sum_of_few_products_goes_in_parts_that_fit_the_cache():
    src, output = image(), pipe.Func("output")
    r = pipe.RDom([(0, src.height())])
    output[x, y] = pipe.sum(src[x, r] * src[y, r])
    samples = np.random.default_rng(0).random((50_001, 40), np.float32)
    run = pipe.compile(output, pipe.Target("cpu", threads=1))
    np.testing.assert_allclose(run(samples, size=[40, 40]), samples.T.astype(float) @ samples, LONG_SUM)
    assert "rfactor" in run.explain() and "sum_intm_staged" in run.explain()


def test_a_joint_histogram_is_known_to_be_small_and_so_is_shared_among_the_cores():
    src, output = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("output")
    r = pipe.RDom([(0, src.width() - 1), (0, src.height())])
    output[x, y] = 0
    output[src[r.x, r.y], src[r.x + 1, r.y]] += 1
    run = pipe.compile(output, pipe.Target("cpu", threads=4))
    assert run(np.ones((1200, 1001), np.uint8), size=[256, 256])[1, 1] == 1200 * 1000
    assert "rfactor" in run.explain()


@pytest.mark.parametrize("strict", [False, True])
def test_a_float_sum_along_the_dense_axis_is_vectorized_along_it_unless_strict(strict):
    src, output = image(), pipe.Func("output")
    output[y] += src[pipe.RDom([(0, src.width())], "r"), y]
    used = [args[0] for args in Decisions(output, on_cpu(), strict=strict).directives("output", "vectorize")]
    assert ("r.x" in used) != strict


def test_the_order_of_a_stages_vars_does_not_change_its_layout():
    src, (producer, output) = image(), pipe.funcs("producer output")
    producer[y, x] = pipe.pow(src[x, y], 2.2)
    output[x, y] = sum(producer[y + j, x + i] for i in range(3) for j in range(3))
    chosen = Decisions(output, on_cpu())
    assert chosen.stages["producer"].storage_order == (1, 0)
    assert chosen.directives("producer", "store_at"), "its rows should slide"


def test_a_transpose_has_square_register_tiles():
    output = pipe.Func("output")
    output[x, y] = image()[y, x]
    chosen = Decisions(output, on_cpu())
    assert chosen.directives("output", "vectorize") == [("x_inner", 8)]
    assert chosen.directives("output", "split")[-1][2:] == ("row", 8)


def test_a_chain_of_gathers_is_not_inlined_without_end():
    f = image()
    for i in range(12):
        f, before = pipe.Func(f"pass{i}"), f
        f[x, y] = before[(x * 2) % 2048, y] * 3 + before[(x * 2 + 1) % 2048, y] * before[x, y]
    chosen = Decisions(f, on_cpu())
    assert sum(chosen.place(f"pass{i}") != "inline" for i in range(12)) >= 4


def test_a_member_with_updates_that_transposes_is_scheduled():
    src, (turned, output) = image(), pipe.funcs("turned output")
    turned[x, y] = src[y, x]
    turned[x, y] += src[y + 1, x]
    turned[0, y] = 0.0
    output[x, y] = turned[x, y] + turned[x + 1, y]
    assert Decisions(output, on_cpu()).place("turned") != "inline"


def test_a_tuples_values_at_one_point_count_as_one_read():
    src, (ranked, output) = image(np.uint8), pipe.funcs("ranked output")
    a, b, c = (src[x + i, y] for i in range(3))
    ranked[x, y] = pipe.min(a, b, c), pipe.max(pipe.min(a, b), pipe.min(pipe.max(a, b), c)), pipe.max(a, b, c)
    low, middle, high = zip(*(ranked[x, y + i] for i in range(3)))
    output[x, y] = pipe.max(*low) ^ pipe.min(*middle) ^ pipe.min(*high)
    assert Decisions(output, on_cpu()).place("ranked") == "inline"
