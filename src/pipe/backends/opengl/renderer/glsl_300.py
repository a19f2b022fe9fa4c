"""Writes GLSL ES 3.00 and GLSL 3.30, whose integers have 32 bits and wrap."""

from __future__ import annotations

from collections.abc import Mapping

from pipe.backends.opengl.formats import Format
from pipe.backends.opengl.renderer.writer import Writer
from pipe.ir.linear import split_constant
from pipe.ir.node import Node, Rewriter, const, node, var
from pipe.ir.ops import Op
from pipe.ir.printer import INFIX, linear_text
from pipe.ir.ranges import fits, never_wraps
from pipe.ir.simplify import cast, make, remake
from pipe.ir.types import F16, I32, INDEX, U32, Type
from pipe.lower.program import Buffer
from pipe.lower.shaders.surfaces import Surface
from pipe.schedule.shaders import Unsupported

LARGEST_COORDINATE = 1 << 30
_SCALARS = {"bool": "bool", "float": "float", "uint": "uint", "int": "int", "index": "int"}
_PREFIXES = {"float": "", "uint": "u", "int": "i"}


def in_32_bits() -> Rewriter:
    """Narrows the 64-bit integers whose ranges allow it, and divides indices as Int(32)s."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        if (
            old.type is INDEX
            and old.op in (Op.DIV, Op.MOD)
            and not (args[1].op == Op.CONST and args[0].range[0] >= 0)
        ):
            return cast(INDEX, make(old.op, I32, *(cast(I32, arg) for arg in args)))
        if old.type is INDEX or old.type.width < 64:
            return remake(old, args)
        type = I32 if old.type.is_int() else U32
        if not fits(old.range, type) or old.op in (Op.CLZ, Op.POPCOUNT, Op.LOAD, Op.SHUFFLE):
            raise Unsupported(f"GLSL has no {old.type}, and the values may not fit in 32 bits")
        if not old.args:
            return const(old.attr, type) if old.op == Op.CONST else var(old.attr, type, old.range)
        is_opaque = old.op in (Op.CAST, Op.CALL)
        return (
            node(old.op, type, args, old.attr, old.ref, old.range) if is_opaque else make(old.op, type, *args)
        )

    return Rewriter(rule)


def _wrapped(text: str, type: Type) -> str:
    """A `uint`'s low bits, as a value of a type."""
    spare = max(32 - type.width, 0)
    if type.is_uint():
        return f"({text}) & {type.high}u" if spare else text
    return f"int(({text}) << {spare}) >> {spare}" if spare else f"int({text})"


class Writer300(Writer):
    PIXEL = "ivec2 pixel = ivec2(gl_FragCoord.xy);"

    def __init__(
        self,
        uniforms: Mapping[Node, tuple[Node, int | None]],
        values: Mapping[Buffer, tuple[Surface, int]],
        formats: Mapping[Buffer, Format],
        target: Buffer,
    ) -> None:
        super().__init__(uniforms, values)
        self._formats, self._target = formats, target

    def sampler_type(self, buffer: Buffer) -> str:
        return f"{_PREFIXES[self._formats[buffer].kind]}sampler2D"

    def output(self) -> tuple[str, str]:
        """The declarations that the fragment's result needs, and the line that sets it."""
        format, type = self._formats[self._target], self._target.type
        encode = "{}"
        if type.is_float() and format.kind != "float" and not format.is_wide:
            encode = "pipe_half_to_bits({})" if type is F16 else "floatBitsToUint({})"
        parts = [encode.format(text) for _, text in sorted(self.components.items())]
        parts += ["0", "0", "0", str(format.scale)][len(parts) :]
        vector = f"{_PREFIXES[format.kind]}vec4"
        scaled = f" / {format.scale}.0" if format.scale > 1 else ""
        return f"out {vector} result;", f"result = {vector}({', '.join(parts)}){scaled};"

    def _type(self, value: Node | Buffer) -> str:
        if isinstance(value, Node) and value.type.lanes > 1:
            format = self._formats[value.ref]
            return f"{_PREFIXES['uint' if format.scale > 1 else format.kind]}vec4"
        return _SCALARS[value.type.kind]

    def _integer(self, value: Node) -> str:
        if value.type.is_uint():
            return f"{value.attr}u"
        # Only a comparison of indices can need more than 32 bits, and the nearest value decides it alike.
        return "int(0x80000000u)" if value.attr <= I32.low else str(min(value.attr, I32.high))

    def _fetch(self, buffer: Buffer, args: list[str]) -> str:
        text = f"textureLod({self._texel(buffer, args)}, 0.0)"
        scale = self._formats[buffer].scale
        return f"uvec4(ivec4({text} * {scale}.0 + 0.5))" if scale > 1 else text

    @staticmethod
    def _from_bits(type: Type, bits: str) -> str:
        return f"pipe_half_from_bits({bits})" if type is F16 else f"uintBitsToFloat({bits})"

    def _cast(self, value: Node, arg: str) -> str:
        type, source = value.type, value.args[0].type
        if type is F16:
            return f"pipe_round_to_half({arg})"
        if type.width < 32 and not source.is_float() and not never_wraps(value):
            return _wrapped(self._as_uint(value.args[0], arg), type)
        return arg if _SCALARS[type.kind] == _SCALARS[source.kind] else f"{_SCALARS[type.kind]}({arg})"

    @staticmethod
    def _as_uint(value: Node, text: str) -> str:
        return text if value.type.kind == "uint" else f"uint({text})"

    def _expression(self, value: Node, args: list[str]) -> str:
        if (text := self._common(value, args)) is not None:
            return text
        op, type, operand = value.op, value.type, value.args[0].type
        bits = [self._as_uint(*pair) for pair in zip(value.args, args)]
        match op:
            case Op.LOAD:
                return self._fetch(value.ref, args)
            case Op.SHUFFLE:
                text, format = f"{args[0]}.{'xyzw'[value.attr[0]]}", self._formats[value.args[0].ref]
                return self._from_bits(type, text) if type.is_float() and format.kind != "float" else text
            case Op.SUM:
                base, constant = split_constant(value)
                if constant and base.op == Op.SUM:
                    return linear_text([self._value(base)], [1], _low_bits(constant))
                return linear_text(args, list(map(_low_bits, value.attr[0])), _low_bits(constant))
            case Op.CAST:
                return self._cast(value, args[0])
            case Op.REINTERPRET if type.is_float():
                return self._from_bits(type, f"{bits[0]} & 65535u" if type is F16 else bits[0])
            case Op.REINTERPRET:
                return _wrapped(
                    f"{'pipe_half_to_bits' if operand is F16 else 'floatBitsToUint'}({args[0]})", type
                )
            case Op.ABS:
                return f"{args[0]} < 0 ? 0u - {bits[0]} : {bits[0]}"
            case Op.POPCOUNT | Op.CLZ:
                spare = 32 - operand.width if op == Op.CLZ else 0
                count = f"pipe_{op}({bits[0]} & {(1 << operand.width) - 1}u)" + f" - {spare}u" * bool(spare)
                return f"{_SCALARS[type.kind]}({count})"
            case Op.NOT:
                return f"~{args[0]}" if type.is_int() else _wrapped(f"~{args[0]}", type)
            case Op.NEG:
                return _wrapped(f"0u - {bits[0]}", type)
            case Op.ADD | Op.SUB | Op.MUL | Op.SHL if not never_wraps(value):
                return _wrapped(f" {INFIX[op]} ".join(bits), type)
        return f" {INFIX[op]} ".join(args)


def _low_bits(number: int) -> int:
    """Sums wrap, so this changes none that fits."""
    return int(const(number, I32).attr)
