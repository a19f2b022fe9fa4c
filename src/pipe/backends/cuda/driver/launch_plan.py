"""Runs the calls of one shape on the caller's stream, and replays those that recur as CUDA graphs."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pipe.backends.base import Action, Binding, Step
from pipe.backends.buffers.launch_plan import BufferPlan, Scratch
from pipe.backends.cpu.machine import cores
from pipe.backends.cuda.driver.identities import key_as_checked, key_as_given
from pipe.backends.cuda.driver.launches import Graph
from pipe.backends.cuda.driver.streams import Stream
from pipe.ir.evaluate import Evaluator
from pipe.lower.host import program as host

if TYPE_CHECKING:
    from pipe.backends.cuda.driver.device import CudaDevice

_MOST_IN_A_GRAPH = 4096
_MOST_KEYS = 32


class _Workspace:
    """The scratch memory of one call at a time on one stream, and the graphs that use it."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.graphs: dict[Hashable, Graph] = {}
        self._counts: dict[Hashable, int] = {}
        self._patience = 3

    def has_recurred(self, key: Hashable) -> bool:
        """Counts a call, and tells whether it is due a graph. Arguments that keep changing get ever fewer."""
        if key not in self._counts and len(self._counts) >= _MOST_KEYS:
            self._patience *= 2 if self.graphs else 1
            self._counts.clear()
            self.graphs.clear()
        self._counts[key] = count = self._counts.get(key, 0) + 1
        return count == self._patience


class CudaPlan(BufferPlan):
    device: CudaDevice

    def __init__(self, device: CudaDevice, binding: Binding) -> None:
        super().__init__(device, binding)
        self.is_quick = True  # Every wait polls, so no call needs timing.
        self._needs_host = any(kernel.device == "cpu" for kernel in binding.program.kernels)
        self._actions: Sequence[Action] = ()

    def bind(self, operation: host.Operation, evaluate: Evaluator) -> Step:
        self._needs_host |= isinstance(operation, host.Copy)
        return super().bind(operation, evaluate)

    def seal(self) -> None:
        device, binding = self.device, self.binding
        new = {each.kernel for each in self._launches if each.kernel not in device.functions}
        sources = [source for kernel in new for source in binding.sources[kernel].values()]
        # This only fills the cache, and a process that is ending has no threads to do so.
        with suppress(RuntimeError), ThreadPoolExecutor(cores()) as threads:
            for source in sources if len(sources) > 1 else ():
                threads.submit(device.compiled, source, binding.program.exact_division)
        with device.setting_up():
            super().seal()

    def run(self, actions: Sequence[Action], arrays: Sequence[Any], values: Sequence[Any]) -> None:
        self.device.submit(arrays, self._run, actions, arrays, values)

    def _run(
        self, stream: Stream, is_captured: bool, actions: Sequence[Action], arrays: Sequence[Any], values: Any
    ) -> object:
        if is_captured:
            scratch = self.new_scratch()
            self.launch(actions, arrays, values, scratch)
            return scratch, self._launches, [self.device.tables[t.buffer] for t in self._tables.values()]
        pool, owner = self.device.pool, (self._ticket, stream)
        workspace = pool.reclaim(owner) or _Workspace(self.new_scratch())
        # A profile's actions are new each time, and must run one by one.
        if actions is not self._actions or self._needs_host or not self._as_graph(workspace, arrays, values):
            self._actions = actions
            self.launch(actions, arrays, values, workspace.scratch)
        pool.park(owner, workspace, self._bytes)
        return None

    def _as_graph(self, workspace: _Workspace, arrays: Sequence[Any], values: Sequence[Any]) -> bool:
        """Makes a call as a graph, if calls on the same memory with the same Params keep coming."""
        device = self.device
        key = key_as_checked(arrays, values, device.queue)
        graph = workspace.graphs.get(key)
        if graph is None and workspace.has_recurred(key):
            launches = self.capture(self._actions, arrays, values, workspace.scratch, _MOST_IN_A_GRAPH)
            if 0 < len(launches) <= _MOST_IN_A_GRAPH:
                with device.calling("make a graph"):
                    graph = workspace.graphs[key] = Graph(device, launches)
        if graph is not None:
            graph.run(device.queue)
        return graph is not None

    def replay(self, arrays: Sequence[Any], values: Sequence[Any]) -> bool:
        # A key is in the table only once a call with it has passed every check, and needed no other stream.
        device = self.device
        if (stream := device.free_queue()) is None:
            return False
        workspace = device.pool.reclaim(owner := (self._ticket, stream))
        if workspace is None:
            return False
        if graph := workspace.graphs.get(key_as_given(arrays, values)):
            graph.run(stream)
        device.pool.park(owner, workspace, self._bytes)
        return graph is not None
