"""Resolves the directives into a Plan of the loop and the device of each stage, and refuses illegal ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from pipe.errors import ScheduleError
from pipe.graph.loops import CONCURRENT, Loop, LoopNest
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Definition, Level, Stage
from pipe.limits import NESTED_LOOPS
from pipe.schedule.machine import Machine


class LoopLevel(NamedTuple):
    """A loop level: the inside of one loop of a definition or, if `loop` is None, the outside of them all."""

    stage: Stage
    definition: Definition
    loop: Loop | None


Path = tuple[LoopLevel, ...]
"""The loops around some code, outermost first."""


def _on_gpu(stage: Stage, definition: Definition) -> bool:
    return stage.shader or definition.nest.on_gpu


def _only_unrolls_rvars(nest: LoopNest) -> bool:
    return not nest.single_thread and all(
        loop.kind == "serial" or (loop.reduces and loop.kind == "unrolled") for loop in nest.loops
    )


def has_own_loops(stage: Stage) -> bool:
    """Whether a stage has loop directives, which make sense only if it is stored."""
    pure_loops = [(d, [loop.id for loop in d.nest.loops if not loop.reduces]) for d in stage.definitions]
    reshaped = any(ids != [name for name in d.pure if name] for d, ids in pure_loops)
    return stage.shader or reshaped or not all(_only_unrolls_rvars(d.nest) for d in stage.definitions)


def _where(stage: Stage, *methods: str) -> str:
    found = [directive.location for directive in stage.directives if directive.method in methods]
    return f"{found[-1]}: " if found else ""


def _levels(places: Iterable[LoopLevel], method: str) -> list[str]:
    return [f"{method}({place.stage.name}, {place.loop.name})" for place in places if place.loop]


def _position(path: Path, level: Level) -> int | None:
    matches = (
        i
        for i, (stage, _, loop) in enumerate(path)
        if stage is level.stage and loop and loop.name == level.var
    )
    return next(matches, None)


class Plan:
    """Says where each stage is computed and stored, and on which device.

    An illegal schedule is a ScheduleError.
    """

    def __init__(
        self, pipeline: Pipeline, machine: Machine, strict: bool, unsized: Mapping[Stage, Set[int]] = {}
    ) -> None:
        """`unsized` has the dimensions of a stage's part of a loop that no constant is known to bound."""
        self._unsized = unsized
        self.pipeline, self.gpu, self.shaders, self._strict = pipeline, machine.gpu, machine.shaders, strict
        self.inline: set[Stage] = set()
        self.roots: list[Stage] = []
        self.computed_at: dict[LoopLevel, list[Stage]] = {}
        self.stored_at: dict[LoopLevel, list[Stage]] = {}
        self.inside: dict[LoopLevel, set[Stage]] = {}
        """All of the stages that are computed somewhere within each place."""
        self.devices: dict[Definition, str] = {}
        """The name of the device that runs each definition of a root stage."""
        self.notes: dict[str, str] = {}
        """For each stage that is not where its directives put it, the reason."""
        self.fallen_back: list[Stage] = []
        """The stages that are marked for the target's GPU, but run on the CPU."""
        self._paths: dict[Stage, list[Path]] = {}
        """The loops around each computation of a stage. An inline stage has one for each of its uses."""
        self._hoisted: set[Stage] = set()
        self._hosts = {
            level.stage for s in pipeline.stages for level in (s.compute, s.store) if isinstance(level, Level)
        }
        for stage in reversed(pipeline.stages):
            self._place(stage)
        for stages in (self.roots, *self.computed_at.values(), *self.stored_at.values()):
            stages.reverse()
        for stage in self.roots:
            if loop := stage.iteration:
                self.devices[stage.definitions[0]] = self.placement(loop.nexts[loop.number])
            elif self.shaders and stage.is_for_gpu:
                self.devices |= dict.fromkeys(stage.definitions, self._device_of_pass(stage))
            else:
                self.devices |= {each: self._device(stage, each) for each in stage.definitions}

    def placement(self, stage: Stage) -> str:
        """Gives "inline", or the name of the device that computes a stage."""
        if stage in self.inline and not stage.updates:
            return "inline"
        path = self._paths[stage][0]
        return self.devices[path[0].definition if path else stage.definitions[-1]]

    def groups(self, stage: Stage) -> list[Stage]:
        """Lists the root stages in whose loops a stage is computed."""
        return list(dict.fromkeys(path[0].stage if path else stage for path in self._paths[stage]))

    def is_computed_once(self, stage: Stage) -> bool:
        """Whether just one place in the code fills a stage's storage."""
        paths = self._paths[stage]
        return len({self._storage_place(stage, path) for path in paths}) == len({path[-1] for path in paths})

    def _uses(self, stage: Stage) -> list[Path]:
        paths: dict[Path, None] = {}
        for consumer in self.pipeline.consumers[stage]:
            if consumer in self.inline:
                paths |= dict.fromkeys(self._paths[consumer])
                continue
            for definition in consumer.definitions:
                if any(stage in root.free for root in definition.roots):
                    own = [
                        LoopLevel(consumer, definition, loop)
                        for loop in (None, *reversed(definition.nest.loops))
                    ]
                    paths |= {(*path, *own): None for path in self._paths[consumer]}
        return list(paths)

    def _place(self, stage: Stage) -> None:
        uses, level = self._uses(stage), stage.compute
        if stage.packed:
            self._check_packed(stage)
        if stage.role:
            self._check_role(stage)
        if stage in self.pipeline.outputs:
            if isinstance(level, Level) or isinstance(stage.store, Level):
                where = _where(stage, "compute_at", "store_at")
                raise ScheduleError(
                    f"{where}{stage.name!r} is an output, so its one legal level is compute_root()"
                )
            level = "root"
        elif level == "inline" and has_own_loops(stage):
            raise ScheduleError(
                f"{_where(stage, 'compute_inline')}{stage.name!r} is inline, so it has no loops to schedule; "
                f"drop its other directives, or use one of: {self._choices(uses)}"
            )
        elif not isinstance(level, Level) and level != "root":
            is_local = stage.kind == "map" or (
                stage.kind == "reduce" and stage.dimensions and stage not in self._hosts
            )
            asks_for_memory = stage.store is not None or stage.is_costly
            is_stored = has_own_loops(stage) or (level is None and asks_for_memory)
            level = (
                "inline"
                if is_local and not is_stored and not self._would_disqualify_a_pass(stage, uses)
                else "root"
            )
        if level == "inline":
            self.inline.add(stage)
            self._paths[stage] = uses
        elif level == "root" or self._must_hoist(stage, level, uses):
            if isinstance(stage.store, Level) and stage not in self._hoisted:
                raise ScheduleError(
                    f"{_where(stage, 'store_at')}{stage.name!r} is computed at the root, outside the loop "
                    "that would store it; drop store_at, "
                    f"or add one of: {self._choices(uses, root=False)}"
                )
            self.roots.append(stage)
            self._paths[stage] = [()]
        else:
            self._place_inside(stage, level, uses)

    def _check_packed(self, stage: Stage) -> None:
        inputs = stage.extern.inputs(stage) if stage.extern else []
        is_moved = stage.compute != "root" or stage.folds or stage in self.pipeline.outputs
        if is_moved or (stage.extern and stage in self._hosts) or not all(each.packed for each in inputs):
            raise ScheduleError(
                f"{stage.name!r} is laid out for a hand-written kernel, so it stays as it is; "
                "schedule the Funcs that the kernel reads, or the one that it gives"
            )

    def _check_role(self, stage: Stage) -> None:
        is_moved = stage.compute != ("inline" if stage.role == "counter" else "root") or stage.folds
        if is_moved or (stage.iteration and stage in self._hosts):
            raise ScheduleError(
                f"{_where(stage, 'compute_at', 'compute_inline', 'compute_root', 'fold_storage')}"
                f"{stage.name!r} is kept by a loop from one step to the next, so it stays where it is; "
                "schedule the Funcs that the step reads, or the one that pipe.iterate gives"
            )

    def _would_disqualify_a_pass(self, stage: Stage, uses: list[Path]) -> bool:
        """Whether inlining a stage would make a render pass fall back to the CPU."""
        if not self.shaders or not any(path[0].stage.is_for_gpu for path in uses):
            return False
        is_suspect = stage.updates or stage.name in dict(self.shaders.refused)
        unsupported_reason = self.shaders.unsupported_reason(stage, self._strict) if is_suspect else None
        if unsupported_reason:
            self.notes[stage.name] = f"falls back to the CPU, because {unsupported_reason}"
        return bool(unsupported_reason)

    def _choices(self, uses: list[Path], root: bool = True) -> str:
        """Lists the legal levels for a stage with these uses, for an error message."""
        around = [place for place in uses[0] if place.loop]
        shared = [
            p
            for p in around
            if p.loop and all(_position(u, Level(p.stage, p.loop.name)) is not None for u in uses)
        ]
        return ", ".join(["compute_root()"] * root + _levels(shared, "compute_at")) or "none"

    def _must_hoist(self, stage: Stage, level: Level, uses: list[Path]) -> bool:
        """Whether a stage's level would straddle a kernel's boundary, so that it has to move to the root."""
        positions = [_position(path, level) for path in uses]
        if None in positions:
            reached = [
                c for c in self.pipeline.stages if c in self._hoisted and any(u[0].stage is c for u in uses)
            ]
            if not reached:
                raise ScheduleError(
                    f"{_where(stage, 'compute_at')}{stage.name!r} cannot be computed at "
                    f"{level.stage.name}.{level.var}, which is not a loop around all that reads it; "
                    f"the legal choices are: {self._choices(uses)}"
                )
            reason = f"{reached[0].name} is there"
        elif self.gpu is None and self.shaders is None:
            return False
        elif self.gpu and any(
            place.loop and place.loop.kind == "gpu_block"
            for path, i in zip(uses, positions)
            for place in path[(i or 0) + 1 :]
        ):
            reason = f"{level.stage.name}.{level.var} is outside the work-groups"
        elif stage.is_for_gpu and not all(_on_gpu(*path[0][:2]) for path in uses):
            reason = "a kernel is not launched from within a loop on the CPU"
        elif self.gpu and self._unsized.get(stage) and all(_on_gpu(*path[0][:2]) for path in uses):
            reason = "its size in the kernel depends on a Param with no set_range"
        else:
            return False
        self._hoisted.add(stage)
        stage.folds = {}
        self.notes[stage.name] = f"computed at the root, because {reason}"
        return True

    def _place_inside(self, stage: Stage, level: Level, uses: list[Path]) -> None:
        paths = list({path[: (_position(path, level) or 0) + 1]: None for path in uses})
        self._paths[stage] = paths
        if unfoldable := stage.folds.keys() & self._unsized.get(stage, ()):
            stage.folds = {d: length for d, length in stage.folds.items() if d not in unfoldable}
            self.notes[stage.name] = (
                "fold_storage had no effect: its window depends on a Param with no set_range"
            )
        for path in paths:
            outside = path[: path.index(self._storage_place(stage, path)) + 1]
            if stage.memory == "GPUShared" and any(p.loop and p.loop.kind == "gpu_thread" for p in outside):
                self.notes[stage.name] = "store_in had no effect: each work-item computes a part of its own"
            NESTED_LOOPS.check(sum(place.loop is not None for place in path), repr(path[0].stage.name))
            if self.gpu and any(definition.nest.has("gpu_block") for definition in stage.definitions):
                raise ScheduleError(
                    f"{_where(stage, 'compute_at')}{stage.name!r} is computed inside a kernel, so it cannot "
                    "have work-groups of its own; use gpu_threads alone, or compute_root()"
                )
            for table, place in (
                (self.computed_at, path[-1]),
                (self.stored_at, self._storage_place(stage, path)),
            ):
                if stage not in table.setdefault(place, []):
                    table[place].append(stage)
            for place in path:
                self.inside.setdefault(place, set()).add(stage)

    def _storage_place(self, stage: Stage, path: Path) -> LoopLevel:
        if stage.store is None:
            return path[-1]
        outermost = max(
            i for i, place in enumerate(path) if i == 0 or (place.loop and place.loop.kind in CONCURRENT)
        )
        position = 0 if stage.store == "root" else _position(path, stage.store)
        if position is None or position < outermost:
            racing = path[outermost].loop
            cause = f"outside the {racing.kind} loop {racing.name!r}, which would be a race" if racing else ""
            cause = "in a loop that is not around the one that computes it" if position is None else cause
            choices = ", ".join(["store_root()"] * (outermost == 0) + _levels(path[outermost:], "store_at"))
            where = _where(stage, "store_at", "store_root")
            raise ScheduleError(f"{where}{stage.name!r} is stored {cause}; the legal choices are: {choices}")
        return path[position]

    def within(self, stage: Stage, definitions: Iterable[Definition]) -> list[Stage]:
        """Lists the stages that some definitions of a root stage compute, inline or in their loops."""
        places = {(LoopLevel(stage, definition, None),) for definition in definitions}
        return [s for s in self.pipeline.stages if any(path[:1] in places for path in self._paths[s])]

    def _fall_back(self, stage: Stage, unsupported_reason: str) -> str:
        self.notes[stage.name] = f"falls back to the CPU, because {unsupported_reason}"
        self.fallen_back.append(stage)
        return "cpu"

    def _device_of_pass(self, stage: Stage) -> str:
        assert self.shaders is not None
        for each in (stage, *self.within(stage, stage.definitions)):
            if unsupported_reason := self.shaders.unsupported_reason(each, self._strict):
                culprit = "" if each is stage else f"of {each.name}, which is computed within it: "
                return self._fall_back(stage, culprit + unsupported_reason)
        return self.shaders.target

    def _device(self, stage: Stage, definition: Definition) -> str:
        if not _on_gpu(stage, definition):
            return "cpu"
        if self.gpu is None:
            self.notes[stage.name] = "marked for the GPU, but the target has none"
            return "cpu"
        if stage.extern:
            self.notes[stage.name] = "a hand-written kernel"
            return self.gpu.target
        for each in (definition, *(d for s in self.within(stage, [definition]) for d in s.definitions)):
            if unsupported_reason := self.gpu.unsupported_reason(each, self._strict):
                return self._fall_back(stage, unsupported_reason)
        return self.gpu.target
