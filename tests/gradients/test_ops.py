"""The derivative of each op, beside PyTorch's, at corners and ties too."""

import itertools

import numpy as np
import pytest

import pipe
from pipe.ir.ops import Op

x = pipe.Var("x")
POINTS = [-2.0, -1.0, -0.3, 0.0, 0.5, 1.0, 2.0]
UNARY = ["abs", "floor", "ceil", "round", "trunc", "sqrt", "exp", "exp2", "log", "log2"]
UNARY += ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"]
OPS = {
    **{name: (lambda a, b, c, name=name: getattr(pipe, name)(a), f"a.{name}()") for name in UNARY},
    "arithmetic": (lambda a, b, c: -a * b + c / b - a * a, "-a * b + c / b - a * a"),
    "remainder": (lambda a, b, c: a % (b + 3), "a % (b + 3)"),
    "fract": (lambda a, b, c: pipe.fract(a), "a.frac()"),
    "cbrt": (lambda a, b, c: pipe.cbrt(a + 3), "(a + 3) ** (1 / 3)"),
    "pow": (lambda a, b, c: a**b, "a**b"),
    "fast": (
        lambda a, b, c: pipe.fast_pow(a + 2, b + 3) + pipe.fast_log(c + 3) * pipe.fast_exp(a),
        "(a + 2) ** (b + 3) + (c + 3).log() * a.exp()",
    ),
    "atan2": (lambda a, b, c: pipe.atan2(a, b), "a.atan2(b)"),
    "hypot": (lambda a, b, c: pipe.hypot(a, b), "torch.stack([a, b]).norm(dim=0)"),
    "min": (lambda a, b, c: pipe.min(a, b, c), "a.minimum(b).minimum(c)"),
    "max": (lambda a, b, c: pipe.max(a, b), "a.maximum(b)"),
    "clamp": (lambda a, b, c: pipe.clamp(a, b, b + (c + 3)), "a.clamp(b, b + (c + 3))"),
    "select": (lambda a, b, c: pipe.select(a < c, a * b, c), "(a * b).where(a < c, c)"),
    "lerp": (lambda a, b, c: pipe.lerp(a, b, c), "a.lerp(b, c)"),
    "casts": (lambda a, b, c: pipe.f32(pipe.f64(a) * b) * pipe.f32(pipe.i32(b)), "a * b * b.int()"),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_pytorchs_derivative(name, torch):
    ours, theirs = OPS[name]
    columns = np.array(list(itertools.product(POINTS, repeat=3)), np.float32).T
    inputs, out = [pipe.ImageParam(np.float32, 1, each) for each in "abc"], pipe.Func("out")
    out[x] = ours(*(each[x] for each in inputs)) + 0 * sum(each[x] for each in inputs)
    d = pipe.propagate_adjoints(out, np.ones_like(columns[0]))
    tensors = {each: torch.tensor(column, requires_grad=True) for each, column in zip("abc", columns)}
    result = eval(theirs, tensors | {"torch": torch}) + 0 * sum(tensors.values())
    expected = torch.autograd.grad(result.sum(), list(tensors.values()))
    is_defined = np.isfinite(result.detach().numpy())
    for target in ("reference", "cpu"):
        for found, wanted in zip(pipe.compile([d[each] for each in inputs], target)(*columns), expected):
            np.testing.assert_allclose(
                found[is_defined], wanted[is_defined], 1e-3 if name == "fast" else 1e-5, 1e-6
            )


def test_each_op_that_users_can_apply_to_floats_has_a_rule():
    def takes_floats(op):
        return (
            op.info.meaning
            and not op.info.comparison
            and "other than a float" not in op.info.type_rule.description
        )

    assert {op for op in Op if takes_floats(op) and not op.info.derivative} == {
        Op.REINTERPRET,
        Op.SHL,
        Op.SHR,
    }
