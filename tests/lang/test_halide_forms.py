"""The ways of writing that Halide programs use. Where Halide can judge, one program runs on both."""

import pickle
import re

import numpy as np
import pytest

import pipe
from tests.lang.table import noise, same

x, y, c, u, xi, yi = pipe.vars("x y c u xi yi")


def implicit_vars(lang):
    x, y, c = (lang.Var(name) for name in "xyc")
    volume, half, total, moved = (lang.Func(name) for name in ("volume", "half", "total", "moved"))
    volume[x, y, c] = x + 10 * y + 100 * c
    half[x, lang._] = volume[2 * x, lang._] + volume[2 * x + 1, lang._] + lang._1
    total[lang._] += half[lang.RDom([(0, 3)]), lang._]
    total[lang._] -= lang._0
    moved[lang._, x] = lang.Func(total[lang._] * 2)[x, lang._]
    return moved, [3, 4]


def lambdas_and_declared_types(lang):
    x, y = lang.Var("x"), lang.Var("y")
    f = lang.Func(lang.UInt(8), 2, "f")
    assert (f.type(), f.dimensions(), f.defined()) == (lang.UInt(8), 2, False)
    f[x, y] = lang.u8(lang.lambda_func(x, y, x * y)[x + 1, y])
    return f, [4, 3]


def diagonal_and_spelled_out_increment(lang):
    x, y, f, g = lang.Var("x"), lang.Var("y"), lang.Func("f"), lang.Func("g")
    f[x, y] = f[x, y] + (x + 2 * y)
    f[x, x] = -1
    g[x, y] = f[x, y]
    return g, [4, 4]


def undefined_points(lang):
    x, f, g, r = lang.Var("x"), lang.Func("f"), lang.Func("g"), lang.RDom([(0, 8)])
    undefined = lang.undef(lang.Int(32))
    f[x] = (undefined, undefined)
    f[r.x] = (r * r, -r)
    f[x] = (
        lang.select(x % 3 == 0, undefined + 1, f[x][0] + 100),
        lang.select(x % 3 == 0, undefined, 5),
    )
    g[x] = f[x][0] * 10 + f[x][1]
    return g, [8]


def clones_and_named_rvars(lang):
    x, r, outer, inner = lang.Var("x"), lang.RDom([(0, 10)]), lang.RVar("outer"), lang.RVar("inner")
    shared, a, b, out = (lang.Func(name) for name in ("shared", "a", "b", "out"))
    shared[x] = x
    shared[x] += r * x
    shared.update().split(r.x, outer, inner, 4).unroll(inner)
    a[x], b[x] = shared[x - 1], shared[x + 20]
    out[x] = a[x] + b[x] + lang.sum(r * x, name="s")
    shared.clone_in(a).compute_at(a.compute_root(), x)
    shared.compute_root()
    return out, [9]


def races_that_are_none(lang):
    x, f, g, r = lang.Var("x"), lang.Func("f"), lang.Func("g"), lang.RDom([(0, 8)])
    f[x] = x
    f[2 * r] = f[2 * r + 1] + r
    f[r.x] = f[r + 8]
    f[r.x] += f[-1]
    f[r * r % 64 + 16 * r] = r
    f.update(0).vectorize(r.x)
    f.update(1).parallel(r.x)
    f.update(2).vectorize(r.x, 4)
    f.update(3).allow_race_conditions().parallel(r.x)
    g[x] = f.compute_root()[x]
    return g, [170]


def speed_hints(lang):
    x, y, xi, yi = (lang.Var(name) for name in ("x", "y", "xi", "yi"))
    a, b, out = (lang.Func(name) for name in ("a", "b", "out"))
    a[x, y], b[x, y] = x * y, x - y
    out[x, y] = a[x, y] + a[x, y + 1] + b[x, y]
    lanes = lang.get_host_target().natural_vector_size(lang.Int(32))
    out.tile(x, y, xi, yi, lanes, 2).vectorize(xi).never_partition([x]).partition(y, lang.Partition.Auto)
    a.compute_at(out, x).hoist_storage(out, y).align_storage(x, 16).bound_extent(y, 3).unroll(y)
    b.compute_root().async_()
    out.prefetch(b, y, y, 2, lang.PrefetchBoundStrategy.Clamp).rename(yi, y_ := lang.Var("row")).serial(y_)
    out.output_buffer().dim(0).set_min(0)
    return out, [64, 6]


PROGRAMS = [
    implicit_vars,
    lambdas_and_declared_types,
    diagonal_and_spelled_out_increment,
    undefined_points,
    clones_and_named_rvars,
    races_that_are_none,
    speed_hints,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_halide_gives(program, any_target):
    theirs, size = program(pytest.importorskip("halide"))
    same(program(pipe)[0].realize(size, any_target), np.asarray(theirs.realize(size)))


def test_explain_lists_the_directives_with_no_effect():
    run = pipe.compile(speed_hints(pipe)[0], "cpu")
    listed = re.findall(r"^# no effect: (\S+?)\(", run.explain(), re.MULTILINE)
    wanted = "a.hoist_storage a.align_storage b.async_ out.never_partition out.partition out.prefetch"
    assert sorted(listed) == sorted([*wanted.split(), "out.output_buffer"])


def test_a_hint_leaves_the_scheduling_automatic():
    f, src = pipe.Func("f"), pipe.ImageParam(pipe.UInt(8), 2, "src").set_host_alignment(64)
    f[x, y] = src[x, y] + 1
    text = pipe.compile(f.prefetch(src, y, y), "cpu").explain()
    assert ".vectorize(" in text and "no effect: src.set_host_alignment(64)" in text


def test_a_clone_is_explained_as_python_that_runs():
    out = clones_and_named_rvars(pipe)[0]
    run = pipe.compile(out, "cpu")
    assert "stages['shared_clone_in_a'] = stages['shared'].clone_in([stages['a']])" in run.explain()
    assert run.placement["shared_clone_in_a"] == "cpu"


def test_evaluate_and_funcs_of_images():
    assert pipe.evaluate(pipe.u8(200) + 100) == 44 and type(pipe.evaluate(pipe.f32(1))) is float
    assert pipe.evaluate((pipe.Param(np.int32, "p", 3) > 2, pipe.sum(pipe.RDom([(0, 4)])))) == (True, 6)
    src, image = pipe.ImageParam(pipe.UInt(8), 2), noise((3, 4))
    src.set(pipe.Buffer(image))
    same(pipe.Func(src).realize(), image)
    edge = pipe.BoundaryConditions.constant_exterior(f=src, exterior=9)
    assert pipe.evaluate((edge[src.right() + 1, 0], edge[src.right(), src.bottom()])) == (9, image[-1, -1])


def test_the_sizes_of_a_buffer_work_as_numbers():
    table = pipe.Buffer(np.zeros((3, 5), np.uint8))
    assert list(range(table.dim(1).min(), table.dim(1).max() + 1)) == [0, 1, 2]
    assert table.dim(0).extent() == 5 and not table.dim(0).extent() == 3  # noqa: SIM201
    assert int(table.dim(1).stride()) == 5
    assert (table[0, 0] + table.dim(0).extent()).type() == pipe.Int(32)


def test_a_stride_is_that_of_the_array(any_target):
    f, src = pipe.Func("f"), pipe.ImageParam(pipe.UInt(16), 3, "src")
    f[x] = pipe.mux(x, [src.dim(d).stride() for d in range(3)])
    same(pipe.compile(f, any_target)(np.zeros((4, 5, 3), np.uint16), size=3), [3, 15, 1])


@pytest.mark.parametrize("side", [8, 300])
def test_where_narrows_a_read_by_another_rvar(any_target, side):
    f, r = pipe.Func("f"), pipe.RDom([(0, side), (0, side)])
    table = noise((side - 1, side - 1), np.uint8).astype(np.int32)
    r.where(r.x < r.y)
    f[()] += pipe.Buffer(table)[r.x, r.y - 1]
    assert f.realize([], any_target) == np.tril(table).sum()


SEARCHES = {
    "a maximum by select": lambda old, v, r: (pipe.select(old[0] > v, old[0], v), old[1] + v),
    "a value left alone": lambda old, v, r: (old[0] + v, old[1]),
    "the last minimum": lambda old, v, r: (
        pipe.min(old[0], v),
        pipe.select(old[0] < v, old[1], r.x + 9 * r.y),
    ),
    "the first minimum": lambda old, v, r: (
        pipe.min(v, old[0]),
        pipe.select(v < old[0], r.x + 9 * r.y, old[1]),
    ),
    "the last maximum": lambda old, v, r: pipe.select(v >= old[0], (v, r.x + 9 * r.y), old),
}


@pytest.mark.parametrize("step", SEARCHES)
def test_rfactor_takes_other_spellings_of_an_associative_update(step, target):
    """Some rows have no points, and the values include the type's limits and the start."""
    rows = np.random.default_rng(0).choice(np.array([0, 255, 255, 7], np.uint8), (6, 9, 9))
    rows[1], rows[2], rows[3, 1:] = 255, 7, 9
    src, f, r = pipe.Buffer(rows, axes="reversed"), pipe.Func("f"), pipe.RDom([(0, 9), (0, 9)])
    r.where(r.y % 4 != 0)
    f[x] = (pipe.u8(pipe.mux(x, [7, 255, 7, 9, 0, 100])), -1)
    f[x] = SEARCHES[step](f[x], src[r.x, r.y, x], r)
    expected = f.realize([6], "reference")
    f.update().split(r.y, r.y, "inner", 1).rfactor(r.y, u).compute_root().update().parallel(u)
    for actual, wanted in zip(f.realize([6], target), expected):
        same(actual, wanted)


def test_allowing_races_frees_only_the_loops_that_are_marked(target):
    f, r, terms = pipe.Func("f"), pipe.RDom([(0, 24), (0, 200)]), noise((200, 24), np.float32)
    places = np.random.default_rng(0).permutation(24).astype(np.uint8)
    f[x] = 0.0
    f[pipe.Buffer(places)[r.x]] += pipe.Buffer(terms)[r.x, r.y]
    line = pipe.RDom([(0, 24)])
    f[2 * line + 24] = f[5] + line
    first, second = f.update(0).allow_race_conditions().reorder(r.y, r.x), f.update(1)
    for update in (first.unroll(r.y, 4), second):
        update.vectorize(r.x, 8) if target == "cpu" else update.gpu_tile(r.x, "lane", 8)
    run = pipe.compile(f, target)
    same(run(size=72), f.realize([72], "reference"))
    assert run.placement["f"] == target


def test_a_promised_number_of_channels_is_scheduled_automatically(target):
    f, src = pipe.Func("f"), pipe.ImageParam(pipe.UInt(8), 3, "src")
    f[x, y, c] = src[x, y, 2 - c] + 1
    f.output_buffer().dim(2).set_extent(3)
    same(pipe.compile(f, target)(image := noise((200, 210, 4))), image[..., 2::-1] + 1)


def test_an_unproven_atomic_update_stays_in_order():
    f, r = pipe.Func("f"), pipe.RDom([(0, 1000)])
    f[x] = 0
    f[r % 3] = pipe.min(f[r % 3] + 1, 100 + r % 2)
    expected = f.realize([3], "reference")
    f.update().atomic(True).parallel(r.x)
    run = pipe.compile(f, "cpu")
    same(run(size=3), expected)
    assert "no effect: f.update(0): making r.x parallel" in run.explain()


@pytest.mark.parametrize(
    "update", ["f[r] = f[r + 7]", "f[2 * r] = f[2 * r + 2]", "f[r // 2] = r", "f[r] += f[7]"]
)
def test_a_real_race_is_still_refused(update):
    f, r = pipe.Func("f"), pipe.RDom([(0, 8)])
    f[x] = x
    exec(update)
    with pytest.raises(pipe.ScheduleError, match="would be a race"):
        f.update().parallel(r.x)


def test_a_window_sized_by_a_param_is_right_for_any_value(target):
    (f, g), reach = pipe.funcs("f g"), pipe.Param(pipe.Int(32), "reach", 2)
    f[x, y] = x * y
    g[x, y] = f[x, y] + f[x + reach, y + reach]
    reference = pipe.compile(g, "reference")
    if target == "cpu":
        f.store_root().compute_at(g, y).fold_storage(y, 4)
    else:
        f.compute_at(g.gpu_tile(x, y, xi, yi, 8, 4), x).gpu_threads(x, y)
    run = pipe.compile(g, target)
    for value in (2, 9, -5, 300):
        same(run(size=[20, 9], reach=value), reference(size=[20, 9], reach=value))
    assert run.placement == {"f": target, "g": target}
    assert "depends on a Param with no set_range" in run.explain()


def test_shared_memory_within_a_work_item_is_its_own(opencl):
    f, g = pipe.funcs("f g")
    f[x] = x * x
    g[x] = f[x + 1] - f[x]
    f.compute_at(g.split(x, x, xi, 16).gpu_blocks(x).gpu_lanes(xi), xi).store_in(pipe.MemoryType.GPUShared)
    run = pipe.compile(g, opencl)
    same(run(size=40), np.arange(1, 80, 2), np.int32)
    assert run.placement["g"] == opencl and "store_in had no effect" in run.explain()


def specialized():
    src, f = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Func("f")
    invert, gain = pipe.Param(pipe.Bool(), "invert", False), pipe.Param(pipe.Float(32), "gain", 1)
    f[x, y, c] = pipe.select(invert, 255 - src[x, y, c], src[x, y, c])
    inverting = f.specialize(invert).split(x, x, "inverting", 4)
    inverting.specialize((gain > 2) & (src.height() < 9)).split(y, y, "strong", 2)
    f.specialize(src.dim(0).stride() == 1).split(x, x, "planar", 8)
    f.specialize(f.output_buffer().width() >= 16).split(x, x, "wide", 16)
    return f.split(x, x, "usual", 2)


def test_each_call_takes_the_first_branch_that_it_meets(any_target):
    run, image = pickle.loads(pickle.dumps(pipe.compile(specialized(), any_target))), noise((5, 20, 3))
    planar = image.transpose(2, 0, 1).copy().transpose(1, 2, 0)
    for array, params, loops in [
        (image[:, :9].copy(), {}, {"usual"}),
        (image, {}, {"wide"}),
        (planar, {}, {"planar"}),
        (planar, {"invert": True}, {"inverting"}),
        (image, {"invert": True, "gain": 3}, {"inverting", "strong"}),
    ]:
        same(run(array, **params), 255 - array if params else array)
        if any_target != "reference":
            assert set(re.findall("usual|wide|planar|inverting|strong", run.loop_nest())) == loops
            assert "select(param.invert" not in run.loop_nest()


def test_a_branch_may_choose_the_device(opencl):
    f, src = pipe.Func("f"), pipe.ImageParam(pipe.UInt(8), 2, "src")
    f[x, y] = src[x, y] + 1
    f.specialize(src.width() < 32)
    run = pipe.compile(f.gpu_tile(x, y, xi, yi, 8, 8), opencl)
    for width, device in ((31, "cpu"), (32, opencl), (5, "cpu")):
        same(run(image := noise((4, width))), image + 1)
        assert run.placement["f"] == device


def test_a_branchs_directives_are_explained():
    assert (
        "stages['f'].specialize(invert).split('x', 'x', 'inverting', 4)"
        in pipe.compile(specialized()).explain()
    )


def test_specialize_fail_refuses_the_other_calls(any_target):
    f, mode = pipe.Func("f"), pipe.Param(pipe.Int(32), "mode", 0)
    f[x] = x * mode
    f.specialize(mode == 0)
    few = f.specialize(mode < 5)
    few.specialize(mode == 3)
    few.specialize_fail("few means 3")
    f.specialize(mode == 9)
    f.specialize_fail("no such mode")
    run = pipe.compile(f, any_target)
    assert [run(size=2, mode=each)[1] for each in (0, 3, 9)] == [0, 3, 9]
    for value, message in ((2, "few means 3"), (7, "no such mode")):
        with pytest.raises(pipe.InputError, match=message):
            run(size=2, mode=value)


def test_the_promises_of_an_output(target):
    f = pipe.Func("f")
    f[x, y] = x + y
    f.unroll(x).output_buffer().dim(0).set_extent(4).dim(1).set_bounds(1, 2).set_stride(4)
    f.output_buffer().dim(1).set_bounds(0, f.output_buffer().dim(1).stride() // 2 * 2)
    same(f.realize(target=target, origin=[10]), [[11, 12, 13, 14], [12, 13, 14, 15]])
    with pytest.raises(pipe.BoundsError, match="bound to an extent of 4 in x, but is asked for 5"):
        f.realize([5], target)


def test_an_undefined_output_keeps_what_its_array_held(any_target, tmp_path):
    f, r = pipe.Func("f"), pipe.RDom([(2, 4)])
    f[x, y] = pipe.select(y == 0, 1, pipe.undef(pipe.Int(32)))
    f[r, y] += r
    run, out = pipe.compile(f, any_target), np.full((2, 4), 50, np.int32)
    assert run(out=out, origin=[-1]) is out
    same(out, [[1, 1, 1, 3], [50, 50, 50, 52]])
    same(run(size=[4, 2]), [[1, 1, 3, 4], [0, 0, 2, 3]])
    with pytest.raises(pipe.InputError, match="starts as undef"):
        pipe.export(f, tmp_path, "cpu")


def test_strict_float_keeps_the_order_of_additions(target):
    f, src = pipe.Func("f"), pipe.ImageParam(pipe.Float(32), 1, "src")
    f[()] = pipe.strict_float(pipe.sum(src[pipe.RDom(src)]))
    terms = np.random.default_rng(0).random(50000, np.float32)
    assert pipe.compile(f, target)(terms) == np.add.accumulate(terms)[-1] != terms.sum()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("g[x] = f[x, pipe._]", "put `_` there"),
        ("f[pipe._, pipe._]", "only one of the indices"),
        ("g[x] = g[x - 1] + 1", "cannot be recursive"),
        ("g[x] = g[x] + 1 + 1", "cannot be recursive"),
        ("g[x, x] = 0", "one name for two dimensions"),
        ("g[x] = pipe.RVar('r')", "only names a loop"),
        ("pipe.Func(pipe.UInt(8), 1, 'h')[x] = x", "declared with the types [UInt(8)] in 1 dimensions"),
        ("g[x] = f.output_buffer().width()", "only specialize may test"),
        ("pipe.RDom([(0, f.output_buffer().width())])", "only specialize may test"),
        ("f.specialize(x > 0)", "no Var and no pixel"),
        ("f.specialize(pipe.Param(np.int32))", "takes a Bool"),
        ("f[pipe.undef(pipe.Int(32)), y] = 0", "cannot be in an index"),
        ("pipe.RDom([(0, pipe.print(3))])", "cannot use print"),
        ("f.clone_in([])", "clone_in takes"),
        ("f[x, y] += r; f.update().specialize(True); f.update().rfactor(r, u)", "before specialize"),
        ("f[x, y] += pipe.print(r); f.update().rfactor(r, u)", "print or require watches"),
        ("pipe.Buffer(pipe.UInt(8), [2, 2])", "np.zeros"),
        ("f.realize(pipe.Buffer(np.zeros((2, 2), np.int32)))", "out="),
    ],
)
def test_mistakes(mistake, message):
    (f, g), r = pipe.funcs("f g"), pipe.RDom([(0, 4)])
    f[x, y] = x + y
    with pytest.raises(pipe.PipeError, match=re.escape(message)):
        exec(mistake, globals() | {"f": f, "g": g, "r": r})


def test_every_name_of_halides_exists_or_says_what_to_use():
    hl, f, r = pytest.importorskip("halide"), pipe.Func("f"), pipe.RDom([(0, 4)])
    f[x] = 0
    f[x] += r
    image = pipe.ImageParam(pipe.UInt(8), 1)
    ours = {hl: pipe, hl.Func: f, hl.Stage: f.update(), hl.ImageParam: image, hl.Buffer: pipe.Buffer([1])}
    ours |= {
        hl.Expr: x + 1,
        hl.Var: x,
        hl.RDom: pipe.RDom([(0, 1)] * 4),
        hl.RVar: r.x,
        hl.Param: pipe.Param(np.int32),
        hl.FuncRef: f[x],
    }
    ours |= {hl.Target: pipe.Target(), hl.Type: pipe.Int(8), hl.Dimension: image.dim(0)}
    ours |= {hl.OutputImageParam: f.output_buffer()}
    unexplained = []
    for theirs, mine in ours.items():
        for name in (name for name in dir(theirs) if name[0] != "_" and name != "halide_"):
            try:
                getattr(mine, name)
            except pipe.PipeError as error:
                assert isinstance(error, AttributeError) and f"Halide's {name} is not in" in str(error)
            except AttributeError:
                unexplained.append(f"{theirs.__name__}.{name}")
    assert not unexplained
    for call in (pipe.Var.outermost, pipe.Buffer.make_scalar, pipe.Int(8).code):
        with pytest.raises(pipe.DefinitionError, match="Halide's"):
            call()
