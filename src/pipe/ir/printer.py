"""Nodes as text for people: reprs, error messages and loop nests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pipe.ir.node import Node, is_const, walk
from pipe.ir.ops import Op
from pipe.ir.types import Type, short_name

INFIX = {op: op.info.infix for op in Op if op.info.infix}
_PREFIX = {Op.NEG: "-", Op.NOT: "~"}
_RANKS = ("< <= > >= == !=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_BINDING = {symbol: rank for rank, symbols in enumerate(_RANKS) for symbol in symbols.split()}
_UNARY, _ATOM = len(_RANKS), len(_RANKS) + 1
_LONGEST, _LONGEST_SHARED, _LONGEST_UNNAMED = 600, 24, 80


def linear_text(atoms: Sequence[str], factors: Sequence[int], constant: int) -> str:
    """Prints a linear form such as `a - 2 * b + 1`, with the positive terms first."""
    terms = [(f, atom if abs(f) == 1 else f"{abs(f)} * {atom}") for atom, f in zip(atoms, factors)]
    terms.sort(key=lambda term: term[0] < 0)
    if constant:
        terms.append((constant, str(abs(constant))))
    text = " ".join(f"{'-' if factor < 0 else '+'} {term}" for factor, term in terms)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def number_text(value: float, type: Type) -> str:
    """The shortest text that reads back as this value of a type, whatever NumPy's print options are."""
    if not type.is_float():
        return str(bool(value) if type.is_bool() else int(value))
    with np.errstate(all="ignore"):
        number = type.dtype.type(value)
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        return np.format_float_positional(number, trim="0")
    return np.format_float_scientific(number, trim="-")


class _Text(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _infix(symbol: str, left: _Text, right: _Text) -> _Text:
    binding = _BINDING[symbol]
    if binding >= _BINDING["+"]:
        return _Text(f"{left.within(binding)} {symbol} {right.within(binding + 1)}", binding)
    # Few know by heart how the bitwise operators rank, and comparisons must not chain.
    least = _BINDING["+"] if binding == _BINDING["<"] else _BINDING["*"]
    chains = left.binding == binding and symbol in "&|^"
    return _Text(f"{left.text if chains else left.within(least)} {symbol} {right.within(least)}", binding)


def _operator(node: Node, left: _Text, right: _Text) -> _Text:
    (a, b), symbol = node.args, INFIX[node.op]
    if symbol in "+-" and not node.type.is_float():
        if right.text == "0":
            return left
        if left.text == "0":
            return right if symbol == "+" else _Text("-" + right.within(_ATOM), _UNARY)
        if is_const(b) and node.type.low < b.attr < 0:
            symbol, right = "+-"[symbol == "+"], _Text(str(-b.attr))
    if symbol in ("<", "<=") and is_const(a):
        return _infix(symbol.replace("<", ">"), right, left)
    return _infix("//" if symbol == "/" and node.type.kind in ("int", "uint") else symbol, left, right)


def _size(image: Any, part: str, dimension: int) -> str:
    is_output = hasattr(image, "definitions")
    array = image.name + ".output_buffer()" * is_output
    if part == "min" and dimension not in image.bounds and not is_output:
        return "0"
    if part == "extent" and dimension < 3:
        return f"{array}.{('width', 'height', 'channels')[dimension]}()"
    return f"{array}.dim({dimension}).{part}()"


def _text(node: Node, texts: Mapping[Node, _Text]) -> _Text:
    args = [texts[arg] for arg in node.args]
    listed = ", ".join(arg.text for arg in args)
    match node.op:
        case Op.CONST:
            text = number_text(node.attr, node.type)
            return _Text(text, _UNARY if text[0] == "-" else _ATOM)
        case Op.VAR:
            return _Text(str(node.attr))
        case Op.ARG:
            return _Text(".".join(map(str, node.attr)))
        case Op.PARAM:
            return _Text(node.ref.name)
        case Op.RVAR:
            return _Text(node.ref.variables[node.attr].name)
        case Op.SIZE:
            return _Text(_size(node.ref, *node.attr))
        case Op.CALL | Op.LOAD:
            is_part = node.attr or (node.op == Op.CALL and len(node.ref.types) > 1)
            return _Text(f"{node.ref.name}[{listed or '()'}]" + (f"[{node.attr}]" if is_part else ""))
        case Op.PROBE:
            return args[0]
        case Op.UNDEF | Op.INITIAL:
            return _Text(f"undef({node.type})")
        case Op.SUM:
            return _Text(linear_text([arg.within(_UNARY) for arg in args], *node.attr), _BINDING["+"])
        case Op.CAST if node.type.kind == "index":
            return args[0]
        case Op.CAST if node.type.kind != "bool":
            return _Text(f"{short_name(node.type)}({listed})")
        case Op.CAST | Op.REINTERPRET:
            return _Text(f"{node.op}({node.type}, {listed})")
        case Op.MAX if node.args[0].op == Op.MIN and node.type.kind != "index":
            value, high = (texts[arg].text for arg in node.args[0].args)
            return _Text(f"clamp({value}, {args[1].text}, {high})")
        case Op.SELECT if node.args[2].op == Op.SELECT and args[2].text.startswith("select("):
            return _Text(f"select({args[0].text}, {args[1].text}, {args[2].text.removeprefix('select(')}")
        case Op.SHUFFLE | Op.LANE:
            return _Text(f"{node.op}({listed}, {node.attr})")
        case op if op in INFIX:
            return _operator(node, *args)
        case op if op in _PREFIX:
            return _Text(_PREFIX[op] + args[0].within(_ATOM), _UNARY)
    return _Text(f"{node.op}({listed})")


def show(root: Node) -> str:
    """Prints a node as one expression. Shared operands are repeated, so long parts are cut short."""
    texts: dict[Node, _Text] = {}
    for node in walk([root]):
        text, binding = _text(node, texts)
        if len(text) > _LONGEST:
            text = f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 4 :]}"
        texts[node] = _Text(text, binding)
    return texts[root].text


class NodePrinter:
    """Prints many expressions in full. Shared or long parts are named %1, %2... and defined once."""

    def __init__(self, roots: Iterable[Node]) -> None:
        """`roots` are all of the expressions that will be printed."""
        self._uses = Counter(roots)
        self._uses.update(arg for node in walk(self._uses) for arg in node.args)
        self._texts: dict[Node, _Text] = {}
        self._named = 0
        self._definitions: list[str] = []

    def __call__(self, root: Node) -> str:
        for node in walk([root], lambda each: each not in self._texts):
            text = _text(node, self._texts)
            is_long = len(text.text) > (_LONGEST_SHARED if self._uses[node] > 1 else _LONGEST_UNNAMED)
            if node.op == Op.VAR:
                text = _Text("_".join(text.text.split()))
            elif (is_long and node.args) or (node.op == Op.LOAD and node.type.lanes > 1):
                self._named += 1
                self._definitions.append(f"%{self._named}: {node.type} = {text.text}")
                text = _Text(f"%{self._named}")
            self._texts[node] = text
        return self._texts[root].text

    def new_definitions(self) -> list[str]:
        """Gives the lines that define the names made since it was last called."""
        lines, self._definitions = self._definitions, []
        return lines
