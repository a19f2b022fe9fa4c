"""Writes code that `floats_only` has rewritten as GLSL ES 1.00."""

from __future__ import annotations

from pipe.backends.opengl.renderer.whole_numbers import LARGEST_DIVIDEND, magnitude
from pipe.backends.opengl.renderer.writer import Writer
from pipe.ir.node import Node, const, is_const
from pipe.ir.ops import Op
from pipe.ir.types import F32
from pipe.lower.program import Buffer
from pipe.schedule.shaders import Unsupported

_INEXACT = 'GLSL 100 cannot do its integer arithmetic exactly (use glsl="300 es")'


class Writer100(Writer):
    # gl_FragCoord is only mediump in this dialect, so the vertex shader passes the position.
    HEADER = "varying vec2 position;"
    PIXEL = "vec2 pixel = floor(position);"

    def sampler_type(self, buffer: Buffer) -> str:
        return "sampler2D"

    def output(self) -> tuple[str, str]:
        """The declarations that the fragment's result needs, and the line that sets it."""
        parts = (self.components.get(i, "255.0" if i == 3 else "0.0") for i in range(4))
        return self.HEADER, f"gl_FragColor = vec4({', '.join(parts)}) / 255.0;"

    def _type(self, value: Node | Buffer) -> str:
        type = value.type
        return "bool" if type.is_bool() else "float" if type.lanes == 1 else f"vec{type.lanes}"

    def _integer(self, value: Node) -> str:
        return f"{value.attr}.0"

    def _quotient(self, value: Node, args: list[str]) -> str:
        a, b = value.args
        if is_const(b) and b.attr.bit_count() == 1:
            return f"floor({args[0]} * {1 / b.attr!r})"
        if max(magnitude(a), magnitude(b)) > LARGEST_DIVIDEND:
            raise Unsupported(_INEXACT)
        if is_const(b) and magnitude(a) <= LARGEST_DIVIDEND // 4:
            # The half keeps a rounded product on the right side of a whole number.
            return f"floor(({args[0]} + 0.5) * {self._constant(const(1 / b.attr, F32))})"
        return f"pipe_divide({args[0]}, {args[1]})"

    def _expression(self, value: Node, args: list[str]) -> str:
        if (text := self._common(value, args)) is not None:
            return text
        if value.op in (Op.SUM, Op.MUL) and magnitude(value) > 1 << 24:
            raise Unsupported(_INEXACT)
        match value.op:
            case Op.LOAD:
                return f"floor(texture2D({self._texel(value.ref, args)}) * 255.0 + 0.5)"
            case Op.SHUFFLE:
                return f"{args[0]}.{'xyzw'[value.attr[0]]}"
            case Op.SUM:
                factors, constant = value.attr
                terms = [(f, arg if abs(f) == 1 else f"{abs(f)}.0 * {arg}") for arg, f in zip(args, factors)]
                terms = sorted(terms, key=lambda term: term[0] < 0) + [
                    (constant, f"{abs(constant)}.0")
                ] * bool(constant)
                return (
                    "".join(f" {'-' if f < 0 else '+'} {text}" for f, text in terms)
                    .removeprefix(" + ")
                    .strip()
                )
            case Op.MUL:
                return f"{args[0]} * {args[1]}"
            case Op.DIV:
                return self._quotient(value, args)
            case Op.MOD:
                return f"{args[0]} - {args[1]} * {self._quotient(value, args)}"
        return args[0]  # A cast: indices are floats already.
