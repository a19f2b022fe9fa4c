"""What the GPU's scheduler decides, and how that follows the device's capabilities."""

import math
from dataclasses import replace

import numpy as np
import pytest

import pipe
from pipe.autoschedule.gpu.search import placement
from pipe.lower.loops import body
from pipe.lower.program import allocated
from tests.autoschedule.harness import (
    Decisions,
    c,
    histogram,
    image,
    on_gpu,
    pointwise,
    running_sum,
    stencil,
    stencil_chain,
    total,
    x,
    y,
)


def local_bytes(kernel):
    return sum(b.size.attr * b.type.bytes() for b in allocated(kernel.body) if b.memory == "local")


def test_a_pointwise_pipeline_is_one_kernel_on_the_device_whatever_its_name():
    chosen = Decisions(pointwise(), on_gpu())
    (kernel,) = chosen.kernels
    assert chosen.place("scaled") == "inline"
    assert kernel.device == "accelerator" and math.prod(kernel.threads) > 1


def test_a_chain_of_stencils_is_fused_through_local_memory():
    kernels = Decisions(stencil_chain(), on_gpu()).kernels
    assert len(kernels) < 4 and any(map(local_bytes, kernels))


def test_local_memory_is_not_used_where_it_is_no_faster():
    assert not any(map(local_bytes, Decisions(stencil_chain(), on_gpu(has_local_memory=False)).kernels))


def test_a_producer_whose_halo_is_costly_to_recompute_gets_a_kernel_of_its_own():
    assert Decisions(stencil(), on_gpu()).place("producer") == "root"


@pytest.mark.parametrize("limit", [2 << 10, 8 << 10])
def test_local_memory_stays_within_the_limit(limit):
    assert max(map(local_bytes, Decisions(stencil_chain(), on_gpu(local_bytes=limit)).kernels)) <= limit


def test_inlining_stops_short_of_the_limit_on_operations(monkeypatch):
    for module in (body, placement):
        monkeypatch.setattr(module, "INLINED_OPERATIONS", body.INLINED_OPERATIONS._replace(most=400))
    last = image()
    for step in range(6):
        stage = pipe.Func(f"step{step}")
        stage[x, y] = pipe.abs(last[x, y] - step) * last[x + 1, y] + last[x, y + 1]
        last = stage
    assert 1 < len(Decisions(last, on_gpu(has_local_memory=False)).kernels) < 6


@pytest.mark.parametrize("build", [stencil, total, histogram])
def test_work_groups_stay_within_the_limits(build):
    for kernel in Decisions(build(), on_gpu(most_threads=64, most_threads_by_axis=(32, 2, 1))).kernels:
        assert math.prod(kernel.threads) <= 64 and all(map(int.__le__, kernel.threads, (32, 2, 1)))


@pytest.mark.parametrize("size", [16, 32, 64, 128])
def test_work_groups_hold_whole_subgroups(size):
    for kernel in Decisions(stencil(), on_gpu(subgroup_size=size, wanted_threads=128)).kernels:
        assert math.prod(kernel.threads) % size == 0


@pytest.mark.parametrize("type, name", [("float64", "Float(64)"), ("int64", "Int(64)"), ("uint8", "UInt(8)")])
def test_an_unsupported_type_falls_back_to_the_cpu_with_a_reason(type, name):
    assert Decisions(pointwise(type), on_gpu()).device("output") == "accelerator"
    chosen = Decisions(pointwise(type), on_gpu(unsupported_types=(type,)))
    assert chosen.device("output") == "cpu" and f"the device has no {name}" in chosen.reasons["output"]


def test_indices_do_not_need_64_bit_integers():
    assert Decisions(stencil(), on_gpu(unsupported_types=("int64",))).device("output") == "accelerator"


@pytest.mark.parametrize("strict, device", [(False, "accelerator"), (True, "cpu")])
def test_strict_floats_need_a_device_that_rounds_exactly(strict, device):
    assert Decisions(pointwise(), on_gpu(has_exact_floats=False), strict=strict).device("output") == device


def test_a_histogram_counts_in_local_memory_with_atomics():
    chosen = Decisions(histogram(), on_gpu())
    assert "atomic" in chosen.used() and any(map(local_bytes, chosen.kernels))


@pytest.mark.parametrize(
    "type, fields", [(np.int32, {"atomic_types": ()}), (np.float32, {})], ids=["none", "float"]
)
def test_without_exact_atomics_it_is_factored(type, fields):
    chosen = Decisions(histogram(type), on_gpu(**fields))
    assert "rfactor" in chosen.used() and "atomic" not in chosen.used()
    assert {kernel.device for kernel in chosen.kernels} == {"accelerator"}


def test_a_large_sum_becomes_a_tree_unless_it_is_strict():
    assert len(Decisions(total(), on_gpu()).directives("output", "rfactor")) > 1
    chosen = Decisions(total(), on_gpu(), strict=True)
    assert chosen.device("output") == "cpu" and "strict=True" in chosen.reasons["output"]


def test_a_whole_image_takes_two_kernels_and_its_rows_take_one():
    src, output = image(), pipe.Func("output")
    output[y] = pipe.sqrt(pipe.sum(src[pipe.RDom([(0, src.width())]), y]))
    for func, count in ((total(), 2), (output, 1)):
        kernels = Decisions(func, on_gpu()).kernels
        assert len(kernels) == count and local_bytes(kernels[0])


def test_a_histogram_counts_in_local_memory_though_its_size_is_not_promised():
    src, counts = pipe.ImageParam(np.uint8, 3, "src"), pipe.Func("counts")
    r = pipe.RDom(src)
    counts[x] = 0
    counts[src[r.x, r.y, r.z] // 4] += 1
    assert 64 * 4 in map(local_bytes, Decisions(counts, on_gpu()).kernels)


@pytest.mark.parametrize("units, in_blocks", [(128, True), (4, False)])
def test_a_scan_is_cut_into_blocks_if_its_rows_cannot_fill_the_device(units, in_blocks):
    assert ("block_scan" in Decisions(running_sum(), on_gpu(units=units)).used()) == in_blocks


def product(is_transposed):
    a, b = (pipe.ImageParam(np.float32, 2, name) for name in "ab")
    k, output = pipe.RDom([(0, a.width())]), pipe.Func("output")
    output[x, y] = pipe.sum(a[k, y] * (b[k, x] if is_transposed else b[x, k]))
    return output


@pytest.mark.parametrize("is_transposed, copies", [(False, []), (True, ["b_in_sum"])])
def test_only_an_operand_that_runs_across_the_result_is_transposed(is_transposed, copies):
    chosen = Decisions(product(is_transposed), on_gpu(), 512)
    assert [name for name in chosen.stages if "_in_" in name and chosen.place(name) == "root"] == copies


def test_a_large_product_stages_its_operands_in_local_memory():
    buffers = [b for k in Decisions(product(False), on_gpu()).kernels for b in allocated(k.body)]
    assert {"a_in_sum_intm", "b_in_sum_intm"} < {b.name for b in buffers if b.memory == "local"}


def layer(side):
    src, weights = pipe.ImageParam(np.float32, 3, "src"), pipe.ImageParam(np.float32, 4, "weights")
    r, output = pipe.RDom([(0, 3), (0, 3), (0, 37)]), pipe.Func("output")
    output[x, y, c] = pipe.sum(weights[r.x, r.y, r.z, c] * src[x + r.x, y + r.y, r.z])
    return output.bound(x, 0, side).bound(y, 0, side).bound(c, 0, 62)


@pytest.mark.parametrize("side, is_split", [(14, True), (256, False)])
def test_a_layer_is_tiled_along_its_channels_and_split_if_it_is_small(side, is_split):
    chosen = Decisions(layer(side), on_gpu(has_local_memory=False))
    splits = [args for name in chosen.stages for args in chosen.directives(name, "split")]
    assert ("rfactor" in chosen.used()) == is_split and any(args[2] == "c_point" for args in splits)


@pytest.mark.parametrize("units", [128, 2], ids=["split", "staged"])
def test_packed_products_are_right(units, target, monkeypatch):
    if target != "cpu":
        device = pipe.Target(target)._open()
        monkeypatch.setattr(device, "gpu", replace(device.gpu, units=units, has_local_memory=units == 2))
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 8, (n, 203)).astype(np.float32) for n in (197, 210))
    np.testing.assert_array_equal(pipe.compile(product(True), target)(a, b, size=[210, 197]), a @ b.T)
    src, weights = (rng.integers(-8, 8, shape).astype("f4") for shape in ((37, 16, 16), (62, 37, 3, 3)))
    windows = np.lib.stride_tricks.sliding_window_view(src, (3, 3), (1, 2))
    run = pipe.compile(layer(14), target, axes="reversed")
    np.testing.assert_array_equal(run(src, weights), np.einsum("zyxij,czij->cyx", windows, weights))
    assert target == "cpu" or "rfactor" in run.explain()


def test_bins_that_a_float_param_counts_stay_in_a_work_item(opencl):
    src, width = pipe.ImageParam(np.float32, 2, "src"), pipe.Param(np.float32, "width", 0.1)
    r, (bins, output) = pipe.RDom([(0, 8), (0, 8)]), pipe.funcs("bins output")
    bins[x, y, c] = 0
    bins[x, y, pipe.i32(pipe.clamp(src[8 * x + r.x, 8 * y + r.y], 0.0, 1.0) / width)] += 1
    output[x, y] = bins[x, y, 0] + bins[x, y, 1]
    run = pipe.compile(output, opencl)
    assert (run(np.full((800, 800), 0.15, np.float32), size=[100, 100]) == 64).all()
    assert list(run.source) == ["output"]


def test_the_first_of_equal_maxima_wins_though_each_row_is_cut_up(target):
    src, output = pipe.ImageParam(np.uint8, 2, "src"), pipe.Func("output")
    r, image = pipe.RDom(src), np.zeros((1030, 1100), np.uint8)
    output[()] = pipe.argmax(src[r.x, r.y])
    image[[700, 700, 701], [1099, 1090, 0]] = 9
    assert list(map(int, pipe.compile(output, target)(image))) == [1090, 700, 9]
