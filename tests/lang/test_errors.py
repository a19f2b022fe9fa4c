import math
import re

import numpy as np
import pytest

import pipe


def names():
    x, y = pipe.vars("x y")
    f, pair, new = pipe.funcs("f pair new")
    f[x, y] = x + y
    pair[x] = (x, 1.0)
    src = pipe.ImageParam(pipe.UInt(8), 2, "src")
    r, s = pipe.RDom([(0, 3)]), pipe.RDom([(0, 3), (0, 3)], "s")
    return locals() | {"pipe": pipe, "np": np, "math": math, "edges": pipe.BoundaryConditions}


MISTAKES = {
    "src[x, y] + 256": "256 does not fit in UInt(8)",
    "pipe.max(src[x, y], -1)": "-1 does not fit in UInt(8)",
    "pipe.select(x > 0, src[x, y], 300)": "300 does not fit",
    "pipe.Expr(2**64)": "does not fit in any integer type",
    "1 if x > 0 else 2": "use pipe.select",
    "x > 0 and y > 0": "& | ~",
    "0 < x < 5": "(a < x) & (x < b)",
    "max(x, y)": "pipe.max",
    "math.sqrt(x)": "pipe.sqrt",
    "range(src.width())": "loop with an RDom",
    "[1, 2][x]": "pipe.Buffer",
    "(x > 0) + (y > 0)": "Bools have no arithmetic",
    "pipe.sum(r > 0)": "pipe.sum(pipe.i32(condition))",
    "pipe.f32(x) & 1": "takes integers",
    "pipe.f32(x) << 1": "a shift takes integers",
    "~pipe.f32(x)": "takes integers",
    "x.logical_not()": "takes a Bool",
    "x + 'a'": "a str is not an Expr",
    "x + np.ones(3)": "pipe.Buffer",
    "x + src": "index it, as in src[x, y]",
    "x + new": "new",
    "pair[x] * x": "a Tuple of 2",
    "pipe.sqrt(pair[x])": "pick an element",
    "pair[x][2]": "has no element 2",
    "pair.type()": ".types()",
    "pair[x][0] += 1": "assigned together",
    "pipe.sum(x * i for i in range(3))": "Python's own sum",
    "x + pipe.Expr()": "an empty Expr",
    "pipe.abs(None)": "use an Expr or a number",
    "pipe.Tuple()": "at least one value",
    "pipe.select(x, 1, 2)": "must be a Bool",
    "pipe.select(x > 0, 1)": "pairs of a condition and a value",
    "pipe.select(x > 0, (1, 2), 3)": "Tuples of one size",
    "pipe.mux(x, [])": "at least one value",
    "pipe.min(r)": "pipe.minimum reduces",
    "pipe.lerp(x, y, x)": "must be a float or unsigned",
    "pipe.is_nan(x)": "takes a float",
    "pipe.popcount(1.5)": "takes an integer",
    "pipe.random_float(0.5)": "a seed takes an integer",
    "pipe.reinterpret(pipe.UInt(8), x)": "widths differ",
    "pipe.cast('colour', x)": "is not a type",
    "pipe.Int(12)": "use one of 8, 16, 32, 64",
    "pipe.Var(3)": "must be a string",
    "pipe.ImageParam(pipe.UInt(8), 'src')": "0 to 16 dimensions",
    "pipe.Buffer(['a'])": "is not a type",
    "pipe.Buffer([[1], [1, 2]])": "a Buffer takes an array",
    "pipe.Param(pipe.Int(32)).set_range(2, 1)": "is empty",
    "src.channels()": "no dimension 2",
    "src[x]": "'src' has 2 dimensions but is given 1 indices; write src[x, y]",
    "f[x, y, 0]": "is given 3 indices",
    "f[x] = 1": "is given 1 indices",
    "src[x / 2.0, y]": "must be an integer, not Float(32)",
    "src[:, y]": "cannot be a slice",
    "src[x, y] = 1": "cannot be assigned to",
    "f(x, y)": "f[x, y]",
    "src(x, y)": "src[x, y]",
    "f[x, y] = new[x]": "'new' is read before it is defined",
    "new[x] = new[x - 1] + 1": "cannot be recursive",
    "new[x] = f[x, 0]; f[x, y] = new[x]": "Funcs cannot be recursive",
    "new[x] = y": "uses the Var 'y'",
    "new[x, x] = 1": "use distinct Vars",
    "new[x + 1] = 1": "plain Vars on the left",
    "new[x] = r": "pipe.sum",
    "f[x, y] = 0.5": "change the type of 'f' from Int(32) to Float(32)",
    "f[x, y] = src[x, y]": "from Int(32) to UInt(8)",
    "f[x, y] = 2**40": "does not fit in Int(32)",
    "pair[x] = x": "has 2 values, but an update gives it 1",
    "f[x, y] = f[x - 1, y]": "use an RDom to scan",
    "f[x, y] += r + s.x": "two RDoms",
    "f[x, y] += s": "pick one, as in r.x or r.y",
    "r.y": "no dimension 1",
    "r.where(r)": "takes a Bool",
    "pipe.RDom(0, 5)": "(min, extent) pairs",
    "pipe.RDom([0, 5])": "(min, extent) pairs",
    "pipe.RDom([(0, x)])": "no Var and no pixel",
    "pipe.sum(x)": "uses 0 RDoms",
    "pipe.sum(r + s.x)": "say which to reduce over",
    "f.bound(x, 0, src[0, 0])": "no Var and no pixel",
    "f.set_estimates([(0, 1)])": "2 dimensions but 1 estimates",
    "f.set_estimate(x, 0, 0)": "positive whole extent",
    "edges.repeat_edge(f)": "repeat_edge(f, [(0, width), (0, height)])",
    "edges.repeat_edge(new)": "has no definition",
    "edges.repeat_edge(f, [0, 5])": "(min, extent) pairs",
    "edges.repeat_edge(np.ones(3))": "takes an ImageParam, a Buffer or a Func",
    "edges.constant_exterior(src, 256)": "does not fit",
    "pipe.compile(new)": "'new' has no definition",
    "pipe.compile(x + 1)": "must be a Func or a list of Funcs",
    "pipe.compile([f, f])": "listed twice",
    "new[x] = pipe.Param(np.int32, 'size'); pipe.compile(new)": "cannot be named 'size'",
    "new[x] = src[x, 0] + pipe.Param(np.int32, 'src'); pipe.compile(new)": "are named 'src'",
}


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_names_its_way_out(code):
    with pytest.raises(pipe.DefinitionError, match=re.escape(MISTAKES[code])):
        exec(code, names())


def test_a_refused_definition_changes_nothing():
    x, y = pipe.vars("x y")
    f = pipe.Func()
    with pytest.raises(pipe.DefinitionError):
        f[x] += y
    assert not f.defined()
    f[x] = x
    with pytest.raises(pipe.DefinitionError):
        f[x] = 0.5
    assert f.realize([2], "reference").tolist() == [0, 1]


def test_every_error_is_a_pipe_error():
    for kind in ("Definition", "Schedule", "Bounds", "Input", "Device", "Limit"):
        assert issubclass(getattr(pipe, f"{kind}Error"), pipe.PipeError)
