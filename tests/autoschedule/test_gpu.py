"""What the GPU's scheduler decides, and how that follows the device's capabilities."""

import math

import numpy as np
import pytest

from pipe.lower.program import allocated
from tests.autoschedule.harness import (
    Decisions,
    histogram,
    on_gpu,
    pointwise,
    running_sum,
    stencil,
    stencil_chain,
    total,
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


@pytest.mark.parametrize("units, in_blocks", [(128, True), (4, False)])
def test_a_scan_is_cut_into_blocks_if_its_rows_cannot_fill_the_device(units, in_blocks):
    assert ("block_scan" in Decisions(running_sum(), on_gpu(units=units)).used()) == in_blocks
