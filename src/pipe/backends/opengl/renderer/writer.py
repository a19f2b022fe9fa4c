"""What the dialects of GLSL write alike: uniforms, texture reads, statements and float arithmetic."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

from pipe.backends.rendering.expressions import (
    Expression,
    call,
    infix,
    literal,
    member,
    pinned,
    prefix,
    ternary,
)
from pipe.backends.rendering.names import Namer
from pipe.backends.rendering.writer import Writer, binary
from pipe.ir.node import Node, const
from pipe.ir.ops import COMPARISONS, Op
from pipe.ir.printer import number_text
from pipe.ir.simplify import cast
from pipe.ir.types import F32
from pipe.lower.program import Block, Buffer, For, Store, allocated
from pipe.lower.shaders.fragments import FRAGMENT
from pipe.lower.shaders.surfaces import Surface, texture_number

_LOGIC = {Op.AND: "&&", Op.OR: "||", Op.XOR: "^^"}
_BUILT_IN = {Op.ABS: "abs", Op.FLOOR: "floor", Op.CEIL: "ceil", Op.SQRT: "sqrt"}
"""The ops on floats whose built-in function is good enough. Any other is `pipe_OP`, which is in glsl/."""


class Uniform(NamedTuple):
    """A number that the host computes for each draw. Its name and type are settled when a shader uses it."""

    name: str
    value: Node
    """Its formula, in terms of the call's arguments and the draw's."""
    limit: int | None = None
    """The shader is right only if the value's magnitude is at most this."""
    type: str = "float"
    """`float`, `int` or `uint`."""


class GlslWriter(Writer):
    """Writes the body of a fragment shader's `main`, and collects the samplers and uniforms that it uses."""

    def __init__(
        self, hoisted: Mapping[Node, Uniform], textures: Mapping[Buffer, tuple[Surface, int]]
    ) -> None:
        """`hoisted` is keyed by the body's vars. `textures` says which value of which surface a buffer is."""
        super().__init__(Namer("glsl"))
        self.uniforms: list[Uniform] = []
        self.samplers: dict[Buffer, str] = {}
        self.readers: list[str] = []
        """The source of a function for each sampler, which reads one texel."""
        self._hoisted, self._textures = hoisted, textures
        self._components: dict[int, Expression] = {}
        """What the fragment writes to each component of its texel."""
        for coordinate, axis in zip(FRAGMENT, "xy"):
            self._names[coordinate.attr], self._axes[coordinate.attr] = literal(f"pixel.{axis}"), axis

    @abstractmethod
    def _type(self, value: Node | Buffer) -> str: ...

    @abstractmethod
    def _integer(self, value: Node) -> str:
        """Spells an integer constant."""

    @abstractmethod
    def _expression(self, value: Node, args: list[Expression]) -> Expression:
        """Spells an op that differs between the dialects."""

    @abstractmethod
    def _sample(self, buffer: Buffer, arguments: str) -> str:
        """Spells the read of a texel, given the sampler and the position."""

    @abstractmethod
    def _write_result(self) -> None:
        """Writes the statement that sets the fragment's texel."""

    def _uniform(self, hoisted: Uniform, type: str) -> Expression:
        self.uniforms.append(hoisted._replace(name=self._namer(hoisted.name), type=type))
        return literal(self.uniforms[-1].name)

    def _define_reader(self, load: Node) -> None:
        """Declares a buffer's sampler, and a function that reads a texel of it."""
        buffer, (surface, value), sizes = load.ref, self._textures[load.ref], []
        sampler = self.samplers[buffer] = self._namer(buffer.name)
        for way in ("width", "height"):
            size = const(1, F32) / cast(F32, texture_number(way, surface.name, value))
            sizes.append(self._uniform(Uniform(f"{buffer.name} texel {way}", size), "float"))
        # In software, sampling the middle of a texel is faster than `texelFetch`.
        self.readers.append(
            f"{self._type(load)} {self._declare(buffer, f'read {buffer.name}')}(vec2 texel) {{\n"
            f"    vec2 middle = (texel + 0.5) * {call('vec2', *sizes)};\n"
            f"    return {self._sample(buffer, f'{sampler}, middle')};\n}}\n"
        )

    def _read(self, load: Node, address: list[Expression]) -> Expression:
        if load.ref not in self.samplers:
            self._define_reader(load)
        place = call("vec2", *address[:2])
        for i in range(2, len(address), 3):  # A slice of an atlas, and the steps across and down to the next.
            offset = infix(call("float", address[i]), "*", call("vec2", *address[i + 1 : i + 3]))
            place = infix(place, "+", offset)
        return call(str(self._names[load.ref]), place)

    def _constant(self, value: Node) -> Expression:
        number = value.attr
        if value.type.is_bool():
            return literal("true" if number else "false")
        if not value.type.is_float():
            return literal(self._integer(value))
        if math.isfinite(number):
            # Browsers take the usual spelling of the largest float for infinity.
            return literal(number_text(number, F32).replace("3.4028235e+38", "3.4028234e+38"))
        return literal("pipe_nan()" if math.isnan(number) else "-" * (number < 0) + "pipe_infinity()")

    def _write(self, value: Node, args: list[Expression]) -> Expression:
        if value.op == Op.CONST:
            return self._constant(value)
        if value.op == Op.VAR:
            return self._variable(value)
        result = self._common(value, args) or self._expression(value, args)
        if result in args or (value.op == Op.SHUFFLE and result.operands[0] is args[0]):
            return result  # It takes no computing, so it needs no variable.
        temporary = self._temporary(self._type(value), value, result)
        return pinned(temporary) if value.type.lanes > 1 and value.op == Op.LOAD else temporary

    def _variable(self, value: Node) -> Expression:
        if value.attr not in self._names:
            type = self._type(value)
            uniform = self._uniform(self._hoisted[value], "float" if type == "bool" else type)
            self._names[value.attr] = infix(uniform, "!=", "0.0") if type == "bool" else uniform
        return self._names[value.attr]

    @staticmethod
    def _component(value: Node, vector: Expression) -> Expression:
        """Spells the component of a vector that a shuffle picks."""
        return member(vector, "rgba"[value.attr[0]])

    def _common(self, value: Node, args: list[Expression]) -> Expression | None:
        """Spells an op, if it is written alike in every dialect."""
        op, operand = value.op, value.args[-1].type if value.args else value.type
        if op == Op.LOAD:
            return self._names[value.ref] if value.ref.memory == "private" else self._read(value, args)
        if op == Op.GLSL:
            return call(value.attr, *args)
        if op == Op.SELECT:
            return ternary(*args)
        if op in (Op.EQ, Op.NE) and operand.is_float() and value.args[0] is value.args[1]:
            # Compilers take it that a float equals itself.
            is_nan = call("pipe_is_nan", args[0])
            return prefix("!", is_nan) if op == Op.EQ else is_nan
        if op in COMPARISONS:
            return binary(value, args)
        if operand.is_bool() and op in (*_LOGIC, Op.NOT):
            return prefix("!", args[0]) if op == Op.NOT else infix(args[0], _LOGIC[op], args[1])
        if op in (Op.MIN, Op.MAX):
            # Given a NaN, GLSL's yields its first operand, where ours must yield the second.
            return call(op, args[1], args[0])
        if not operand.is_float() or op in (Op.CAST, Op.REINTERPRET, Op.SHUFFLE):
            return None
        if op.info.infix:
            return binary(value, args)
        return prefix("-", args[0]) if op == Op.NEG else call(_BUILT_IN.get(op, f"pipe_{op}"), *args)

    def _store(self, store: Store) -> None:
        if store.coords:
            component = store.coords[0].attr
            value = self._value_as(store.value, f"{store.buffer.name} {'rgba'[component]}")
            self._components[component] = pinned(value)
        else:
            value = self._value_as(store.value, f"{store.buffer.name} value")
            self.code.statement("{} = {};", self._names[store.buffer], value)
            self._value.forget({store.buffer})

    def _loop(self, loop: For) -> None:
        """OpenGL ES 2.0 takes only a constant bound, so a loop runs to the largest, and may break early."""
        extent, name = self._extent(loop), self._counter(loop)
        most = min(loop.extent.range[1], loop.var.range[1] + 1)
        start, end = (self._constant(const(number)) for number in (0, most))
        with self._braces(f"for ({self._type(loop.var)} {name} = {start}; {name} < {end}; {name}++)"):
            if loop.extent.range[0] < most:
                self.code.statement("if ({}) break;", infix(literal(name), ">=", extent))
            self._block(loop.body)

    def write(self, body: Block) -> list[str]:
        """Returns the lines of `main` that compute a fragment and write its texel."""
        for buffer in allocated(body):
            self.code.statement(f"{self._type(buffer)} {self._declare(buffer, buffer.name)};")
        self._block(body)
        self._write_result()
        return self.code.lines()
