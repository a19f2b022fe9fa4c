"""Names and explains the numbers that the host passes to a kernel or a shader."""

from __future__ import annotations

import textwrap

from pipe.analysis.arguments import Key
from pipe.backends.rendering.names import noun
from pipe.ir.node import Node, Rewriter, is_const, var, walk, with_args
from pipe.ir.ops import Op
from pipe.ir.printer import show
from pipe.ir.types import INDEX

_LONGEST_FORMULA = 64
"""Characters. A longer formula is summed up by what it depends on."""
_MOST_FORMULA_NODES = 16
_ARGUMENTS = {
    "param": ("{0}", "the Param {0}"),
    "step": ("{0}", "{0}, the number of the loop's step"),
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
_WITHOUT_DIMENSION = ("param", "step", "offset", "width", "height")


def _axis(key: Key) -> str:
    if key[0] in _WITHOUT_DIMENSION:
        return ""
    return {-1: "plane", 0: "x", 1: "y", 2: "c"}.get(key[-1], f"dim{key[-1]}")


def _filled(template: str, key: Key) -> str:
    axis = _axis(key)
    size = {"x": "width", "y": "height", "c": "channels"}.get(axis, f"size_{axis}")
    return template.format(key[1], axis=axis, size=size)


def _argument_label(key: Key) -> str:
    return _filled(_ARGUMENTS[key[0]][0], key)


def _without_rounding(formula: Node) -> Node:
    """An argument that is known to be a multiple of `n` is written `argument // n * n`. This undoes that."""
    if formula.op == Op.SUM and len(formula.args) == 1 and formula.args[0].op == Op.DIV:
        argument, divisor = formula.args[0].args
        if argument.op == Op.ARG and is_const(divisor) and formula.attr == ((divisor.attr,), 0):
            return argument
    return formula


def label(formula: Node) -> str:
    """Names a value that the host computes, after the argument that it is or those that it is made from."""
    keys = [part.attr for part in walk([formula]) if part.op == Op.ARG]
    formula = _without_rounding(formula)
    while formula.op == Op.CAST:
        formula = formula.args[0]
    if formula.op == Op.ARG:
        return _argument_label(formula.attr)
    if len(keys) == 1 and formula.args[0].op == Op.ARG:
        if keys[0][0] == "extent" and formula.op == Op.SUM and formula.attr == ((1,), -1):
            return f"{keys[0][1]}_max_{_axis(keys[0])}"
        if formula.op == Op.DIV and formula.type is INDEX and is_const(formula.args[1]):
            return f"{_argument_label(keys[0])}_div{formula.args[1].attr}"
    if params := [key[1] for key in keys if key[0] == "param"]:
        return f"{params[0]}_{noun(formula)}"
    if strides := [key for key in keys if key[0] in ("stride", "offset")]:
        return f"{strides[0][1]}_offset"
    axes = {_axis(key) for key in keys}
    is_size = any(key[0].endswith("extent") for key in keys)
    role = "condition" if formula.type.is_bool() else "bound" if is_size else "shift"
    return f"{axes.pop()}_{role}" if len(axes) == 1 else role


def _labelled(old: Node, args: tuple[Node, ...]) -> Node:
    return var(_argument_label(old.attr), old.type) if old.op == Op.ARG else with_args(old, args)


def explanation(formula: Node) -> str:
    """Describes an argument in words. Any other value gets its formula or, if that is long, its inputs."""
    if (plain := _without_rounding(formula)).op == Op.ARG:
        words = _filled(_ARGUMENTS[plain.attr[0]][1], plain.attr)
        return words if plain is formula else f"{words}, a multiple of {formula.attr[0][0]}"
    parts = walk([formula])
    if (
        len(parts) <= _MOST_FORMULA_NODES
        and len(text := show(Rewriter(_labelled)(formula))) <= _LONGEST_FORMULA
    ):
        return text
    inputs = ", ".join(sorted({_argument_label(part.attr) for part in parts if part.op == Op.ARG}))
    return textwrap.shorten(f"computed from {inputs or 'constants'}", _LONGEST_FORMULA, placeholder=" ...")
