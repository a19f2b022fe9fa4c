"""Writes the host program of a pipeline with shaders: its chains of passes, CPU kernels and loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set

from pipe.backends.opengl import footprints
from pipe.backends.opengl.atlas import excess
from pipe.backends.opengl.chains import Chain, Steps, chains_of, hold_all
from pipe.backends.opengl.drawer import Drawer
from pipe.backends.opengl.footprints import assign, assign_box, box_of, flag, hold
from pipe.backends.opengl.operations import BorrowTexture, DropTexture, MoveTexture
from pipe.graph.pipeline import Pipeline
from pipe.ir.node import FALSE, TRUE, Node
from pipe.lower.host import program as host
from pipe.lower.host.coherence import Coherence
from pipe.lower.host.program import Place
from pipe.lower.program import Buffer, Kernel, KernelLoop, Work, kernels_in
from pipe.lower.shaders.fragments import RenderPass
from pipe.lower.shaders.surfaces import Surface


def shader_host_program(drawer: Drawer, pipeline: Pipeline, resident: Mapping[Buffer, Node]) -> host.Block:
    """Writes a pipeline's host program. `resident` tells which of the caller's arrays are textures."""
    coherence, body = Coherence(drawer.program, pipeline, resident), list[host.Statement]()
    for surface in drawer.surfaces:
        is_callers, buffers = drawer.is_callers(surface), surface.storage.buffers
        body += *footprints.find_whole(surface), assign(flag("is_on_device", surface), is_callers)
        body += host.when(is_callers, *map(BorrowTexture, buffers), *hold_all(surface))
        for buffer in (buffer for buffer in buffers if buffer in resident):
            body += coherence.bring(Place(buffer, False), resident[buffer] & ~is_callers)
    return *body, *_Writer(drawer, coherence, resident).run(drawer.program.work, set())


def _fits(surface: Surface) -> Node:
    return flag("has_whole", surface) & (excess(surface, box_of(surface, "whole")) <= 0)


def _hold_whole(surface: Surface) -> host.Block:
    keep = assign(flag("is_on_device", surface), TRUE)
    return assign_box(surface, "box", box_of(surface, "whole")), hold(surface), keep


def _forget(surfaces: Iterable[Surface]) -> Iterator[host.Statement]:
    """Lets go of textures whose contents are out of date."""
    for surface in surfaces:
        yield assign(flag("is_on_device", surface), FALSE)
        yield from map(DropTexture, surface.storage.buffers)


class _Writer:
    def __init__(self, drawer: Drawer, coherence: Coherence, resident: Mapping[Buffer, Node]) -> None:
        self._drawer, self._coherence, self._resident = drawer, coherence, resident
        self._chains, self._steps = chains_of(drawer), Steps(drawer)

    def _surfaces(self, buffers: Iterable[Buffer]) -> list[Surface]:
        wanted = set(buffers)
        return [each for each in self._drawer.surfaces if not wanted.isdisjoint(each.storage.buffers)]

    def _wants_textures(self, item: Kernel | KernelLoop) -> Iterable[Buffer]:
        """Lists the buffers whose textures must last until a kernel or a loop has run."""
        is_on_cpu = isinstance(item, Kernel) and item.device == "cpu"
        return self._drawer.carried.intersection(item.buffers) if is_on_cpu else item.buffers

    def run(self, work: Work, kept: Set[Buffer]) -> Iterator[host.Statement]:
        """Runs some work, and frees each buffer after its last use there, unless it is to be `kept`."""
        stages: list[Sequence[Kernel | KernelLoop]] = [
            self._chains.get(item, [item])
            for item in work
            if item in self._chains or not isinstance(item, RenderPass)
        ]
        last_user = {buffer: stage for stage in stages for item in stage for buffer in item.buffers}
        for i, stage in enumerate(stages):
            later = (b for each in stages[i + 1 :] for item in each for b in self._wants_textures(item))
            read_later = set(self._surfaces([*kept, *later]))
            if isinstance(end := stage[-1], RenderPass):
                yield from Chain(self._steps, self._chains[end], read_later).statements()
                for buffer in end.written & self._resident.keys():
                    self._coherence.wrote(buffer, self._drawer.is_callers(end.surface))
            else:
                yield from self._repeat(end) if isinstance(end, KernelLoop) else self._launch(end)
                yield from _forget(
                    s for s in self._surfaces(self._wants_textures(end)) if s not in read_later
                )
            drawn_within = {buffer for kernel in kernels_in(stage[:-1]) for buffer in kernel.written}
            for buffer in (b for b, user in last_user.items() if user is stage and b not in drawn_within):
                if buffer in self._resident and buffer not in kept:
                    yield from self._coherence.retire(buffer)
                elif buffer not in kept:
                    yield host.Free(Place(buffer, False))

    def _launch(self, kernel: Kernel) -> Iterator[host.Statement]:
        for surface in self._surfaces(self._drawer.carried.intersection(kernel.buffers) - kernel.written):
            yield from host.when(flag("is_on_device", surface), *self._drawer.download(surface))
        yield from self._coherence.launch(kernel)

    def _upload_whole(self, buffers: Iterable[Buffer]) -> Iterator[host.Statement]:
        """Puts all of some surfaces in textures, if they fit and are not there yet."""
        for surface in self._surfaces(buffers):
            is_due = ~flag("is_on_device", surface) & _fits(surface)
            yield from host.when(is_due, *_hold_whole(surface), *self._drawer.upload(surface, TRUE))

    def _hand_over(self, pairs: Mapping[Buffer, Buffer]) -> Iterator[host.Statement]:
        """Gives each buffer's values to the one that it is paired with: in textures, if they fit in those."""
        swaps = {old: host.Swap(Place(old, False), Place(new, False)) for old, new in pairs.items()}
        for old in self._surfaces(self._drawer.carried & pairs.keys()):
            buffers, left = old.storage.buffers, assign(flag("is_on_device", old), FALSE)
            (new,) = self._surfaces(pairs[buffer] for buffer in buffers)
            moves = (MoveTexture(buffer, pairs[buffer]) for buffer in buffers)
            yield from host.when(_fits(old), *moves, *_hold_whole(new), left)
            yield from host.when(~_fits(old), *map(swaps.pop, buffers))
        yield from swaps.values()

    def _repeat(self, loop: KernelLoop) -> Iterator[host.Statement]:
        """Each step must find the same surfaces in textures, so whatever fits is put there beforehand."""
        results, states = dict(loop.carried), {result: state for state, result in loop.carried}
        steady, carried = {*loop.buffers} - loop.changing, self._drawer.carried & {*states, *results}
        for kernel in (each for each in loop.kernels if each.device == "cpu"):
            for buffer in (each for each in kernel.buffers if each in self._resident):
                yield from self._coherence.bring(Place(buffer, False))
        yield from self._coherence.reserve(Place(buffer, False) for buffer in (*results, *states))
        sampled = {buffer for kernel in loop.kernels if kernel.device != "cpu" for buffer in kernel.buffers}
        yield from self._upload_whole(steady & sampled | carried & results.keys())
        yield from self._hand_over(results)

        stepped, tested = ({b for item in part for b in item.buffers} for part in (loop.step, loop.test))
        kept = steady | stepped & tested | {*states, *results, *loop.flags}
        renewed = self._surfaces(loop.changing - carried)
        body = (
            *self._hand_over(states),
            *(assign(flag("is_on_device", surface), FALSE) for surface in renewed),
            *self.run(loop.step, kept),
            *self._upload_whole(carried & states.keys()),
        )
        test = tuple(self.run(loop.test, kept))
        yield host.Repeat(loop.counter, loop.count, body, test, loop.flags, loop.period)
        yield from _forget(renewed)
