"""What makes a bounded Func an image: it has a size, NumPy can take it, and a notebook can show it."""

from __future__ import annotations

import typing
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from pipe.errors import DefinitionError, PipeError
from pipe.io.preview import preview
from pipe.ir.node import is_const
from pipe.lang.expr import Expr, from_buffer_sizes
from pipe.lang.pointwise import WholeImage

if TYPE_CHECKING:
    from pipe.lang.func import Func


class Computable(WholeImage):
    """The methods of a Func that treat it as an image."""

    @property
    def _func(self) -> Func:
        return typing.cast("Func", self)

    @property
    def _alike(self) -> Func:
        """A Func with this one's types, rank and axes, which may be quicker to ask for them."""
        return self._func

    def width(self) -> Expr | int:
        """The extent of its bound in x: a number if that is known already, and otherwise an Expr."""
        return self._extent(0)

    def height(self) -> Expr | int:
        """The extent of its bound in y."""
        return self._extent(1)

    def channels(self) -> Expr | int:
        """The extent of its bound in the third dimension."""
        return self._extent(2)

    def _extent(self, d: int) -> Expr | int:
        stage = self._func._source
        if d >= stage.dimensions:
            raise DefinitionError(
                f"{stage.name!r} has {stage.dimensions} dimensions, so it has no dimension {d}"
            )
        if d not in stage.bounds:
            var = stage.vars[d]
            raise DefinitionError(
                f"Func {stage.name!r} has no end in {var}; give it one, as in {stage.name}.bound({var}, 0, n)"
            )
        extent = Expr._wrap(stage.bounds[d][1])
        known = extent._node.attr if is_const(extent._node) else from_buffer_sizes(extent._node)
        return extent if known is None else int(known)

    def _realize_with_axes(self) -> tuple[Any, str]:
        """Its pixels, which are lazy if an input is, and the order of their axes."""
        alike = self._alike
        if alike.outputs() > 1:
            raise DefinitionError(
                f"Func {alike.name()!r} has {alike.outputs()} values, so it is not one image; use .realize()"
            )
        return self._func.realize(), alike._source.axes or "image"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self._realize_with_axes()[0], dtype)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows, if it is a picture whose inputs are all set."""
        stage = self._alike._stage
        if stage.definitions and 2 <= stage.dimensions <= 4 and {0, 1} <= stage.bounds.keys():
            with suppress(PipeError):
                pixels, axes = self._realize_with_axes()
                return preview(pixels, axes) if isinstance(pixels, np.ndarray) else None
        return None
