import pipe


def test_the_kept_rvar_may_be_the_index_that_is_written(any_target):
    x, u = pipe.vars("x u")
    r, f = pipe.RDom([(-2, 3)]), pipe.Func("f")
    f[x] = 1
    f[r] += 10
    f.update().rfactor(r.x, u).compute_root()
    assert f.realize([3], any_target).tolist() == [11, 1, 1]
