"""Reduction domains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pipe.errors import DefinitionError
from pipe.graph.stage import Axis
from pipe.ir.node import TRUE, Node, node, walk
from pipe.ir.ops import Op
from pipe.ir.types import BOOL, I32
from pipe.lang.expr import Expr, Value, Var, check_name, to_condition, to_size
from pipe.lang.inputs import Buffer, ImageParam
from pipe.limits import DIMENSIONS


@dataclass(eq=False)
class Domain:
    name: str
    variables: list[Axis] = field(default_factory=list)
    predicate: Node = TRUE


class RVar(Expr):
    """One dimension of an RDom. `RVar(name)` only names a loop, for a directive such as `split`."""

    def __init__(self, name: str | RDom | None = None) -> None:
        if isinstance(name, RDom):
            self._node, self._name = name._node, name.x.name()
        else:
            self._name = f"r{Var().name()}" if name is None else check_name(name)

    @staticmethod
    def _of_domain(domain: Domain, index: int) -> RVar:
        rvar = RVar(domain.variables[index].name)
        rvar._node = node(Op.RVAR, I32, attr=index, ref=domain)
        return rvar

    @cached_property
    def _node(self) -> Node:
        raise DefinitionError(f"RVar({self._name!r}) only names a loop; in a definition, use one of an RDom")

    def name(self) -> str:
        return self._name

    def min(self) -> Expr:
        return Expr._wrap(self._node.ref.variables[self._node.attr].min)

    def extent(self) -> Expr:
        return Expr._wrap(self._node.ref.variables[self._node.attr].extent)

    def __repr__(self) -> str:
        return self._name


class RDom(Expr):
    """The points that an update or a reduction visits, x fastest: `[(min, extent), ...]` or an image.

    One of a single dimension can be used as its own `.x`.
    """

    def __init__(self, region: Any, name: str = "r") -> None:
        if isinstance(region, ImageParam | Buffer):
            region = [(region.dim(i).min(), region.dim(i).extent()) for i in range(region.dimensions())]
        is_pairs = isinstance(region, list | tuple) and all(
            isinstance(p, list | tuple) and len(p) == 2 for p in region
        )
        if not is_pairs or not region:
            raise DefinitionError(
                "an RDom takes an image or a list of (min, extent) pairs, as in RDom([(0, 5), (0, 5)])"
            )
        DIMENSIONS.check(len(region), "an RDom")
        self._domain = Domain(check_name(name))
        for i, pair in enumerate(region):
            ends = (to_size(end, "the min or extent of an RDom") for end in pair)
            self._domain.variables.append(Axis(f"{name}.{'xyzw'[i] if i < 4 else i}", *ends))

    @property
    def _node(self) -> Node:
        if len(self) > 1:
            raise DefinitionError(
                f"an RDom of {len(self)} dimensions is used as one Expr; pick one, as in r.x or r.y"
            )
        return self[0]._node

    @property
    def x(self) -> RVar:
        return self[0]

    @property
    def y(self) -> RVar:
        return self[1]

    @property
    def z(self) -> RVar:
        return self[2]

    @property
    def w(self) -> RVar:
        return self[3]

    def dimensions(self) -> int:
        return len(self)

    def where(self, condition: Value) -> RDom:
        """Keeps only the points where `condition` holds, in the definitions made from now on."""
        test, before = to_condition(condition, "RDom.where"), self._domain.predicate
        self._domain.predicate = test if before is TRUE else node(Op.AND, BOOL, [before, test])
        return self

    def __len__(self) -> int:
        return len(self._domain.variables)

    def __iter__(self) -> Iterator[RVar]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: int) -> RVar:
        if not 0 <= index < len(self):
            raise DefinitionError(f"this RDom has {len(self)} dimensions, so it has no dimension {index}")
        return RVar._of_domain(self._domain, index)

    def __repr__(self) -> str:
        pairs = ", ".join(f"({axis.min!r}, {axis.extent!r})" for axis in self._domain.variables)
        predicate = self._domain.predicate
        return f"RDom([{pairs}])" + ("" if predicate is TRUE else f".where({predicate!r})")


def domains_in(roots: Iterable[Node]) -> list[Domain]:
    return list({found.ref: None for found in walk(roots) if found.op == Op.RVAR})
