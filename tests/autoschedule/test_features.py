"""The numbers that the schedulers decide by: extents, costs, stencils, footprints and coalescing."""

import pytest

import pipe
from pipe.autoschedule.gpu.features.coalescing import MemoryAccess, MemoryLayout, ThreadSpan
from pipe.autoschedule.gpu.features.footprints import typical_extents
from pipe.autoschedule.gpu.features.stages import PipelineFeatures
from pipe.autoschedule.gpu.features.tile_bounds import longest_extents
from pipe.autoschedule.gpu.search.phases import Phase, Tile, hill_climb
from pipe.ir.ops import Op
from tests.autoschedule.harness import GPU, c, draft_of, image, look_up, stencil, total, x, y


def features_of(output):
    features = PipelineFeatures(draft_of(output), GPU, strict=False)
    return features, features.model.pipeline.stages


def test_extents_are_those_of_a_typical_call_with_the_halo():
    model = draft_of(stencil(radius=2), side=100).model
    assert [model.points(stage) for stage in model.pipeline.stages] == [104 * 104, 100 * 100]


def test_estimates_replace_the_typical_size():
    model = draft_of(stencil().set_estimate(x, 0, 30).set_estimate(y, 0, 20)).model
    assert model.extents(model.pipeline.outputs[0].definitions[0]) == {"x": 30, "y": 20}


def test_a_short_bounded_var_is_a_channel():
    colour, output = pipe.funcs("colour output")
    colour[x, y, c] = x + y + c
    output[x, y] = colour[x, y, 0] + colour[x, y, 2]
    model = draft_of(output).model
    (definition,) = model.pipeline.stages[0].definitions
    assert (model.channels(definition), model.long_vars(definition)) == (["c"], ["x", "y"])


def test_a_reduction_has_steps_and_no_parallel_points():
    model = draft_of(total(), side=100).model
    (update,) = model.pipeline.outputs[0].updates
    assert (model.steps(update), model.parallel_points(update)) == (100 * 100, 1)


def test_a_points_cost_comes_from_the_op_table_and_indices_are_free():
    src, output = image(), pipe.Func("output")
    output[x, y] = pipe.exp(src[2 * x + 1, y + 3])
    assert list(draft_of(output).model.costs.values()) == [1 + Op.EXP.info.cpu_cost]


def test_taps_at_constant_offsets_are_one_stencil():
    features, (_, output) = features_of(stencil(radius=2))
    (read,) = features.summaries[output.definitions[0]].reads
    assert read.taps == 25
    assert [(each.slopes, each.low, each.high) for each in read.coords] == [
        ((("x", 1),), 0, 4),
        ((("y", 1),), 0, 4),
    ]


@pytest.mark.parametrize(
    "index, slopes, is_clamped",
    [
        (2 * x, {"x": 2}, False),
        (x // 2, {"x": 0.5}, False),
        (y - x, {"x": -1, "y": 1}, False),
        (pipe.clamp(x, 0, 99), {"x": 1}, True),
    ],
    ids=["downsample", "upsample", "shear", "clamp"],
)
def test_an_index_is_described_by_its_slopes(index, slopes, is_clamped):
    src, output = image(), pipe.Func("output")
    output[x, y] = src[index, y]
    features, (stage,) = features_of(output)
    (read,) = features.summaries[stage.definitions[0]].reads
    assert (dict(read.coords[0].slopes), read.coords[0].is_clamped) == (slopes, is_clamped)


def test_a_lookup_is_a_gather():
    features, (_, output) = features_of(look_up())
    reads = features.summaries[output.definitions[0]].reads
    assert {read.source.name: read.coords[0].is_data for read in reads} == {"src": False, "table": True}


def test_a_tiles_estimated_and_proven_footprints_include_the_halo():
    features, (producer, output) = features_of(stencil(radius=2))
    tile = {"x": 32, "y": 8}
    assert typical_extents(features, output.definitions, tile, [producer])[producer] == [36, 12]
    assert longest_extents(features.model, output, tile, [producer, output], {})[producer] == [36, 12]


def test_the_points_of_a_register_tile_share_their_loads():
    features, (_, output) = features_of(stencil(radius=2))
    phase = Phase(features, output, None, [], set())
    loaded = [sum(load.elements for load in phase.item(Tile(sizes)).loads) for sizes in [(1, 1), (4, 4)]]
    assert loaded == [5 * 5, 8 * 8]


def access(along_x, along_y):
    rows_of_floats = MemoryLayout([4], {0: 1}, 16, [2048, 2048], is_own=True)
    return MemoryAccess.of(None, rows_of_floats, [along_x, along_y], along_x.length, False, False)


@pytest.mark.parametrize("warp", [32, 64])
def test_reads_along_a_row_coalesce_and_those_down_a_column_do_not(warp):
    moving, still = ThreadSpan(0, 0, across=1), ThreadSpan(0, 0)
    assert access(moving, still).lines(warp, warp) == warp * 4 / 128
    assert access(still, moving).lines(warp, warp) == warp


def test_adjacent_elements_take_one_instruction_only_if_aligned():
    assert access(ThreadSpan(0, 3, across=4), ThreadSpan(0, 0)).instructions == 1
    assert access(ThreadSpan(0, 3, across=1), ThreadSpan(0, 0)).instructions == 4


def test_hill_climbing_ends_at_a_minimum():
    assert hill_climb(0, lambda n: (n - 1, n + 1), lambda n: abs(n - 7)) == 7
