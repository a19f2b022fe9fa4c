"""Every renderer computes every row of the op table. A new op is tested here with no change to this file."""

import numpy as np
import pytest

import pipe
from pipe.ir.ops import Op
from pipe.ir.types import F32, U8
from tests.ir.test_ops import types_taken

OPERANDS = {
    U8: np.array([[0, 1, 2, 7, 100, 255], [3, 1, 0, 2, 5, 7]], np.uint8),
    F32: np.array(
        [[0.1, 0.3, 0.5, 0.7, 0.8, 0.9], [2.7, 0.4, 0.5, 3, 1.5, 7], [1, 2, 3, 4, 5, 6]], np.float32
    ),
}
TARGETS = {"cpu": {}, "opencl": {}, "opengl": {"glsl": "300 es"}, "opengl 100": {"glsl": "100"}}


@pytest.mark.parametrize("type", OPERANDS, ids=str)
@pytest.mark.parametrize("name", TARGETS)
def test_each_op_has_its_meaning(name, type, request):
    kind = name.split()[0]
    target = pipe.Target(kind if kind == "cpu" else request.getfixturevalue(kind), **TARGETS[name])
    x, src, output, values = pipe.Var("x"), pipe.ImageParam(type, 2, "src"), pipe.Func("output"), {}
    # Conversions and `select` mix types, and have tests of their own. Shaders are never given an FMA.
    left_out = (Op.CAST, Op.REINTERPRET, Op.SELECT, *[Op.FMA] * (kind == "opengl"))
    for op in (op for op in Op if op.info.meaning and op not in left_out):
        if result := dict(types_taken(op)).get(type):
            operands = [src[x, i]._node for i in range(op.info.type_rule.arity)]
            values[op] = pipe.Expr._of(op, result, *operands)
    output[x] = pipe.Tuple(list(values.values()))
    run = pipe.compile(output.glsl() if kind == "opengl" else output.gpu_single_thread(), target)
    actual, expected = run(OPERANDS[type]), pipe.compile(output, "reference")(OPERANDS[type])
    assert run.placement["output"] == kind
    for op, got, wanted in zip(values, actual, expected, strict=True):
        # This catches a missing or a wrong spelling. tests/tolerances.py has each function's accuracy.
        np.testing.assert_allclose(got, wanted, rtol=1e-3, err_msg=op)
