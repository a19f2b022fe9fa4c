"""The adjoint of each way to index an image."""

import numpy as np
import pytest

import pipe
from pipe import BoundaryConditions as edges
from pipe import clamp, f64, floor, i32, select
from tests.gradients.differences import assert_right_gradients, image

x, y, c = pipe.vars("x y c")
RULES = [edges.repeat_edge, edges.mirror_image, edges.mirror_interior, edges.repeat_image]
RULES.append(lambda source: edges.constant_exterior(source, 0.5))


def window(*pairs):
    return pipe.RDom(list(pairs))


def bilinear(read, u, v):
    i, j = i32(floor(u)), i32(floor(v))
    rows = [pipe.lerp(read(i, j + k), read(i + 1, j + k), u - floor(u)) for k in (0, 1)]
    return pipe.lerp(*rows, v - floor(v))


def plane(value, width, height):
    out = pipe.Func("out")
    out[x, y] = value
    return out.bound(x, 0, width).bound(y, 0, height)


def scatters(run):
    """Lists the stages that write at computed coordinates."""
    return [stage.name for stage in run._pipeline.stages if stage.kind in ("scatter", "scan")]


GATHERS = {
    "shift": lambda s, e, r: s[x + 2, y + 1] * s[x, y],
    "flip": lambda s, e, r: s[s.width() - 1 - x, 6 - y] ** 2,
    "transpose": lambda s, e, r: s[y, x] * s[x, y],
    "stride": lambda s, e, r: e[2 * x - 1, 3 * y] * e[2 * x, -2 * y + 9],
    "upsampling": lambda s, e, r: s[x / 2, (y + 1) / 3] * e[(x - 1) / 2, y],
    "shifted_bits": lambda s, e, r: s[x >> 1, y] * e[x << 1, y],
    "ratio": lambda s, e, r: s[(3 * x + 1) / 4, y * s.height() / 7] ** 2,
    "remainder": lambda s, e, r: s[x % 3, (y + x) % 4] ** 2,
    "depth_to_space": lambda s, e, r: s[x / 2 + 3 * (y % 2), x % 2] ** 2,
    "shear": lambda s, e, r: s[x + y / 2, y] ** 2,
    "row": lambda s, e, r: s[x, 0] * s[1, y] * s[2, 3],
    "diagonal": lambda s, e, r: s[x, x] * s[y, y],
    "cancelling": lambda s, e, r: pipe.sum(e[2 - x - r.x, x + r.x] ** 2),
    "bayer": lambda s, e, r: s[x ^ 1, y & ~1] * s[x | 1, y],
    "window": lambda s, e, r: pipe.sum(e[x + r.x, y - r.y] * s[r.x + 2, r.y + 2]),
    "nonlinear_window": lambda s, e, r: pipe.sum(pipe.exp(-((e[x + r.x, y + r.y] - e[x, y]) ** 2))),
    "strided_window": lambda s, e, r: pipe.sum(e[2 * x + r.x, 3 * y - r.y] * (r.x + 3 * r.y)),
    "dilated_window": lambda s, e, r: pipe.sum(e[x + 2 * r.x, y + 3 * r.y] ** 2),
    "blocks": lambda s, e, r: pipe.sum(e[4 * x + r.x, 4 * y + r.y] ** 2),
    "disc": lambda s, e, r: pipe.sum(r.where(r.x * r.x + r.y * r.y < 3), e[x + r.x, y + r.y] ** 2),
    "clamps": lambda s, e, r: s[clamp(x - 2, 1, 3), pipe.max(y - 1, 0)] * s[pipe.min(x + 7, 8), y],
    "crossed_clamp": lambda s, e, r: s[clamp(x, s.height(), 2), y] ** 2,
    "guards": lambda s, e, r: select(x > 0, pipe.sin(s[x - 1, y]) * s[x, y], y < 2, s[x, y + 5] ** 2, 0),
    "nearest": lambda s, e, r: e[i32(f64(x) * 1.3), i32(floor((y + 0.5) * 0.4))] ** 2,
    "mirrored_zoom": lambda s, e, r: e[i32(pipe.round(7.3 - x * 0.7)), i32(pipe.ceil(y / 2.5))] ** 2,
    "bilinear": lambda s, e, r: bilinear(lambda i, j: e[i, j], (f64(x) + 0.5) * 0.3 - 0.5, f64(y) * 1.7),
    "clamped_place": lambda s, e, r: bilinear(
        lambda i, j: s[pipe.min(i, 8), j], clamp(f64(x) * 2.1 - 1, 0, 8), f64(y) * f64(s.height()) / 11
    ),
    "resampling_window": lambda s, e, r: pipe.sum(e[i32(floor(x * 1.6)) + r.x, y - r.y] * (r.x + x)),
}


@pytest.mark.parametrize("name", GATHERS)
def test_an_index_without_data_gives_a_gather(name, host):
    src = image("src", 7, 9)
    value = GATHERS[name](src, edges.repeat_edge(src), window((-2, 4), (-1, 3)))
    run = assert_right_gradients(plane(value, 6, 5), [src], host)
    assert scatters(run) == []


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (9, 21)])
def test_edge_rules(rule, shape):
    src = image("src", *shape)
    edge, r = rule(src), window((-3, 6), (-2, 5))
    value = pipe.sum(edge[x + r.x, y + r.y] ** 2 * (r.x + 2 * r.y))
    assert scatters(assert_right_gradients(plane(value, src.width(), src.height()), [src])) == []


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("size", [[1, 2], [5, 4], [23, 30]])
def test_edge_rules_under_a_result_of_any_size(rule, size):
    src, kernel = image("src", 4, 5), image("kernel", 3, 7)
    r, out = pipe.RDom(kernel), pipe.Func("out")
    out[x, y] = pipe.sum(rule(src)[x + r.x - kernel.width() / 2, y + r.y - 1] * kernel[r.x, r.y])
    assert_right_gradients(out, [src, kernel], size=size)


@pytest.mark.parametrize("scale", [0.0, 1e-9, 0.1, 1 / 3, 0.5, 1.0, -0.7, 3.0])
def test_a_scale_that_is_a_param(scale, host):
    src, by = image("src", 7, 9), pipe.Param(np.float32, "by", scale)
    value = edges.repeat_edge(src)[i32(floor(x * by + 2)), y] ** 2
    assert scatters(assert_right_gradients(plane(value, 40, 5), [src], host)) == []


@pytest.mark.parametrize("stride", [0, 1, 3, -2])
def test_a_stride_that_is_a_param(stride):
    src, by = image("src", 7, 9), pipe.Param(np.int32, "by", stride)
    edge = edges.mirror_image(src)
    assert_right_gradients(plane(edge[x * by, y] * edge[x / by, y + by], 6, 5), [src])


@pytest.mark.parametrize("rule", RULES)
def test_a_warp_through_the_pixels_and_through_the_places(rule, host):
    src, flow = image("src", 7, 9), image("flow", 5, 6, 2, low=-4, high=4)
    edge = rule(src)
    value = bilinear(lambda i, j: edge[i, j], x + flow[x, y, 0], y + flow[x, y, 1])
    assert_right_gradients(plane(value, 6, 5), [src, flow], host)


def test_a_warp_of_a_stage_that_is_defined_everywhere():
    src, flow = image("src", 7, 9), image("flow", 5, 6, low=-9, high=9)
    edge, gain, sharp = edges.repeat_edge(src), pipe.Param(np.float64, "gain", 0.7), pipe.Func("sharp")
    sharp[x, y] = pipe.sin(gain * edge[x, y] - edge[x + 1, y])
    out = plane(bilinear(lambda i, j: sharp[i, j], x + flow[x, y], f64(y)), 6, 5)
    assert_right_gradients(out, [src, flow, gain])
    with pytest.raises(pipe.DefinitionError, match=r"'sharp' has no gradient of its own.*no useful bound"):
        pipe.propagate_adjoints(out, np.ones((5, 6)))[sharp]


def test_a_table_and_a_grid(host):
    src, table, grid = image("src", 5, 6), image("table", 8), image("grid", 3, 4, 5)
    place = src[x, y] * 3.9
    level = clamp(i32(place), 0, 3)
    curve = pipe.lerp(table[level], table[level + 1], pipe.fract(place))
    value = curve * bilinear(lambda i, j: grid[i, j, level], f64(x) * 0.4, f64(y) * 0.3)
    assert_right_gradients(plane(value, 6, 5), [src, table, grid], host)


def test_rows_that_data_shifts_give_a_gather():
    src, shifts = image("src", 7, 9), image("shifts", 5, low=0, high=4, dtype=np.uint8)
    out = plane(src[x + clamp(i32(shifts[y]), 0, 3), y] ** 2, 6, 5)
    assert scatters(assert_right_gradients(out, [src])) == []


def test_a_matrix_product(host):
    a, b = image("a", 5, 7), image("b", 7, 3)
    k = window((0, a.width()))
    out = plane(pipe.sum(a[k, y] * b[x, k]), b.width(), a.height())
    assert scatters(assert_right_gradients(out, [a, b], host)) == []


def test_an_image_that_does_not_start_at_zero():
    src = image("src", 7, 9)
    src.dim(0).set_min(-3)
    out = pipe.Func("out")
    out[x, y] = edges.repeat_edge(src)[x - 2, y] ** 2
    assert_right_gradients(out.bound(x, -4, 12).bound(y, 2, 4), [src])


def test_a_bilateral_grid_gives_a_gather(host):
    guide, grid, out = image("guide", 9, 11, 2), image("grid", 2, 3, 4, 5), pipe.Func("out")
    edge, level = edges.repeat_edge(grid), guide[x, y, c] * 6 - 1
    low, high = (
        bilinear(lambda i, j, k=k: edge[i, j, i32(floor(level)) + k, c], f64(x) * 0.4 - 0.3, f64(y) * 0.3)
        for k in (0, 1)
    )
    out[x, y, c] = low + (level - floor(level)) * (high - low)
    for d, var in enumerate((x, y, c)):
        out.bound(var, 0, guide.dim(d).extent())
    assert scatters(assert_right_gradients(out, [guide, grid], host)) == []
