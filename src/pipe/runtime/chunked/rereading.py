"""Reads an array a second time, where dask would otherwise keep too many of its chunks in memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.base import tokenize
from dask.core import flatten, toposort
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef

from pipe.runtime.chunked.tasks import first

TOTAL = "pipe-total"
"""The prefix of the dask keys of a reduction's result that is small enough to keep."""
_MOST_WAITING_BYTES = 1 << 28


class Readings(NamedTuple):
    """One array twice over: for the bulk of each window, and for the borders that neighbours lend it."""

    bulk: Any
    borders: Any


def is_total(key: Any) -> bool:
    name = key[0] if isinstance(key, tuple) else key
    return isinstance(name, str) and name.startswith(TOTAL)


def readings(array: Any, totals: Sequence[Any]) -> Readings:
    """Chooses how a pass reads an array: anew after `totals` are done, and again for borders if large."""
    # A chunk waits for its neighbours, and dask's order keeps about three rows of them waiting.
    waiting = 3 * array.npartitions // max(array.numblocks, default=1)
    is_heavy = waiting * math.prod(array.chunksize) * array.itemsize > _MOST_WAITING_BYTES
    if array.npartitions == 1 or is_total(array.name) or not (totals or is_heavy):
        return Readings(array, array)
    recipe = _Recipe(array)
    bulk = recipe.repeated("bulk", totals) if totals else array
    return Readings(bulk, recipe.repeated("borders", totals) if is_heavy and recipe.is_chunkwise() else bulk)


class _Recipe:
    """The tasks that make an array. `dask.graph_manipulation` cannot copy those that are `Task`s."""

    def __init__(self, array: Any) -> None:
        self._array, self._wanted = array, list(flatten(array.__dask_keys__()))
        nodes, pending = convert_legacy_graph(dict(array.__dask_graph__())), list(self._wanted)
        self._needs: dict[Any, set[Any]] = {}
        while pending:
            if (key := pending.pop()) not in self._needs:
                is_given = is_total(key) or key not in nodes
                self._needs[key] = set() if is_given else set(nodes[key].dependencies) - {key}
                pending += self._needs[key]
        self._tasks: dict[Any, Any] = {}
        """Producers first. Data in the graph, or persisted on a cluster, is in memory as it is."""
        for key in toposort(self._needs, self._needs):
            node = None if is_total(key) else nodes.get(key)
            is_data = isinstance(node, Alias) and not self._tasks.keys() & self._needs[key]
            if not (node is None or is_data or isinstance(node, DataNode | TaskRef)):
                self._tasks[key] = node

    def is_chunkwise(self) -> bool:
        """Tells whether every task serves just one chunk."""
        serves = {key: key for key in self._wanted}
        return all(
            serves.setdefault(needed, serves[key]) == serves[key]
            for key in reversed(self._tasks)
            for needed in self._tasks.keys() & self._needs[key]
        )

    def repeated(self, purpose: str, after: Sequence[Any]) -> Any:
        """Copies the array's tasks, so that each chunk is made anew after the arrays `after` are done."""
        array, names = self._array, {each.name for each in after}
        if not self._tasks:
            return array
        token = tokenize(array.name, purpose, sorted(names))
        name, gate = f"pipe-{purpose}-{token}", f"pipe-wait-{token}"
        done = [TaskRef(key) for each in after for key in flatten(each.__dask_keys__())]
        layer: dict[Any, Any] = {gate: Task(gate, first, None, *done)} if after else {}
        renamed: dict[Any, Any] = {}
        for key, node in self._tasks.items():
            label, *place = key if isinstance(key, tuple) else (key,)
            new = renamed[key] = (f"{label}-{token}", *place)
            copied = {each: renamed[each] for each in self._needs[key] if each in renamed}
            copy = node.substitute(copied, key=new)
            layer[new] = copy if copied or not after else Task(new, first, copy, TaskRef(gate))
        layer |= {(name, *key[1:]): Alias((name, *key[1:]), renamed.get(key, key)) for key in self._wanted}

        graph = HighLevelGraph.merge(*(each.__dask_graph__() for each in (array, *after)))
        given = self._needs.keys() - renamed.keys()
        owners = {owner for owner, held in graph.layers.items() if any(key in held for key in given)}
        whole = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: owners | names})
        return da.Array(whole, name, array.chunks, meta=array)
