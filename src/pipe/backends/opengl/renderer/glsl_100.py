"""Writes code that `int_to_float` has rewritten as GLSL ES 1.00."""

from __future__ import annotations

from pipe.backends.opengl.renderer.integers import LARGEST_DIVIDEND, magnitude
from pipe.backends.opengl.renderer.writer import GlslWriter
from pipe.backends.rendering.expressions import Expression, call, infix, linear, literal
from pipe.ir.node import Node, const, is_const
from pipe.ir.ops import Op
from pipe.ir.types import F32
from pipe.lower.program import Buffer
from pipe.schedule.shaders import UnsupportedInShader

_INEXACT = 'GLSL 100 cannot do its integer arithmetic exactly (use glsl="300 es")'


class Writer100(GlslWriter):
    PIXEL = "vec2 pixel = floor(position);"
    # gl_FragCoord is only mediump in this dialect, so the vertex shader passes the position.
    interface = "varying vec2 position;"

    def sampler_type(self, buffer: Buffer) -> str:
        return "sampler2D"

    def _write_result(self) -> None:
        parts = (self._components.get(i, literal("255.0" if i == 3 else "0.0")) for i in range(4))
        self.code.statement("gl_FragColor = {} / 255.0;", call("vec4", *parts))

    def _type(self, value: Node | Buffer) -> str:
        type = value.type
        return "bool" if type.is_bool() else "float" if type.lanes == 1 else f"vec{type.lanes}"

    def _integer(self, value: Node) -> str:
        return f"{value.attr}.0"

    def _sample(self, buffer: Buffer, arguments: str) -> str:
        return f"floor(texture2D({arguments}) * 255.0 + 0.5)"

    def _quotient(self, value: Node, args: list[Expression]) -> Expression:
        a, b = value.args
        if is_const(b) and b.attr.bit_count() == 1:
            return call("floor", infix(args[0], "*", repr(1 / b.attr)))
        if max(magnitude(a), magnitude(b)) > LARGEST_DIVIDEND:
            raise UnsupportedInShader(_INEXACT)
        if is_const(b) and magnitude(a) <= LARGEST_DIVIDEND // 4:
            # The half keeps a rounded product on the right side of a whole number.
            reciprocal = self._constant(const(1 / b.attr, F32))
            return call("floor", infix(infix(args[0], "+", "0.5"), "*", reciprocal))
        return call("pipe_divide", *args)

    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        if value.op in (Op.SUM, Op.MUL) and magnitude(value) > 1 << 24:
            raise UnsupportedInShader(_INEXACT)
        match value.op:
            case Op.SHUFFLE:
                return self._component(value, args[0])
            case Op.SUM:
                return linear(args, value.attr[0], value.attr[1], suffix=".0")
            case Op.MUL:
                return infix(args[0], "*", args[1])
            case Op.DIV:
                return self._quotient(value, args)
            case Op.MOD:
                return infix(args[0], "-", infix(args[1], "*", self._quotient(value, args)))
        assert value.op == Op.CAST, value.op
        return args[0]  # Indices are floats already.
