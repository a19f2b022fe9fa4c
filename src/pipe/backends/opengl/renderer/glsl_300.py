"""Writes GLSL ES 3.00 and GLSL 3.30, whose integers have 32 bits and wrap."""

from __future__ import annotations

from collections.abc import Mapping

from pipe.backends.opengl.formats import TextureFormat
from pipe.backends.opengl.renderer.writer import GlslWriter, Uniform
from pipe.backends.rendering.expressions import Conversion, Expression, call, infix, literal, prefix, ternary
from pipe.backends.rendering.writer import binary
from pipe.ir.node import Node, Rewriter, const, node, var
from pipe.ir.ops import Op
from pipe.ir.ranges import fits, never_wraps
from pipe.ir.simplify import cast, make, remake
from pipe.ir.types import F16, I32, INDEX, U32, Type
from pipe.lower.program import Buffer
from pipe.lower.shaders.surfaces import Surface
from pipe.schedule.shaders import UnsupportedInShader

LARGEST_COORDINATE = 1 << 30
_SCALARS = {"bool": "bool", "float": "float", "uint": "uint", "int": "int", "index": "int"}
_PREFIXES = {"float": "", "uint": "u", "int": "i"}


def in_32_bits() -> Rewriter:
    """Narrows the 64-bit integers whose ranges allow it, and divides indices as Int(32)s."""

    def rule(old: Node, args: tuple[Node, ...]) -> Node:
        is_division = old.type is INDEX and old.op in (Op.DIV, Op.MOD)
        if is_division and not (args[1].op == Op.CONST and args[0].range[0] >= 0):
            return cast(INDEX, make(old.op, I32, *(cast(I32, arg) for arg in args)))
        if old.type is INDEX or old.type.width < 64:
            return remake(old, args)
        type = I32 if old.type.is_int() else U32
        if not fits(old.range, type) or old.op in (Op.CLZ, Op.POPCOUNT, Op.LOAD, Op.SHUFFLE):
            raise UnsupportedInShader(f"GLSL has no {old.type}, and the values may not fit in 32 bits")
        if not old.args:
            return const(old.attr, type) if old.op == Op.CONST else var(old.attr, type, old.range)
        if old.op in (Op.CAST, Op.CALL):
            return node(old.op, type, args, old.attr, old.ref, old.range)
        return make(old.op, type, *args)

    return Rewriter(rule)


def _wrapped(bits: Expression, type: Type) -> Expression:
    """Wraps a `uint` to an integer type, by masking or by extending the sign."""
    spare = max(32 - type.width, 0)
    if type.is_uint():
        return infix(bits, "&", f"{type.high}u") if spare else bits
    if spare:
        return infix(call("int", infix(bits, "<<", str(spare))), ">>", str(spare))
    return Conversion("int", bits, as_call=True, back="uint")


def _as_uint(value: Node, code: Expression) -> Expression:
    return code if value.type.kind == "uint" else Conversion("uint", code, as_call=True)


def _from_bits(type: Type, bits: Expression) -> Expression:
    return call("pipe_half_from_bits" if type is F16 else "uintBitsToFloat", bits)


def _to_bits(type: Type, number: Expression) -> Expression:
    return call("pipe_half_to_bits" if type is F16 else "floatBitsToUint", number)


class Writer300(GlslWriter):
    PIXEL = "ivec2 pixel = ivec2(gl_FragCoord.xy);"

    def __init__(
        self,
        hoisted: Mapping[Node, Uniform],
        textures: Mapping[Buffer, tuple[Surface, int]],
        formats: Mapping[Buffer, TextureFormat],
        target: Buffer,
    ) -> None:
        super().__init__(hoisted, textures)
        self._formats, self._target = formats, target
        self._texel_type = f"{_PREFIXES[formats[target].kind]}vec4"
        self.interface = f"out {self._texel_type} result;"

    def sampler_type(self, buffer: Buffer) -> str:
        return f"{_PREFIXES[self._formats[buffer].kind]}sampler2D"

    def _write_result(self) -> None:
        format, type = self._formats[self._target], self._target.type
        parts = [code for _, code in sorted(self._components.items())]
        if type.is_float() and format.kind != "float" and not format.is_wide:
            parts = [_to_bits(type, part) for part in parts]
        parts += map(literal, ["0", "0", "0", str(format.scale)][len(parts) :])
        scaled = f" / {format.scale}.0" if format.scale > 1 else ""
        self.code.statement(f"result = {{}}{scaled};", call(self._texel_type, *parts))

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

    def _sample(self, buffer: Buffer, arguments: str) -> str:
        texel, scale = f"textureLod({arguments}, 0.0)", self._formats[buffer].scale
        return f"uvec4(ivec4({texel} * {scale}.0 + 0.5))" if scale > 1 else texel

    def _cast(self, value: Node, arg: Expression) -> Expression:
        type, source = value.type, value.args[0].type
        if type is F16:
            return call("pipe_round_to_half", arg)
        if type.width < 32 and not source.is_float() and not never_wraps(value):
            return _wrapped(_as_uint(value.args[0], arg), type)
        return arg if _SCALARS[type.kind] == _SCALARS[source.kind] else call(_SCALARS[type.kind], arg)

    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        op, type, operand = value.op, value.type, value.args[0].type
        bits = _as_uint(value.args[0], args[0])
        match op:
            case Op.SHUFFLE:
                part, format = self._component(value, args[0]), self._formats[value.args[0].ref]
                return _from_bits(type, part) if type.is_float() and format.kind != "float" else part
            case Op.SUM:
                return self._sum(value, args, list(map(_low_bits, value.attr[0])), _low_bits(value.attr[1]))
            case Op.CAST:
                return self._cast(value, args[0])
            case Op.REINTERPRET if type.is_float():
                return _from_bits(type, infix(bits, "&", "65535u") if type is F16 else bits)
            case Op.REINTERPRET:
                return _wrapped(_to_bits(operand, args[0]), type)
            case Op.ABS:
                return ternary(infix(args[0], "<", "0"), infix(literal("0u"), "-", bits), bits)
            case Op.POPCOUNT | Op.CLZ:
                spare = 32 - operand.width if op == Op.CLZ else 0
                count = call(f"pipe_{op}", infix(bits, "&", f"{(1 << operand.width) - 1}u"))
                return call(_SCALARS[type.kind], infix(count, "-", f"{spare}u") if spare else count)
            case Op.NOT:
                return prefix("~", args[0]) if type.is_int() else _wrapped(prefix("~", args[0]), type)
            case Op.NEG:
                return _wrapped(infix(literal("0u"), "-", bits), type)
            case Op.ADD | Op.SUB | Op.MUL | Op.SHL if not never_wraps(value):
                return _wrapped(binary(value, [bits, _as_uint(value.args[1], args[1])]), type)
        return binary(value, args)


def _low_bits(number: int) -> int:
    """Wraps a factor or a constant of a sum to 32 bits, which changes no sum whose result fits."""
    return int(const(number, I32).attr)
