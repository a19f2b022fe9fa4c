import pipe


def test_the_kept_rvar_may_be_the_index_that_is_written(any_target):
    x, u = pipe.vars("x u")
    r, f = pipe.RDom([(-2, 3)]), pipe.Func("f")
    f[x] = 1
    f[r] += 10
    f.update().rfactor(r.x, u).compute_root()
    assert f.realize([3], any_target).tolist() == [11, 1, 1]


def test_a_scalar_sum_that_is_asked_to_be_inline_is_computed_once(target):
    x, r = pipe.Var("x"), pipe.RDom([(0, 100)])
    total, f = pipe.funcs("total f")
    total[()] += r.x
    f[x] = total[()] + x
    total.compute_inline()
    run = pipe.compile(f, target, schedule="auto")
    assert run(size=[2]).tolist() == [4950, 4951]
    assert run.placement["total"] == target


def test_storing_the_guarded_terms_of_a_scatter_keeps_its_bounds():
    (x, u), f = pipe.vars("x u"), pipe.Func("f")
    r, stride = pipe.RDom([(0, 3)], "r"), pipe.Param(pipe.Int(64), "stride", 2)
    r.where(r.x != 1)
    f[x] = 0
    f[r.x * pipe.i32(stride)] += r.x + 1
    f.update(0).split(r.x, "outer", "inner", 4).rfactor("inner", u)
    pipe.stages(f)["f_step"].compute_root()
    run = pipe.compile(f, "cpu")
    assert "4294967295" not in run.loop_nest()
    assert run(size=[5]).tolist() == [1, 0, 0, 0, 3]
