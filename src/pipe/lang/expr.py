"""Expressions, and the rules that give mixed operands one type."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from pipe.errors import DefinitionError
from pipe.graph.stage import Stage, coordinate
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import Node, const, node, replaced, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, F32, I32, I64, U64, Type, TypeLimit, short_name, signed

Value: TypeAlias = "Expr | float | np.generic"
"""An Expr, or a number that takes its type from its place."""
Values: TypeAlias = "Value | Tuple | Sequence[Value]"
"""One value, or the several of a Tuple."""


def number(value: Any) -> bool | int | float | None:
    """Gives `value` as a Python number, or None if it is not a number."""
    if getattr(type(value), "item", None) and getattr(value, "ndim", None) == 0:  # A 0-d array or tensor.
        value = value.item()
    return value if isinstance(value, bool | int | float) else None


def is_absent(value: Any) -> bool:
    """Whether this is None or an empty `Expr()`."""
    return value is None or (value.__class__ is Expr and "_node" not in value.__dict__)


def literal(value: bool | int | float, type: Type) -> Node:
    if not type.is_float() and not type.low <= value <= type.high:
        raise DefinitionError(
            f"{value} does not fit in {type}, the type beside it; "
            f"widen that side with a cast such as pipe.{short_name(_own_type(value))}(...)"
        )
    return const(value, type)


def _own_type(value: bool | int | float) -> Type:
    if isinstance(value, bool | float):
        return BOOL if isinstance(value, bool) else F32
    for type in (I32, I64, U64):
        if type.low <= value <= type.high:
            return type
    raise DefinitionError(f"{value} does not fit in any integer type; write it as a float")


def to_node(value: Any) -> Node:
    """The node of an Expr, or of a number that stands alone."""
    if isinstance(value, Expr):
        return value._node
    if isinstance(value, TypeLimit):
        return const(value, value.type)
    plain = number(value)
    if plain is not None:
        return const(plain, _own_type(plain))
    if isinstance(value, Tuple | tuple | list):
        raise DefinitionError(
            f"a Tuple of {len(value)} values is used as one Expr; pick an element, as in f[x, y][0]"
        )
    hint = (
        "wrap it in pipe.Buffer(...) and index that"
        if isinstance(value, np.ndarray)
        else "use an Expr or a number"
    )
    if hasattr(value, "_source"):
        hint = f"index it, as in {value.name()}[x, y]"
    raise DefinitionError(f"a {type(value).__name__} is not an Expr; {hint}")


def converted(value: Node, type: Type) -> Node:
    return value if value.type is type else node(Op.CAST, type, [value])


def common_type(a: Type, b: Type) -> Type:
    if a.is_float() != b.is_float():
        return a if a.is_float() else b
    wider = a if a.width >= b.width else b
    return wider if a.is_int() == b.is_int() else signed(wider)


def unify(values: Sequence[Any]) -> list[Node]:
    """Converts values to one type. Numbers take the type of the Exprs beside them."""
    numbers = [None if isinstance(value, TypeLimit) else number(value) for value in values]
    types = [to_node(value).type for value, plain in zip(values, numbers) if plain is None]
    if not types:
        types = [_own_type(plain) for plain in numbers if plain is not None]
    elif not any(type.is_float() for type in types) and any(isinstance(plain, float) for plain in numbers):
        types = [F32]
    type = reduce(common_type, types)
    return [
        converted(to_node(v), type) if plain is None else literal(plain, type)
        for v, plain in zip(values, numbers)
    ]


def arithmetic(op: Op, a: Any, b: Any) -> Expr:
    x, y = unify([a, b])
    if x.type is BOOL:
        raise DefinitionError("Bools have no arithmetic; cast first, as in pipe.i32(condition), or use & | ^")
    return Expr._of(op, x.type, x, y)


def _floor_divide(a: Any, b: Any) -> Expr:
    quotient = arithmetic(Op.DIV, a, b)
    return Expr._of(Op.FLOOR, quotient.type(), quotient._node) if quotient.type().is_float() else quotient


def _integers(what: str, *operands: Node) -> None:
    if any(operand.type.is_float() for operand in operands):
        raise DefinitionError(
            f"{what} takes integers, not floats; cast first, or use pipe.reinterpret for the bits"
        )


def _bitwise(op: Op, a: Any, b: Any) -> Expr:
    x, y = unify([a, b])
    _integers("each of & | ^", x)
    return Expr._of(op, x.type, x, y)


def _shift(op: Op, a: Any, b: Any) -> Expr:
    steps = number(b)
    if isinstance(steps, int):
        value = to_node(a)
        op = op if steps >= 0 else {Op.SHL: Op.SHR, Op.SHR: Op.SHL}[op]
        amount = const(min(abs(steps), value.type.width), value.type)
    else:
        value, amount = (to_node(a), to_node(b)) if number(a) is None else unify([a, b])
    _integers("a shift", value, amount)
    if BOOL in (value.type, amount.type):
        raise DefinitionError("a shift takes integers, not Bools; cast first, as in pipe.u8(condition)")
    width = max(value.type.width, amount.type.width)
    value, amount = (converted(operand, operand.type.with_bits(width)) for operand in (value, amount))
    return Expr._of(op, value.type, value, amount)


def power(base: Any, exponent: Any) -> Expr:
    """Raises to a power.

    A whole exponent multiplies in the base's own type, as in Halide; any other uses floats.
    """
    whole = number(exponent)
    if not isinstance(whole, int):
        operands = as_floats([base, exponent])
        return Expr._of(Op.POW, operands[0].type, *operands)
    factor = Expr(base)
    result = one = Expr._wrap(const(1, factor.type()))
    for bit in bin(abs(whole))[2:]:
        result = result if result is one else result * result
        if bit == "1":
            result = factor if result is one else result * factor
    return result if whole >= 0 else one / result


def as_floats(values: Sequence[Any]) -> list[Node]:
    """Converts values to one float type: Float(32), unless one of them is another float."""
    return unify([*values, 0.0])[:-1]


def _compare(op: Op, a: Any, b: Any) -> Expr:
    return Expr._of(op, BOOL, *unify([a, b]))


def _operator(build: Callable[..., Expr], *op: Op, swapped: bool = False) -> Callable[[Any, Any], Expr]:
    if swapped:
        return lambda self, other: build(*op, other, self)
    # A whole image answers with its own operator.
    return lambda self, other: (
        NotImplemented if hasattr(other, "_is_whole_image") else build(*op, self, other)
    )


def from_buffer_sizes(value: Node) -> Any:
    """Computes a value that depends on the sizes of Buffers and on nothing else. Any other gives None."""
    leaves = [part for part in walk([value]) if not part.op.info.meaning and part.op != Op.CONST]
    sizes = {}
    for leaf in leaves:
        is_known = leaf.op == Op.SIZE and getattr(leaf.ref, "data", None) is not None
        if not is_known or leaf.attr[1] in leaf.ref.bounds:
            return None
        sizes[leaf] = const(leaf.ref.measure(*leaf.attr), I32)
    return Evaluator({})(replaced(value, sizes)) if sizes else None


class Expr:
    """A value that depends on coordinates, Params and pixels. Operators build larger ones."""

    __array_ufunc__ = None

    def __init__(self, value: Value | None = None) -> None:
        """`Expr()` is Halide's way to say "none" for an edge, a stride or the end of a range."""
        if value is not None:
            self._node = to_node(value)

    @cached_property
    def _node(self) -> Node:
        raise DefinitionError("an empty Expr has no value; use an Expr or a number")

    @staticmethod
    def _wrap(value: Node) -> Expr:
        expr = Expr.__new__(Expr)
        expr._node = value
        return expr

    @staticmethod
    def _of(op: Op, type: Type, *args: Node) -> Expr:
        return Expr._wrap(node(op, type, args))

    def type(self) -> Type:
        return self._node.type

    __add__, __radd__ = _operator(arithmetic, Op.ADD), _operator(arithmetic, Op.ADD, swapped=True)
    __sub__, __rsub__ = _operator(arithmetic, Op.SUB), _operator(arithmetic, Op.SUB, swapped=True)
    __mul__, __rmul__ = _operator(arithmetic, Op.MUL), _operator(arithmetic, Op.MUL, swapped=True)
    __truediv__, __rtruediv__ = _operator(arithmetic, Op.DIV), _operator(arithmetic, Op.DIV, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, swapped=True)
    __mod__, __rmod__ = _operator(arithmetic, Op.MOD), _operator(arithmetic, Op.MOD, swapped=True)
    __pow__, __rpow__ = _operator(power), _operator(power, swapped=True)
    __and__, __rand__ = _operator(_bitwise, Op.AND), _operator(_bitwise, Op.AND, swapped=True)
    __or__, __ror__ = _operator(_bitwise, Op.OR), _operator(_bitwise, Op.OR, swapped=True)
    __xor__, __rxor__ = _operator(_bitwise, Op.XOR), _operator(_bitwise, Op.XOR, swapped=True)
    __lshift__, __rlshift__ = _operator(_shift, Op.SHL), _operator(_shift, Op.SHL, swapped=True)
    __rshift__, __rrshift__ = _operator(_shift, Op.SHR), _operator(_shift, Op.SHR, swapped=True)
    __lt__, __gt__ = _operator(_compare, Op.LT), _operator(_compare, Op.LT, swapped=True)
    __le__, __ge__ = _operator(_compare, Op.LE), _operator(_compare, Op.LE, swapped=True)
    __eq__ = _operator(_compare, Op.EQ)  # type: ignore[assignment]
    __ne__ = _operator(_compare, Op.NE)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return Expr._of(Op.NEG, self.type(), self._node) if self.type().is_float() else 0 - self

    def __pos__(self) -> Expr:
        return self

    def __invert__(self) -> Expr:
        _integers("~", self._node)
        return Expr._of(Op.NOT, self.type(), self._node)

    def __abs__(self) -> Expr:
        type = self.type()
        return (
            self
            if type.is_uint()
            else Expr._of(Op.ABS, Type("uint", type.width) if type.is_int() else type, self._node)
        )

    def __bool__(self) -> bool:
        if (known := from_buffer_sizes(self._node)) is not None:
            return bool(known)
        raise DefinitionError(
            "an Expr has no truth value while the pipeline is being defined: use pipe.select(condition, a, "
            "b) for `if`, & | ~ for `and`, `or` and `not`, (a < x) & (x < b) for a chain, and pipe.min and "
            "pipe.max"
        )

    def __float__(self) -> NoReturn:
        raise DefinitionError(
            "an Expr is not a Python number; use pipe's functions on it, such as pipe.sqrt or pipe.f32"
        )

    def __index__(self) -> int:
        if isinstance(known := from_buffer_sizes(self._node), int):
            return known
        raise DefinitionError(
            "an Expr is not a Python int: loop with an RDom in place of range(), and look up in a "
            "pipe.Buffer or with pipe.mux in place of a list or an array"
        )

    def defined(self) -> bool:
        """False only for the empty `Expr()`."""
        return not is_absent(self)

    def logical_not(self) -> Expr:
        """`~` of a Bool."""
        if not self.type().is_bool():
            raise DefinitionError(f"logical_not takes a Bool, not {self.type()}; compare it, as in v == 0")
        return ~self

    def __repr__(self) -> str:
        return "Expr()" if is_absent(self) else repr(self._node)

    if TYPE_CHECKING:
        # A read or a `select` is declared as an Expr, but is a Tuple if its Func or its values are.
        def __getitem__(self, index: int) -> Expr: ...
        def __iter__(self) -> Iterator[Expr]: ...


_unnamed = itertools.count()
"""The counter for unnamed Vars. Nothing else uses it, so their names do not depend on what was cached."""


class Var(Expr):
    """A coordinate of a Func. Vars of one name are one Var."""

    def __init__(self, name: str | None = None) -> None:
        self._name = f"v{next(_unnamed)}" if name is None else check_name(name)
        self._node = coordinate(self._name)

    def name(self) -> str:
        return self._name

    def same_as(self, other: Var) -> bool:
        return self._name == other._name

    @staticmethod
    def implicit(index: int) -> Var:
        """One of the Vars that `pipe._` stands for."""
        return Var(f"_{index}")


class Tuple:
    """Several Exprs computed together: the value of a Func with several outputs."""

    def __init__(self, *values: Any) -> None:
        if len(values) == 1 and isinstance(values[0], Tuple | tuple | list):
            values = tuple(values[0])
        if not values:
            raise DefinitionError("a Tuple needs at least one value")
        self._values = tuple(Expr._wrap(to_node(value)) for value in values)

    def size(self) -> int:
        return len(self._values)

    def types(self) -> list[Type]:
        return [value.type() for value in self._values]

    def _elementwise(self, op: Op, other: Any) -> Tuple:
        if not isinstance(other, Tuple | tuple | list) or len(other) != len(self):
            raise DefinitionError(f"a Tuple of {len(self)} values combines only with another of {len(self)}")
        return Tuple([arithmetic(op, a, b) for a, b in zip(self, other)])

    def __add__(self, other: Any) -> Tuple:
        return self._elementwise(Op.ADD, other)

    def __sub__(self, other: Any) -> Tuple:
        return self._elementwise(Op.SUB, other)

    def __mul__(self, other: Any) -> Tuple:
        return self._elementwise(Op.MUL, other)

    def __truediv__(self, other: Any) -> Tuple:
        return self._elementwise(Op.DIV, other)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Expr]:
        return iter(self._values)

    def __getitem__(self, index: int) -> Expr:
        if not isinstance(index, int | np.integer) or not -len(self) <= index < len(self):
            raise DefinitionError(
                f"a Tuple of {len(self)} values has no element {index!r}; use 0 to {len(self) - 1}"
            )
        return self._values[index]

    def __setitem__(self, index: int, value: Any) -> NoReturn:
        raise DefinitionError("a Tuple's values are assigned together, as in f[x] = (f[x][0] + 1, f[x][1])")

    def __repr__(self) -> str:
        return f"Tuple({', '.join(map(repr, self._values))})"


def check_name(name: Any) -> str:
    if not isinstance(name, str):
        raise DefinitionError(f"a name must be a string, not {name!r}")
    return name


def made_up_coordinate(name: str, beside: Sequence[Node]) -> Node:
    """Makes a Var with a name like this one that cannot clash with the user's."""
    while coordinate(name) in beside:
        name += "'"
    return coordinate(name)


def split_names(names: str) -> list[str]:
    return check_name(names).replace(",", " ").split()


def vars(names: str) -> Any:
    """Vars from names separated by spaces or commas: `x, y = pipe.vars("x y")`. One name gives one Var."""
    made = tuple(map(Var, split_names(names)))
    return made[0] if len(made) == 1 else made


def to_coordinate(value: Any, what: str = "an index") -> Node:
    """Converts an integer Expr or number to the Int(32) node of a coordinate."""
    if isinstance(value, slice) or value is Ellipsis:
        raise DefinitionError(f"{what} cannot be a slice; write one Var or Expr for each dimension")
    plain = number(value)
    index = literal(plain, I32) if isinstance(plain, int) else to_node(value)
    if index.type.is_float():
        raise DefinitionError(
            f"{what} must be an integer, not {index.type}; convert it, as in pipe.i32(pipe.floor(v))"
        )
    return converted(index, I32)


def to_condition(value: Any, function: str) -> Node:
    test = to_node(value)
    if test.type is not BOOL:
        raise DefinitionError(f"{function} takes a Bool, not {test.type}; compare it, as in v != 0")
    return test


def check_known_before_a_call(value: Node, what: str) -> Node:
    """Checks that a value depends only on Params and sizes."""
    ops = {found.op for found in walk([value])}
    if value.free or ops & {Op.RVAR, Op.RANDOM}:
        raise DefinitionError(
            f"{what} may use numbers, Params and image sizes, but no Var and no pixel: {value!r}"
        )
    if ops & {Op.PROBE, Op.UNDEF}:
        raise DefinitionError(f"{what} cannot use print, require or undef; put that in the value of a Func")
    return value


def uses_an_output_size(*roots: Node) -> bool:
    return any(found.op == Op.SIZE and isinstance(found.ref, Stage) for found in walk(roots))


def refuse_output_sizes(roots: Sequence[Node], what: str) -> None:
    """A large call is cut into tiles, so a result must not depend on how much of it is asked for at once."""
    if uses_an_output_size(*roots):
        raise DefinitionError(
            f"{what} uses the size of an output_buffer(), which only specialize may test; use an input's "
            "size or a Param, or first give the output a bound"
        )


def to_size(value: Any, what: str) -> Node:
    """Converts an integer to a node, and checks that it depends only on Params and image sizes."""
    size = check_known_before_a_call(to_coordinate(value, what), what)
    refuse_output_sizes([size], what)
    return size
