"""Names and explains the numbers that the host passes to a kernel or a shader."""

from __future__ import annotations

from pipe.analysis.arguments import Key
from pipe.ir.node import Node, is_const, var, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.printer import show

_LONGEST_FORMULA = 72
_MOST_FORMULA_NODES = 16
_ARGUMENTS = {
    "param": ("{0}", "the Param {0}"),
    "extent": ("{0}_{size}", "the {size} of the whole image {0}"),
    "min": ("{0}_min_{axis}", "the first {axis} of {0} that is in memory"),
    "buffer_extent": ("{0}_extent_{axis}", "the extent in {axis} of the part of {0} that is in memory"),
    "stride": ("{0}_stride_{axis}", "the elements from one {axis} of {0} to the next"),
    "offset": ("{0}_offset", "the index of the first element of {0}"),
    "box_min": ("{0}_min_{axis}", "the first {axis} of {0} that is in its texture"),
    "box_extent": ("{0}_extent_{axis}", "the extent in {axis} of the part of {0} that is in its texture"),
    "across": ("{0}_across_{axis}", "the texels across from one {axis} of {0} to the next"),
    "down": ("{0}_down_{axis}", "the texels down from one {axis} of {0} to the next"),
    "width": ("{0}_texture_width", "the width of the texture of {0}"),
    "height": ("{0}_texture_height", "the height of the texture of {0}"),
    "slice": ("slice_{axis}", "the {axis} of the slice that is drawn, from the start of its texture"),
    "corner": ("corner_{axis}", "the {axis} of the texel at which the slice that is drawn starts"),
}
"""For each kind of `Key`, a label and an explanation."""
_WITHOUT_DIMENSION = ("param", "offset", "width", "height")
_NOUNS = {
    **dict.fromkeys((Op.ADD, Op.SUM), "sum"),
    **dict.fromkeys((Op.MIN, Op.MAX), "limited"),
    **{Op.SUB: "difference", Op.MUL: "product", Op.DIV: "quotient", Op.MOD: "remainder", Op.SELECT: "choice"},
}


def noun(value: Node) -> str:
    """A word for the result of a node's op."""
    return "condition" if value.type.is_bool() else _NOUNS.get(value.op, "value")


def _axis(key: Key) -> str:
    if key[0] in _WITHOUT_DIMENSION:
        return ""
    return {-1: "plane", 0: "x", 1: "y", 2: "c"}.get(key[-1], f"dim{key[-1]}")


def _filled(template: str, key: Key) -> str:
    axis = _axis(key)
    size = {"x": "width", "y": "height", "c": "channels"}.get(axis, f"size_{axis}")
    return template.format(key[1], axis=axis, size=size)


def argument_label(key: Key) -> str:
    return _filled(_ARGUMENTS[key[0]][0], key)


def _without_rounding(formula: Node) -> Node:
    """An argument that is known to be a multiple of `n` is written `argument // n * n`. This undoes that."""
    if formula.op == Op.SUM and len(formula.args) == 1 and formula.args[0].op == Op.DIV:
        argument, divisor = formula.args[0].args
        if argument.op == Op.ARG and is_const(divisor) and formula.attr == ((divisor.attr,), 0):
            return argument
    return formula


def label(formula: Node) -> str:
    """What to call a value that the host computes: the argument that it is, or else what it is made from."""
    keys = [part.attr for part in walk([formula]) if part.op == Op.ARG]
    formula = _without_rounding(formula)
    while formula.op == Op.CAST:
        formula = formula.args[0]
    if formula.op == Op.ARG:
        return argument_label(formula.attr)
    if len(keys) == 1 and keys[0][0] == "extent" and formula.op == Op.SUM and formula.attr == ((1,), -1):
        return f"{keys[0][1]}_max_{_axis(keys[0])}"
    if params := [key[1] for key in keys if key[0] == "param"]:
        return f"{params[0]}_{noun(formula)}"
    if strides := [key for key in keys if key[0] in ("stride", "offset")]:
        return f"{strides[0][1]}_offset"
    axes = {_axis(key) for key in keys}
    is_size = any(key[0].endswith("extent") for key in keys)
    role = "condition" if formula.type.is_bool() else "bound" if is_size else "shift"
    return f"{axes.pop()}_{role}" if len(axes) == 1 else role


def explanation(formula: Node) -> str:
    """Words for an argument, or else the formula. The deeper parts of a long one are left out."""
    if (plain := _without_rounding(formula)).op == Op.ARG:
        words = _filled(_ARGUMENTS[plain.attr[0]][1], plain.attr)
        return words if plain is formula else f"{words}, a multiple of {formula.attr[0][0]}"
    shown = [formula]
    for part in shown:
        if len(shown) < _MOST_FORMULA_NODES:
            shown += part.args

    def outline(part: Node) -> Node:
        if part.op == Op.ARG:
            return var(argument_label(part.attr), part.type)
        is_whole = all(arg in shown for arg in part.args)
        return with_args(part, list(map(outline, part.args))) if is_whole else var("...", part.type)

    text = show(outline(formula))
    return text if len(text) <= _LONGEST_FORMULA else text[:_LONGEST_FORMULA].rpartition(" ")[0] + " ..."
