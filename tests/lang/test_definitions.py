import numpy as np
import pytest
from PIL import Image

import pipe
from tests.lang.table import noise, same

x, y, c = pipe.vars("x y c")


def test_types():
    assert (pipe.UInt(8).min(), pipe.UInt(8).max(), pipe.Int(16).min()) == (0, 255, -32768)
    assert (pipe.Float(32).min(), pipe.Float(16).bits(), pipe.Bool().bits()) == (-np.inf, 16, 1)
    assert pipe.Int(8).with_bits(32) == pipe.Int(32) != pipe.UInt(32)
    kinds = [(t.is_int(), t.is_uint(), t.is_float()) for t in (pipe.Int(8), pipe.UInt(8), pipe.Float(64))]
    assert kinds == [(True, False, False), (False, True, False), (False, False, True)]
    assert pipe.ImageParam(np.float32, 2).type() == pipe.Param(np.dtype("f4")).type() == pipe.Float(32)


def test_the_ends_of_a_type_keep_it():
    f = pipe.Func()
    f[x] = (pipe.UInt(8).max(), pipe.Float(64).min(), pipe.min(pipe.u8(x), pipe.Int(16).max()))
    assert f.types() == [pipe.UInt(8), pipe.Float(64), pipe.Int(16)]
    assert [values.item() for values in f.realize([1], "reference")] == [255, -np.inf, 0]


def test_a_func_describes_itself():
    f = pipe.Func("f")
    assert not f.defined()
    f[x, y] = (x, pipe.u8(y))
    assert (f.name(), f.dimensions(), f.outputs(), f.has_update_definition()) == ("f", 2, 2, False)
    assert f.types() == f[x, y].types() == [pipe.Int(32), pipe.UInt(8)]
    assert [v.name() for v in f.args()] == ["x", "y"]
    assert repr(f) == "f[x, y] = x, u8(y)"


def test_updates_run_in_order(any_target):
    f, r = pipe.Func(), pipe.RDom([(1, 4)])
    f[x] = x
    f[2] = 10
    f[x] *= 2
    f[r] += f[r - 1]
    f[x] -= 1
    f[0] = f[7]
    same(f.realize([6], any_target), [13, 1, 21, 27, 35, 9], np.int32)


def test_every_augmented_assignment(any_target):
    f = pipe.Func()
    f[x] = x + 100
    f[x] /= 2
    f[x] //= 2
    f[x] %= 7
    f[x] **= 2
    f[x] <<= 2
    f[x] >>= 1
    f[x] |= 1
    f[x] &= 0x3D
    f[x] ^= 8
    same(f.realize([5], any_target), [41, 41, 41, 41, 57])


def test_an_update_may_start_a_func(any_target):
    src = pipe.ImageParam(pipe.UInt(8), 2)
    r, k = pipe.RDom(src), pipe.RDom([(1, 4)])
    counts, total, factorial = pipe.funcs("counts total factorial")
    counts[src[r.x, r.y]] += 1
    total[()] += pipe.f32(src[r.x, r.y])
    factorial[x] *= k + x
    run = pipe.compile([counts, total, factorial], any_target)
    results = run(np.array([[0, 3, 3], [255, 3, 1]], np.uint8), size=[[4], [], [2]])
    same(results[0], [1, 1, 0, 3], np.int32)
    same(results[1], 265, np.float32)
    same(results[2], [24, 120], np.int32)


def test_an_rdom_runs_x_fastest_and_the_last_write_wins(any_target):
    digits, last = pipe.funcs("digits last")
    r = pipe.RDom([(1, 2), (0, 2)])
    digits[()] = 0
    digits[()] = digits[()] * 10 + r.x + 2 * r.y
    last[x] = -1
    last[r.x + r.y] = 10 * r.y + r.x
    results = pipe.compile([digits, last], any_target)(size=[[], [5]])
    same(results[0], 1234)
    same(results[1], [-1, 1, 11, 12, -1])


def test_scans_make_an_integral_image(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 2), pipe.Func()
    across, down = pipe.RDom([(1, src.width() - 1)]), pipe.RDom([(1, src.height() - 1)])
    f[x, y] = pipe.u32(src[x, y])
    f[across, y] += f[across - 1, y]
    f[x, down] += f[x, down - 1]
    run = pipe.compile(f, any_target)
    for shape in [(1, 1), (19, 37)]:
        image = noise(shape)
        same(run(image), image.cumsum(0).cumsum(1), np.uint32)
    same(run(image, origin=[3, 4], size=[2, 2]), image.cumsum(0).cumsum(1)[4:6, 3:5], np.uint32)


def test_inline_reductions(any_target):
    src, f = pipe.ImageParam(pipe.UInt(8), 2), pipe.Func()
    r = pipe.RDom([(0, src.width())])
    v = src[r, y]
    f[y] = [pipe.sum(v), pipe.product(v), pipe.minimum(v), pipe.maximum(v), *pipe.argmin(v), *pipe.argmax(v)]
    results = pipe.compile(f, any_target)(np.array([[200, 3, 200, 3], [0, 0, 0, 0]], np.uint8), size=[2])
    expected = [[150, 0], [64, 0], [3, 0], [200, 0], [1, 0], [3, 0], [0, 0], [200, 0]]
    assert [result.tolist() for result in results] == expected
    assert [result.dtype.name for result in results] == ["uint8"] * 4 + ["int32", "uint8"] * 2


def test_the_first_of_equal_values_wins_in_a_large_argmax(any_target):
    src, f = pipe.ImageParam(pipe.Float(32), 2), pipe.Func()
    r = pipe.RDom(src)
    f[()] = pipe.argmax(src[r.x, r.y])
    image = np.zeros((60, 130), np.float32)
    image[[17, 17, 18, 59], [120, 129, 2, 0]] = 5
    assert pipe.compile(f, any_target)(image) == (120, 17, 5)


def test_nested_reductions_and_where(any_target):
    r, s, disc = pipe.RDom([(0, 3)]), pipe.RDom([(1, 2)]), pipe.RDom([(-2, 5), (-2, 5)])
    disc.where(disc.x * disc.x + disc.y * disc.y <= x)
    disc.where(disc.y >= 0)
    f = pipe.Func()
    f[x] = (pipe.sum(r, pipe.maximum(s, r * s + x)), pipe.sum(disc, 1))
    nested, counted = f.realize([5], any_target)
    same(nested, [6, 9, 12, 15, 18])
    same(counted, [1, 4, 6, 6, 9])


def test_an_empty_rdom_has_no_iterations_and_reads_nothing(any_target):
    src, n, f = pipe.ImageParam(pipe.Int(32), 1), pipe.Param(pipe.Int(32), "n"), pipe.Func()
    r = pipe.RDom([(100, n), (0, n)])
    f[x] = 7 + pipe.sum(src[r.x + r.y + x])
    run = pipe.compile(f, any_target)
    same(run(np.ones(2, np.int32), n=0), [7, 7])
    same(run(np.ones(2, np.int32), n=-3), [7, 7])
    same(run(np.ones(200, np.int32), n=3, size=[2]), [16, 16])


def test_strict_reductions_keep_their_order(any_target):
    src, f = pipe.ImageParam(pipe.Float(32), 1), pipe.Func()
    f[()] = pipe.sum(src[pipe.RDom(src)])
    values = np.array([2**24] + [1] * 99_999, np.float32)
    assert pipe.compile(f, any_target, strict=True)(values) == 2**24


def test_a_tuple_updates_all_at_once(any_target):
    f, r = pipe.Func(), pipe.RDom([(0, 10)])
    f[x] = pipe.Tuple(x, 1)
    a, b = f[x]
    f[x] = (b, a + b + 0 * r)
    f[x] += (1000, 0)
    first, second = f.realize([2], any_target)
    same(first, [1055, 1089])
    same(second, [89, 144])


def test_tables_and_warps(any_target):
    src, squares = pipe.ImageParam(pipe.UInt(8), 1), np.arange(256, dtype=np.uint16) ** 2
    table, f = pipe.Buffer(squares), pipe.Func()
    squares[:] = 0
    f[x] = (table[src[x]], src[pipe.clamp(pipe.i32(src[x]), 0, src.width() - 1)], src[x / 2], src[x * 2 % 4])
    results = pipe.compile(f, any_target)(np.array([2, 255, 0, 9], np.uint8))
    assert [r.tolist() for r in results] == [[4, 65025, 0, 81], [0, 9, 2, 9], [2, 2, 255, 255], [2, 0, 2, 0]]


def test_a_buffer_has_an_images_axes(any_target):
    array = noise((2, 4, 3))
    image, volume, f = pipe.Buffer(array), pipe.Buffer(array, axes="reversed"), pipe.Func()
    assert (image.width(), image.height(), image.channels(), volume.width()) == (4, 2, 3, 3)
    f[x, y, c] = (image[x, y, c], volume[c, x, y])
    for result in f.realize([4, 2, 3], any_target):
        same(result, array)
    with pytest.raises(pipe.DefinitionError, match="give the Buffer its own axes="):
        pipe.compile(f, any_target, axes="reversed")


def test_a_buffer_takes_a_palette_images_colours():
    picture, f = Image.fromarray(noise((2, 4, 3))).quantize(), pipe.Func()
    f[x, y, c] = pipe.Buffer(picture)[x, y, c]
    same(f.realize([4, 2, 3], "reference"), np.asarray(picture.convert("RGB")))


def test_random_numbers(any_target):
    seed, f = pipe.Param(pipe.Int(32), "seed", 0), pipe.Func()
    f[x, y] = (pipe.random_uint(), pipe.random_uint(), pipe.random_int(seed), pipe.random_float(seed))
    run = pipe.compile(f, any_target)
    first, second, signed, unit = results = run(size=[200, 100])
    assert first[0, :3].tolist() == [
        215606638,
        3040180229,
        2148233138,
    ]  # the same in every process and release
    assert (first != second).all() and len(np.unique(first)) == first.size
    assert signed.dtype == np.int32 and 0.48 < (signed < 0).mean() < 0.52
    assert unit.dtype == np.float32 and 0 <= unit.min() < 0.001 and 0.999 < unit.max() < 1
    assert abs(np.corrcoef(unit[:, 1:].ravel(), unit[:, :-1].ravel())[0, 1]) < 0.03
    for result, expected in zip(results, pipe.compile(f, "reference")(size=[200, 100])):
        same(result, expected)
    same(run(size=[5, 5], origin=[7, 9])[3], unit[9:14, 7:12])
    assert (run(size=[200, 100], seed=1)[2] != signed).all()


def test_a_random_func_has_one_value_at_each_point(any_target):
    grain, f = pipe.funcs("grain f")
    grain[x] = pipe.random_uint()
    f[x] = (grain[x], grain[x + 1])
    here, beside = f.realize([50], any_target)
    same(here[1:], beside[:-1])


ODD_NAMES = [
    '"; \\',
    "*/ /*",
    "kernel",
    "float",
    "größe 画像",
    "a\nb",
    "",
    "0",
    "%x",
    "a-b",
    "a_b",
    "\0",
    "{}",
]


def test_any_text_is_a_name(any_target):
    u, v = pipe.Var("int */"), pipe.Var('"ü"\n')
    src = pipe.ImageParam(pipe.Int(32), 2, "#define */ '")
    params = [pipe.Param(pipe.Int(32), name) for name in [*ODD_NAMES, "self"]]
    stage = src
    for name, param in zip(ODD_NAMES, params):
        previous, stage = stage, pipe.Func(name)
        stage[u, v] = previous[u, v] + param * params[-1]
        if len(name) % 2:
            stage.compute_root()
    run = pipe.compile(stage, any_target, schedule="auto")
    image = noise((3, 5), np.int32)
    same(run(**{src.name(): image}, **{p.name(): 2 for p in params}), image + 4 * len(ODD_NAMES))
    assert set(run.placement) == set(ODD_NAMES)


def test_made_up_vars_keep_clear_of_the_users(any_target):
    u, v, r, s = pipe.Var("_1"), pipe.Var("_r0"), pipe.RDom([(0, 3)]), pipe.RDom([(0, 2)])
    f, g = pipe.funcs("f g")
    f[u, r] += u + r
    g[v] = pipe.sum(r, pipe.sum(s, r * s + v)) + f[v, 2]
    same(g.realize([2], any_target), [5, 12])


def test_repeated_names(any_target):
    src, first, second = pipe.ImageParam(pipe.Int(32), 1, "f"), pipe.Func("f"), pipe.Func("f")
    first[x] = src[pipe.Var("x")] + 1
    second[x] = first[x] * src[x]
    first.compute_root()
    run = pipe.compile(second, any_target)
    same(run(f=np.array([2, 3], np.int32)), [6, 12])
    assert set(run.placement) == {"f$2", "f$3"}


def test_a_long_chain_of_stencils(any_target):
    src = pipe.ImageParam(pipe.UInt(16), 2)
    stage, image = pipe.BoundaryConditions.repeat_edge(src), noise((9, 21), np.uint16)
    links = 50 if any_target == "opencl" else 200  # PoCL takes a minute to build 200.
    expected = np.pad(image, links, "edge")
    for _ in range(links):
        previous, stage = stage, pipe.Func("link")
        stage[x, y] = previous[x - 1, y] + 3 * previous[x + 1, y - 1] + previous[x, y + 1]
        expected = expected[1:-1, :-2] + 3 * expected[:-2, 2:] + expected[2:, 1:-1]
    same(pipe.compile(stage, any_target)(image), expected)


def test_a_sum_of_10000_terms(any_target):
    src, f = pipe.ImageParam(pipe.UInt(32), 1), pipe.Func()
    f[x] = sum(src[x] ^ i for i in range(10_000))
    values = noise(5, np.uint32)
    same(pipe.compile(f, any_target)(values), (values[:, None] ^ np.arange(10_000)).sum(1), np.uint32)
