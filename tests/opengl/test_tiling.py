"""Images and stages that no texture can hold."""

import numpy as np
import pytest

import pipe
from benchmarks import workloads
from tests.opengl.harness import (
    agrees,
    c,
    each_dialect,
    each_writer,
    func,
    noise,
    shaded,
    watching_textures,
    x,
    y,
)
from tests.tolerances import EXAMPLES

Edges = pipe.BoundaryConditions
LIMIT = 32
GREY, COLOUR = noise((70, 101), np.uint16), noise((70, 101, 3))


def tiled(output, image, dialect, **options):
    with watching_textures() as usage:
        run = agrees(output, [image], dialect, LIMIT, **options)
    assert 0 < usage.longest_side <= LIMIT and not usage.held
    return run


def grey():
    return pipe.ImageParam(pipe.UInt(16), 2, "src")


def passes(count, reach=1):
    f = Edges.repeat_edge(grey())
    for i in range(count):
        g = pipe.Func(f"pass{i}")
        g[x, y] = f[x - reach, y] + 3 * f[x, y + reach] + 5 * f[x + reach, y - reach]
        f = g.compute_root().glsl(x, y)
    return f


@each_writer
@pytest.mark.parametrize("reach", [1, 9], ids=["in one chain", "in a chain that is cut"])
def test_through_several_passes(dialect, reach):
    run = tiled(passes(4, reach), GREY, dialect)
    through_the_host = {step.name for step in run.profile(GREY) if step.name.endswith("to cpu")}
    assert (len(through_the_host) == 1) == (reach == 1)


@each_writer
@pytest.mark.parametrize("rule", ["repeat_edge", "constant_exterior", "mirror_image", "mirror_interior"])
def test_edge_rules_apply_at_the_images_edge(dialect, rule):
    src = pipe.ImageParam(pipe.UInt(8), 3, "src")
    edge = getattr(Edges, rule)(src, *[77] * (rule == "constant_exterior"))
    f = func(lambda x, y, c: edge[x - 3, y + 1, c] - edge[x + 2, y - 2, c])
    tiled(f, COLOUR, dialect, origin=[-9, -5], size=[120, 83])


@each_writer
def test_a_wrapping_edge_alone_goes_to_the_cpu(dialect):
    edge = Edges.repeat_image(grey())
    f = func(lambda x, y: edge[x - 3, y + 1] - edge[x + 2, y - 2])
    assert "does not fit in 32 x 32 texels" in tiled(f, GREY, dialect, cpu={"repeat_image"}).explain()
    agrees(f, [GREY[:20, :30]], dialect, LIMIT)


def test_a_small_stage_that_every_tile_reads_is_drawn_once(capsys):
    src, table = grey(), pipe.Func("table")
    table[x] = pipe.u8(x * x // 7)
    f = func(lambda x, y: table[pipe.i32(src[x, y] >> 8)]).glsl(x, y)
    table.compute_root().glsl()
    tiled(f, GREY, "330")
    pipe.compile(f, pipe.Target("opengl-debug", max_texture_size=LIMIT))(GREY)
    log = capsys.readouterr().err
    assert (log.count("launch table"), log.count("launch f"), log.count("copy table")) == (1, 16, 0)


@each_writer
def test_through_a_pyramid(dialect):
    def stored(value):
        return func(value).compute_root().glsl(x, y)

    def blended(fine, depth):
        down = stored(lambda x, y: fine[2 * x - 1, 2 * y] // 2 + fine[2 * x + 1, 2 * y + 1] // 2)
        coarse = blended(down, depth - 1) if depth else down
        return stored(lambda x, y: fine[x, y] - coarse[x // 2, y // 2] + coarse[(x + 1) // 2, (y + 1) // 2])

    tiled(blended(Edges.repeat_edge(grey()), 3), GREY, dialect)


PLACES = {
    "down": (lambda: (3 * x + 1, 2 * y), [33, 35]),
    "up": (lambda: (x // 3, (y + 1) // 2), [300, 130]),
    "transposed": (lambda: (y, x), [70, 101]),
    "flipped": (lambda: (100 - x, 69 - y), [101, 70]),
    "sheared": (lambda: (x + y // 2 - 20, y - x // 3), [101, 70]),
    "rotated": (lambda: (pipe.i32(0.75 * x - 0.5 * y), pipe.i32(0.5 * x + 0.75 * y)), [101, 70]),
}


@each_writer
@pytest.mark.parametrize("name", PLACES)
def test_resampling_and_warps(dialect, name):
    (place, size), edge = PLACES[name], Edges.repeat_edge(grey())
    stored = func(lambda x, y: edge[x, y] + edge[x + 1, y], "stored").compute_root().glsl(x, y)
    tiled(func(lambda x, y: stored[place()]).glsl(x, y), GREY, dialect, size=size)


@each_writer
def test_a_warp_by_data_is_tiled_if_its_reach_is_bounded(dialect):
    edge = Edges.repeat_edge(grey())
    tiled(
        func(lambda x, y: edge[x + pipe.i32(edge[x, y] % 7), y - pipe.i32(edge[x, y] >> 14)]), GREY, dialect
    )


@each_writer
def test_a_stage_that_may_read_anywhere_falls_back_and_warns(dialect):
    src = grey()
    anywhere = func(lambda x, y: src[pipe.i32(src[x, y] % 101), y], "anywhere").compute_root().glsl(x, y)
    f = func(lambda x, y: anywhere[x, y] + 1).glsl(x, y)
    with pytest.warns(UserWarning, match="'anywhere' is marked for the GPU, but .* does not fit"):
        tiled(f, GREY, dialect, cpu={"anywhere"})


@each_writer
def test_further_dimensions_and_long_tables(dialect):
    n, batch = pipe.Var("n"), pipe.ImageParam(pipe.Int(16), 4, "batch")
    f = pipe.Func("f")
    f[x, y, c, n] = batch[x, y, c, n] - batch[x, y, 5 - c, 6 - n]
    tiled(f, noise((7, 9, 40, 6), np.int16), dialect)
    line, g = pipe.ImageParam(pipe.UInt(16), 1, "line"), pipe.Func("g")
    g[x] = line[x] + line[x + 1]
    tiled(g, noise(5001, np.uint16), dialect, size=[5000])


def test_device_memory_follows_the_tile():
    def most_bytes(limit, side):
        with watching_textures() as usage:
            shaded(output, limit=limit)(noise((side, side), np.uint16))
        return usage.most_bytes

    output = passes(3)
    assert max(most_bytes(64, side) for side in (200, 500)) <= 2 * 64 * 64 * 2
    assert most_bytes(None, 500) >= 2 * 500 * 500 * 2


@each_dialect
def test_20000_by_600_at_the_drivers_own_limit(dialect):
    image = np.tile(noise((600, 1000), np.uint16) >> 2, 20) + np.arange(20000, dtype=np.uint16) // 1000
    with watching_textures() as usage:
        agrees(workloads.load("blur", pipe), [image], dialect, tolerance=EXAMPLES["blur"], judge="cpu")
    assert 9000 < usage.longest_side <= pipe.Target("opengl")._open().context.limits.texture_size


def test_coordinates_beyond_what_floats_hold_fall_back():
    f = func(lambda x, y: pipe.u8(x * 3 + y))
    window = {"origin": [2**30 - 9, -5], "size": [9, 4]}
    agrees(f, [], "330", **window)
    assert "exact only up to" in agrees(f, [], "100", cpu={"f"}, **window).explain()


def test_a_stage_on_the_cpu_may_need_nothing_of_a_pass():
    src, total, count = grey(), pipe.Func("total"), pipe.Param(pipe.Int(32), "count", 0)
    drawn, r = func(lambda x, y: src[x, y] + 1, "drawn").compute_root().glsl(x, y), pipe.RDom([(0, count)])
    total[x, y] = src[x, y]
    total[x, 0] += drawn[x, r.x]
    for value in (0, 2):
        agrees(total, [GREY], "330", cpu={"total"}, count=value)
