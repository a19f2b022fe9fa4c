"""Small matrices, whose entries are numbers, Params or the pixels of an input."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from pipe.errors import DefinitionError, InputError
from pipe.filters import limits, settings
from pipe.filters.arithmetic import float_for
from pipe.filters.frame import Frame
from pipe.lang.casts import cast
from pipe.lang.expr import Expr
from pipe.lang.func import Func
from pipe.lang.inputs import Buffer, ImageParam

Rows = list[list[Any]]


def given(frame: Frame, matrix: Any, usual_shape: tuple[int, int]) -> tuple[Frame, Rows]:
    """Reads a filter's `matrix`. An input has the usual shape, unless it promises another."""
    if not isinstance(matrix, Func | ImageParam | Buffer):
        return frame, settings.grid("matrix", matrix, 2).tolist()
    table = Frame.of_table(matrix, "matrix")
    if len(table.spans) != 2:
        raise DefinitionError(f"matrix must have 2 dimensions, not {len(table.spans)}")
    height, width = (table.known_extent(d) or usual for d, usual in zip((1, 0), usual_shape))
    limits.MATRIX.check(height * width, "matrix")
    across, down = table.span(0), table.span(1)
    message = (
        f"the matrix {matrix.name()!r} must have the shape {(height, width)}; for another, promise it "
        "with .dim(0).set_extent(columns) and .dim(1).set_extent(rows)"
    )
    frame = frame.requiring(
        (Expr(across.extent) == width) & (Expr(down.extent) == height), InputError, message
    )
    work = float_for(table.type)
    return frame, [
        [cast(work, table.at(across.min + k, down.min + j)) for k in range(width)] for j in range(height)
    ]


def _is_read(entry: Any) -> bool:
    return isinstance(entry, Expr) and bool(entry._node.free)


def may_end_affine(row: Sequence[Any]) -> bool:
    """Whether a row is `0, ..., 0, 1`. That of an input cannot be seen yet, and is taken to be."""
    return all(map(_is_read, row)) or all(
        isinstance(n, float) and n == (k == 0) for k, n in enumerate(row[::-1])
    )


def _minor(rows: Rows, row: int, column: int) -> Rows:
    return [[*each[:column], *each[column + 1 :]] for j, each in enumerate(rows) if j != row]


def _cofactor(rows: Rows, row: int, column: int) -> Any:
    value = _determinant(_minor(rows, row, column))
    return -value if (row + column) % 2 else value


def _determinant(rows: Rows) -> Any:
    if len(rows) == 1:
        return 1.0 * rows[0][0]
    return reduce(operator.add, (entry * _cofactor(rows, 0, k) for k, entry in enumerate(rows[0])))


def _adjugate(rows: Rows) -> tuple[Rows, Any]:
    """A matrix and a number whose quotient is the inverse."""
    determinant, indices = _determinant(rows), range(len(rows))
    if not isinstance(determinant, Expr) and determinant == 0:
        raise DefinitionError("matrix flattens the image, so it cannot be inverted")
    return [[_cofactor(rows, k, j) for k in indices] for j in indices], determinant


def inverse(rows: Rows) -> Rows:
    adjugate, determinant = _adjugate(rows)
    return [[entry / determinant for entry in row] for row in adjugate]


def affine_inverse(rows: Rows) -> Rows:
    """Inverts a square matrix with a shift as one more column."""
    adjugate, determinant = _adjugate([row[:-1] for row in rows])
    shifts = [-reduce(operator.add, (entry * each[-1] for entry, each in zip(row, rows))) for row in adjugate]
    return [[entry / determinant for entry in (*row, shift)] for row, shift in zip(adjugate, shifts)]


def stored(rows: Rows) -> Rows:
    """Gives entries that are worked out from an input a stage, so that it need not be done at each pixel."""
    if not any(map(_is_read, itertools.chain(*rows))):
        return rows
    func = Func("inverse_matrix")
    func[()] = list(itertools.chain(*rows))
    entries = iter(func[()])
    return [[next(entries) for _ in row] for row in rows]
