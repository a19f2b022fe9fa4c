"""Builds the loop nests of a Plan, with each stage computed and stored where its schedule says."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import step_number
from pipe.analysis.bounds import (
    Bounds,
    Scope,
    buffer_spans,
    infer,
    non_monotonic_stages,
    reads,
    whole_pipeline,
)
from pipe.analysis.inequalities import upper_bound
from pipe.analysis.regions import Region
from pipe.graph.iteration import LoopBody, run_order
from pipe.graph.loops import Loop, LoopKind, LoopNest, Split
from pipe.graph.pipeline import producers_first
from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.node import TRUE, const, is_const
from pipe.ir.simplify import cast, select
from pipe.lower.loops.body import BodyBuilder
from pipe.lower.loops.dead_stores import OverwrittenBox, overwritten_by_update
from pipe.lower.loops.extern import extern_kernel
from pipe.lower.loops.iteration_space import IterationSpace, merge_vector_split, vector_reduction
from pipe.lower.loops.storage import (
    Storage,
    allocate,
    external_storage,
    own_storage,
    slide,
    sliding_dimension,
)
from pipe.lower.loops.summation import summation_of
from pipe.lower.loops.tail_predication import padded_dimension, stores_in_step
from pipe.lower.program import (
    Barrier,
    Block,
    For,
    Free,
    Kernel,
    KernelLoop,
    Memory,
    Produce,
    Statement,
    Store,
    Work,
    load,
    when,
)
from pipe.lower.shaders.fragments import lower_render_pass
from pipe.lower.shaders.surfaces import Surface
from pipe.schedule.plan import LoopLevel, Plan
from pipe.transforms.reassociate import Reassociator

_AS_CPU: dict[LoopKind, LoopKind] = {"gpu_block": "parallel", "gpu_thread": "serial"}
"""What the GPU's kinds of loop become on a CPU. `_AS_GPU` is the reverse."""
_AS_GPU: dict[LoopKind, LoopKind] = {"parallel": "serial"}
_MOST_PADDING = 32
"""The longest unrolled loop whose tail is given padding to write into."""
_STEPS_PER_TEST = 8
"""For a loop that further steps would not change. A test costs a pass, and on a GPU a wait."""


@dataclass(frozen=True)
class _Enclosing:
    """Describes the loops around the code that is being built."""

    on_gpu: bool
    limits: Mapping[Stage, Region]
    """For each stage with non-monotonic bounds, the region that the enclosing level computed or allocated."""
    threads: IterationSpace | None = None
    """The loop nest whose `gpu_thread` loops are around the code, if any."""
    in_vector: bool = False
    loops: tuple[str, ...] = ()
    """The names of the enclosing loops' vars, outermost first."""

    @property
    def is_shared(self) -> bool:
        """Whether the code is in a GPU kernel but outside its work-item loops, so a whole group runs it."""
        return self.on_gpu and self.threads is None


def _shader_nest(stage: Stage, scope: Scope) -> LoopNest:
    """Gives the loops that the `glsl` directive means on other targets: one work-item for each pixel."""
    long, channels = stage.vars[:2], stage.vars[2:]
    kinds: list[tuple[str, LoopKind]] = [
        (c, "unrolled" if upper_bound(scope.spans[c].extent) <= 4 else "serial") for c in channels
    ]
    kinds += [(f"{v}.thread", "gpu_thread") for v in long]
    kinds += [(f"{v}.block", "gpu_block") for v in long]
    steps = (Split(v, f"{v}.block", f"{v}.thread", const(size)) for v, size in zip(long, (32, 4)))
    return LoopNest(tuple(Loop(name, name, kind) for name, kind in kinds), tuple(steps))


def _unread_values(plan: Plan) -> set[tuple[Stage, int]]:
    """Finds the Tuples' values that nothing reads. It leaves out the root, which a host may copy."""
    local = (stage for stages in plan.computed_at.values() for stage in stages if not stage.updates)
    read = {(call.ref, call.attr) for s in plan.pipeline.stages for d in s.definitions for call in d.calls}
    return {(stage, i) for stage in local for i in range(len(stage.types)) if (stage, i) not in read}


class LoopBuilder:
    """Makes the first form of a pipeline's kernels: scalar loop nests that follow the schedule."""

    def __init__(
        self,
        analysis: Analysis,
        plan: Plan,
        reassociator: Reassociator,
        cpu_has_fma: bool,
        optimize_fragment: Callable[[Kernel], Kernel],
    ) -> None:
        self._optimize_fragment = optimize_fragment
        self._analysis, self._plan, self._cpu_has_fma = analysis, plan, cpu_has_fma
        self._reassociator, self._non_monotonic = reassociator, non_monotonic_stages(analysis) - plan.inline
        self._names: Counter[str] = Counter()
        self._surfaces: dict[Source, Surface] = {}
        self._storage: dict[Source, Storage] = {}
        self._loops_around_storage: dict[Stage, int] = {}
        self._points = BodyBuilder(analysis, plan.inline, reassociator, self._storage, self._name)
        self._points.unread, pipeline = _unread_values(plan), analysis.pipeline
        sources: list[Source] = [*pipeline.images, *pipeline.outputs]
        self.externals = {source: external_storage(analysis, source) for source in sources}

    def _name(self, wanted: str) -> str:
        """Gives a name that no other var has, by adding `$2`, `$3` and so on if need be."""
        while self._names[wanted]:
            self._names[wanted] += 1
            wanted = f"{wanted}${self._names[wanted]}"
        self._names[wanted] = 1
        return wanted

    def root_kernels(self, spilled: Sequence[str]) -> Work:
        """Builds a kernel for each definition of each root stage, producers first.

        `spilled` names the outputs that are computed in a buffer of their own and then copied out.
        """
        bounds, roots = whole_pipeline(self._analysis), set(self._plan.roots)
        self._storage |= self.externals

        def work(items: Sequence[Stage | LoopBody]) -> Iterator[Kernel | KernelLoop]:
            for item in items:
                if isinstance(item, LoopBody):
                    yield self._kernel_loop(item, tuple(work(item.step)), tuple(work(item.test)), bounds)
                elif loop := item.iteration:
                    self._storage[item] = self._storage[loop.nexts[loop.number]]
                elif item in roots:
                    yield from self._root(item, bounds, item.name in spilled)

        return tuple(work(run_order(self._analysis.pipeline.stages)))

    def _root(self, stage: Stage, bounds: Bounds, is_spilled: bool) -> Iterator[Kernel]:
        if stage not in self.externals or is_spilled:
            self._storage[stage] = own_storage(stage, bounds.computed[stage], "heap")
        device, limits = self._plan.devices[stage.definitions[0]], self._limits(bounds)
        is_pass = self._plan.shaders is not None and device != "cpu"
        for number, definition in enumerate(() if is_pass or stage.extern else stage.definitions):
            device = self._plan.devices[definition]
            self._points.on_gpu = device != "cpu"
            self._points.has_fma = device != "cpu" or self._cpu_has_fma
            name = stage.name + f".update({number - 1})" * bool(number)
            context = _Enclosing(device != "cpu", limits)
            code = self._definition(stage, definition, bounds.scopes[definition], context)
            yield Kernel(name, device, (Produce(name, code),))
        if self._storage[stage] is not self.externals.get(stage):
            allocate(stage, self._storage[stage], self._name, on_gpu=False)
        if stage.extern:
            yield extern_kernel(stage, device, bounds.computed[stage], self._storage)
        elif is_pass:
            yield self._render_pass(stage, bounds)
            device = "cpu"  # Shaders do not copy.
        if is_spilled and not stage.extern:
            yield Kernel(f"{stage.name}.copy", device, self._copy_out(stage, device != "cpu"))

    def _kernel_loop(self, body: LoopBody, step: Work, test: Work, bounds: Bounds) -> KernelLoop:
        loop, carried = body.loop, list[Any]()
        for state, new in zip(loop.states, loop.nexts):
            # The two trade places, so both take the layout of the one that a step writes.
            first, second = self._storage[state], self._storage[new]
            first.multiples = second.multiples = {
                d: math.lcm(first.multiples.get(d, 1), second.multiples.get(d, 1))
                for d in first.multiples | second.multiples
            }
            for storage in (first, second):
                allocate(new, storage, self._name, on_gpu=False)
            for buffer in (*first.buffers, *second.buffers):
                buffer.is_carried = True
            carried += zip(first.buffers, second.buffers)
        counter = step_number((loop.counter or loop.states[0]).name)
        count = select(bounds.computed[loop.nexts[0]].used, loop.times, 0)
        flags = tuple(self._storage[stage].buffers[0] for stage in loop.flags)
        period = _STEPS_PER_TEST if loop.is_absorbing and test else 1
        return KernelLoop(loop.name, counter, count, tuple(carried), step, test, flags, period)

    def _limits(self, bounds: Bounds) -> dict[Stage, Region]:
        return {stage: bounds.needed[stage] for stage in self._non_monotonic if stage in bounds.needed}

    def _render_pass(self, stage: Stage, bounds: Bounds) -> Kernel:
        """Builds the render pass of a stage that runs as a fragment shader."""

        def surface_of(source: Source) -> Surface:
            assert self._plan.shaders is not None
            if isinstance(source, Stage) and source.iteration:
                source = source.iteration.nexts[source.iteration.number]
            if source not in self._surfaces:
                whole = bounds.computed[source] if isinstance(source, Stage) else bounds.needed[source]
                storage = self._storage[source]
                held = storage.spans if storage is self.externals.get(source) else whole.spans
                self._surfaces[source] = Surface.of(source, storage, held, whole, self._plan.shaders)
            return self._surfaces[source]

        inline = self._plan.within(stage, stage.definitions)
        return lower_render_pass(
            self._analysis, self._reassociator, stage, inline, surface_of, self._name, self._optimize_fragment
        )

    def _copy_out(self, stage: Stage, on_gpu: bool) -> Block:
        """Builds the loops that copy a spilled output from its own buffer to the caller's array."""
        spans = dict(zip(stage.vars, buffer_spans(self._analysis, stage)))
        loops = [Loop(name, name) for name in stage.vars]
        steps = [Split(name, "block", "thread", const(64)) for name in stage.vars[:1] if on_gpu]
        if steps:
            loops[:1] = [Loop("thread", "thread", "gpu_thread"), Loop("block", "block", "gpu_block")]
            loops[2:4] = [replace(loop, kind="gpu_block") for loop in loops[2:4]]
        nest = IterationSpace(
            LoopNest(tuple(loops), tuple(steps)),
            Scope(spans, TRUE),
            {},
            lambda v: self._name(f"{stage.name}.{v}"),
        )
        coords = [span.low for span in nest.scope(len(loops)).spans.values()]
        source, result, sure = self._storage[stage], self.externals[stage], [False] * len(coords)
        block: Block = tuple(
            Store(to, result.place(coords, sure), cast(to.type, load(of, source.place(coords, sure))))
            for of, to in zip(source.buffers, result.buffers)
        )
        for depth in reversed(range(len(loops))):
            block = (self._loop(nest, depth, nest.loops[depth].kind, block),)
        return block

    @staticmethod
    def _loop(nest: IterationSpace, depth: int, kind: LoopKind, body: Block) -> For:
        """Wraps a body in the loop at `depth` of a nest."""
        extent, condition = nest.trimmed_extent(depth)
        axis = sum(inner.kind == nest.loops[depth].kind for inner in nest.loops[depth + 1 :])
        return For(
            nest.vars[depth],
            extent,
            when(condition, body),
            kind,
            axis=axis,
            longest=nest.extents[nest.loops[depth].id],
        )

    def _definition(self, stage: Stage, definition: Definition, scope: Scope, context: _Enclosing) -> Block:
        """Builds the loops of one definition over `scope`, with the producers computed inside them."""

        def contains_a_stage(loop: Loop) -> bool:
            return any(
                LoopLevel(stage, definition, loop) in table
                for table in (self._plan.computed_at, self._plan.stored_at)
            )

        is_pure, schedule = definition is stage.definitions[0], definition.nest
        lanes: dict[str, int] = {}
        if (
            stage.shader
            and is_pure
            and not schedule.on_gpu
            and not self._plan.inside.get(LoopLevel(stage, definition, None))
        ):
            schedule = _shader_nest(stage, scope)
        if not context.on_gpu:
            schedule, lanes = merge_vector_split(schedule, contains_a_stage)
        bounded = stage.bounds.items() if stage.kind in ("map", "reduce") else ()
        most = {str(definition.pure[d]): extent.attr for d, (_, extent) in bounded if is_const(extent)}
        nest = IterationSpace(schedule, scope, most, lambda v: self._name(f"{stage.name}.{v}"))

        overwrite = self._overwrite(stage, context)
        is_first_to_write = overwrite is not None and definition is stage.updates[0]

        built: dict[int, For] = {}

        def over_points(depth: int, code: Block) -> Block:
            """Wraps code in copies of the loops from `depth` inwards, leaving out the reduction loops."""
            for inner in reversed(range(depth, len(nest.loops))):
                if not nest.loops[inner].ordered:
                    code = (replace(built[inner], body=when(nest.trimmed_extent(inner)[1], code)),)
            return code

        parts = stage, definition, nest, self._storage[stage], self._name, over_points, context.on_gpu
        in_lanes = None if context.on_gpu or context.in_vector else vector_reduction(stage, definition, nest)
        summation = None if self._reassociator.strict else summation_of(*parts, in_lanes)
        is_atomic = in_lanes is not None or definition.nest.needs_atomics

        def inside(depth: int, context: _Enclosing) -> Block:
            """Builds everything inside the first `depth` loops: producers, then the remaining loops."""
            place = LoopLevel(stage, definition, nest.loops[depth - 1] if depth else None)
            code = self._level(place, nest, depth, context, lambda inner: rest(depth, inner))
            if overwrite and is_pure and depth == overwrite.depth_of_test(nest):
                return when(~overwrite.covers(nest.scope(depth)), code)
            return code

        def rest(depth: int, context: _Enclosing) -> Block:
            """Builds the loop at `depth`, or the innermost body if no loop is left."""
            if depth == len(nest.loops):
                point = {v: span.low for v, span in nest.scope(depth).spans.items()}
                return self._points.code(stage, definition, point, is_first_to_write, is_atomic, summation)
            kind = self._kind(nest, depth, context)
            inner = replace(
                context,
                threads=nest if kind == "gpu_thread" else context.threads,
                in_vector=context.in_vector or kind == "vectorized",
                loops=(*context.loops, nest.vars[depth].attr),
            )
            body = inside(depth + 1, inner)
            loop = self._loop(
                nest, depth, kind, (*summation.before_iteration(depth), *body) if summation else body
            )
            is_tile = context.on_gpu and kind == "unrolled"
            loop = built[depth] = replace(
                loop,
                lanes=lanes.get(nest.loops[depth].id, 1) if kind == "vectorized" else 1,
                repeatable=is_pure,
                ordered=nest.loops[depth].ordered,
                may_overrun=is_tile and self._pad(stage, definition, nest.loops[depth], loop),
            )
            return summation.around((loop,)) if summation and depth == summation.first else (loop,)

        return when(scope.used, inside(0, context))

    def _pad(self, stage: Stage, definition: Definition, loop: Loop, code: For) -> bool:
        """Pads a stage's storage so that an unrolled loop may run past its end. False if it cannot."""
        storage, count = self._storage[stage], code.var.range[1] + 1
        dimension = padded_dimension(stage, definition, loop)
        if dimension is None or storage is self.externals.get(stage) or count > _MOST_PADDING:
            return False
        if not stores_in_step(code, dimension):
            return False
        if code.extent.range[0] < count:
            storage.multiples[dimension] = math.lcm(storage.multiples.get(dimension, 1), count)
        return True

    def _overwrite(self, stage: Stage, context: _Enclosing) -> OverwrittenBox | None:
        """Gives the box that the pure definition may skip because the first update overwrites it.

        The update then computes the pure values itself, so it must be able to read all that they read.
        """
        devices = {self._plan.devices.get(each) for each in stage.definitions[:2]}
        is_plain = len(devices) == 1 and not context.in_vector and (not context.on_gpu or None not in devices)
        contains_a_stage = self._plan.inside.get(LoopLevel(stage, stage.definitions[0], None))
        return overwritten_by_update(stage) if is_plain and not contains_a_stage else None

    @staticmethod
    def _kind(nest: IterationSpace, depth: int, context: _Enclosing) -> LoopKind:
        """Gives the kind that a loop really has, given its device and the loops around and inside it."""
        loop = nest.loops[depth]
        kind = (_AS_GPU if context.on_gpu else _AS_CPU).get(loop.kind, loop.kind)
        is_nested = kind == "gpu_thread" and context.threads not in (None, nest)
        vectors = [d for d, each in enumerate(nest.loops) if each.kind == "vectorized"]
        # Only a CPU's innermost vectorized loop is a vector. The others unroll, if that makes few copies.
        demoted = vectors if context.on_gpu or context.in_vector else vectors[:-1]
        if depth in demoted:
            unrolled = [d for d, each in enumerate(nest.loops) if each.kind == "unrolled" or d in demoted]
            own, copies = (math.prod(nest.vars[d].range[1] + 1 for d in each) for each in ([depth], unrolled))
            is_few = own <= 64 if context.on_gpu else own <= 16 and copies <= 64
            return "unrolled" if is_few else "serial"
        return "serial" if is_nested or (kind == "parallel" and context.in_vector) else kind

    def _level(
        self,
        place: LoopLevel,
        nest: IterationSpace,
        depth: int,
        context: _Enclosing,
        rest: Callable[[_Enclosing], Block],
    ) -> Block:
        """Builds one loop level: it allocates and computes the stages scheduled there, then runs `rest`."""
        stored, computed = self._plan.stored_at.get(place, []), self._plan.computed_at.get(place, [])
        if not stored and not computed:
            return rest(context)
        within = [
            s
            for s in self._analysis.pipeline.stages
            if s in self._plan.inline or s in self._plan.inside[place]
        ]
        demands = list(reads(self._analysis, place.definition, nest.scope(depth)))
        bounds = infer(self._analysis, demands, within, limits=context.limits)
        context = replace(context, limits=self._limits(bounds))
        for stage in stored:
            self._storage[stage] = own_storage(stage, bounds.computed[stage], self._memory(stage, context))
            self._loops_around_storage[stage] = len(context.loops)
        code, slid = self._slide(computed, bounds, context)
        if slid:
            bounds = infer(
                self._analysis, demands, within, lambda s, needed: slid.get(s, needed), context.limits
            )
        wait: Block = (Barrier(),) if context.is_shared else ()
        for stage in computed:
            parts = [
                self._definition(stage, each, bounds.scopes[each], context) + wait
                for each in stage.definitions
            ]
            # Two stages that do not read each other, such as a product's operands, share one barrier.
            is_shared = len(computed) == 2 and stage not in producers_first(computed[1:], Stage.sources)
            code.append(Produce(stage.name, sum(parts, ())[: -1 if wait and is_shared else None]))
        code += rest(context) + wait * bool(computed)
        made = [
            step
            for stage in stored
            for step in allocate(stage, self._storage[stage], self._name, context.on_gpu)
        ]
        return (*made, *code, *(Free(buffer) for stage in stored for buffer in self._storage[stage].buffers))

    def _slide(
        self, stages: Sequence[Stage], bounds: Bounds, context: _Enclosing
    ) -> tuple[list[Statement], dict[Stage, Region]]:
        """Gives the statements that advance these stages' sliding windows, and the regions to compute."""
        code: list[Statement] = []
        slid = {}
        for stage in stages:
            storage, needed = self._storage[stage], bounds.needed[stage]
            dimension = sliding_dimension(stage, needed, context.loops[self._loops_around_storage[stage] :])
            storage.windows.append((bounds.computed[stage], dimension))
            if dimension is not None and self._plan.is_computed_once(stage):
                steps, slid[stage] = slide(stage, storage, needed, dimension, self._name)
                code += steps
        return code, slid

    @staticmethod
    def _memory(stage: Stage, context: _Enclosing) -> Memory:
        return "local" if context.is_shared else "private"
