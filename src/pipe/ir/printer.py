"""Nodes as text for people: reprs, error messages and loop nests."""

from __future__ import annotations

from collections.abc import Sequence

from pipe.ir.node import Node, walk
from pipe.ir.types import short_name

INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "mod": "%", "shl": "<<", "shr": ">>"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|", "xor": "^"},
}
_PREFIX = {"neg": "-", "not": "~"}
_LONGEST = 400


def linear_text(atoms: Sequence[str], factors: Sequence[int], constant: int) -> str:
    """`a - 2 * b + 1` and the like, with the positive terms first."""
    terms = [(f, atom if abs(f) == 1 else f"{abs(f)} * {atom}") for atom, f in zip(atoms, factors)]
    terms.sort(key=lambda term: term[0] < 0)
    if constant:
        terms.append((constant, str(abs(constant))))
    text = " ".join(f"{'-' if factor < 0 else '+'} {term}" for factor, term in terms)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _text(node: Node, bare: list[str]) -> str:
    grouped = [
        f"({text})" if arg.op in INFIX or arg.op == "sum" else text for arg, text in zip(node.args, bare)
    ]
    match node.op:
        case "const":
            return (
                repr(bool(node.attr)) if node.type.kind == "bool" else f"{node.type.dtype.type(node.attr)!s}"
            )
        case "var":
            return str(node.attr)
        case "arg":
            return ".".join(map(str, node.attr))
        case "param":
            return str(node.ref.name)
        case "rvar":
            return str(node.ref.variables[node.attr].name)
        case "size":
            return f"{node.ref.name}.dim({node.attr[1]}).{node.attr[0]}()"
        case "call" | "load":
            return f"{node.ref.name}[{', '.join(bare) or '()'}]" + (f"[{node.attr}]" if node.attr else "")
        case "sum":
            return linear_text(grouped, *node.attr)
        case "cast":
            return bare[0] if node.type.kind == "index" else f"{short_name(node.type)}({bare[0]})"
        case op if op in INFIX:
            return f" {INFIX[op]} ".join(grouped)
        case op if op in _PREFIX:
            return _PREFIX[op] + grouped[0]
    return f"{node.op}({', '.join(bare)})"


def show(root: Node) -> str:
    """A node as an expression. Shared operands are written out, so long parts are cut short."""
    texts: dict[Node, str] = {}
    for node in walk([root]):
        text = _text(node, [texts[arg] for arg in node.args])
        texts[node] = (
            text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]} ... {text[-_LONGEST // 4 :]}"
        )
    return texts[root]
