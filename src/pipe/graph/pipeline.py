"""A snapshot of the stages that some outputs need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pipe.errors import DefinitionError
from pipe.graph.inputs import AXES_ARE_REVERSED, Image, Parameter
from pipe.graph.iteration import refuse_leaks
from pipe.graph.random import random_bits
from pipe.graph.stage import Level, Source, Stage
from pipe.graph.verify import verify_pipeline
from pipe.ir.node import Node, Rewriter, const, node, walk
from pipe.ir.ops import Op
from pipe.ir.types import I32
from pipe.limits import DEFINITIONS, OPERATIONS

RESERVED_NAMES = ("size", "origin", "out")


@dataclass(frozen=True, eq=False)
class Pipeline:
    stages: tuple[Stage, ...]
    """The stages, producers first. No two stages or images share a name."""
    outputs: tuple[Stage, ...]
    images: tuple[Image, ...]
    """The inputs and the constant images, in the order in which they were made."""
    parameters: tuple[Parameter, ...]
    axes: str

    @cached_property
    def consumers(self) -> dict[Source, list[Stage]]:
        sources: list[Source] = [*self.images, *self.stages]
        found: dict[Source, list[Stage]] = {source: [] for source in sources}
        for stage in self.stages:
            for source in stage.sources():
                found[source].append(stage)
        return found

    @cached_property
    def inputs(self) -> tuple[Image, ...]:
        return tuple(image for image in self.images if image.data is None)

    def copy(self) -> Pipeline:
        """Makes a new snapshot, which includes the stages that directives have added since this one.

        It has the same images and Params in the same order, even those that nothing reads any more.
        """
        return snapshot(self.outputs, self.axes, self.images, self.parameters)


def producers_first(outputs: Iterable[Stage], sources: Callable[[Stage], Sequence[Source]]) -> list[Stage]:
    """Sorts topologically all the stages that `outputs` depend on."""
    ordered: dict[Stage, None] = {}
    seen: set[Stage] = set()
    stack = [(stage, False) for stage in outputs][::-1]
    while stack:
        stage, finished = stack.pop()
        if finished:
            ordered[stage] = None
        elif stage not in seen:
            seen.add(stage)
            stack.append((stage, True))
            stack += [(source, False) for source in sources(stage)[::-1] if isinstance(source, Stage)]
    return list(ordered)


def _stand_in(source: Source, consumer: Stage) -> Source:
    """Gives what `consumer` really reads when it asks for `source`, given the wrappers that `in_` made."""
    while source is not consumer and consumer not in source.wrappers.values() and not consumer.iteration:
        wrapper = source.wrappers.get(consumer) or source.wrappers.get(None)
        if wrapper is None:
            break
        source = wrapper
    return source


def inherit_wrappers(new: Stage, old: Stage) -> None:
    """Has a stage that took over some of another's reads keep to the wrappers that those went through."""
    pending = new.sources()
    for source in pending:
        if old in source.wrappers.values():
            source.wrappers[new] = new  # As a part of the wrapper, it reads the source itself.
        elif wrapper := source.wrappers.get(old):
            pending.append(source.wrappers.setdefault(new, wrapper))
        elif wrapper := source.wrappers.get(None):
            pending.append(wrapper)


def _leaves(stages: Sequence[Stage]) -> tuple[list[Image], list[Parameter]]:
    refs: dict[Any, None] = {}
    roots = [root for stage in stages for root in stage.nodes()]
    while roots:
        new = {found.ref: None for found in walk(roots) if found.ref not in refs}
        refs |= new
        roots = [
            end for ref in new if isinstance(ref, Image) for bound in ref.bounds.values() for end in bound
        ]
    images = sorted((ref for ref in refs if isinstance(ref, Image)), key=lambda image: image.serial)
    return images, [ref for ref in refs if isinstance(ref, Parameter)]


def unique_names(stages: Sequence[Stage], leaves: Sequence[Image | Parameter]) -> dict[Any, str]:
    """Gives each stage, image and Param its own name, adding `$2` and so on to repeats."""
    names: dict[Any, str] = {}
    for leaf in leaves:
        if leaf.named and getattr(leaf, "data", None) is None:
            if leaf.name in RESERVED_NAMES:
                raise DefinitionError(
                    f"an input or Param cannot be named {leaf.name!r}: a call has its own {leaf.name}="
                )
            if leaf.name in names.values():
                raise DefinitionError(f"two inputs or Params are named {leaf.name!r}; give each its own name")
            names[leaf] = leaf.name
    # A stage may share its name with a Param, which is never in the same place.
    taken = {name for leaf, name in names.items() if isinstance(leaf, Image)}
    taken_by_leaves = set(names.values())
    repeats: dict[str, int] = {}
    for thing in (*leaves, *stages):
        if thing not in names:
            name = thing.name
            while name in taken or (name in taken_by_leaves and not isinstance(thing, Stage)):
                repeats[thing.name] = repeats.get(thing.name, 1) + 1
                name = f"{thing.name}${repeats[thing.name]}"
            names[thing] = name
            taken.add(name)
    return names


def reachable(outputs: Sequence[Stage]) -> tuple[list[Stage], list[Image], list[Parameter]]:
    """Finds the stages, images and Params that some outputs use, and checks the limits on their size."""
    for output in outputs:
        if not output.definitions:
            raise DefinitionError(
                f"Func {output.name!r} has no definition; write {output.name}[x, y] = ... first"
            )
    stages = producers_first(outputs, lambda stage: [_stand_in(source, stage) for source in stage.sources()])
    DEFINITIONS.check(sum(len(stage.definitions) for stage in stages), "the pipeline")
    OPERATIONS.check(len(walk(root for stage in stages for root in stage.nodes())), "the pipeline")
    return stages, *_leaves(stages)


def copy_stage(stage: Stage, copies: dict[Any, Any], change: Callable[[Node], Node]) -> None:
    """Fills in `copies[stage]`, so that it refers to the other copies."""

    def moved(value: Any) -> Any:
        if isinstance(value, Level):
            return Level(copies.get(value.stage, value.stage), value.var)
        if isinstance(value, list):
            return [moved(item) for item in value]
        return copies.get(value, value) if isinstance(value, Stage | Image) else value

    copy = copies[stage]
    copy.definitions = [definition.map_nodes(change) for definition in stage.definitions]
    copy.bounds = {dim: (change(low), change(extent)) for dim, (low, extent) in stage.bounds.items()}
    copy.iteration = stage.iteration and stage.iteration.copied(copies, change)
    copy.requirements = tuple(each.map_nodes(change) for each in stage.requirements)
    copy.extents = {dim: change(extent) for dim, extent in stage.extents.items()}
    copy.compute, copy.store = moved(stage.compute), moved(stage.store)
    copy.directives = [
        replace(d, args=tuple(map(moved, d.args)), result=moved(d.result)) for d in stage.directives
    ]


def _own_axes(outputs: Sequence[Stage]) -> str:
    """Gives the default order of axes for these outputs.

    It matters only for those of 3 or more dimensions.
    """
    found = {output.axes or "image": output.name for output in outputs if output.dimensions >= 3}
    if len(found) > 1:
        raise DefinitionError(
            f'the output {found["reversed"]!r} has axes="reversed" and {found["image"]!r} has not; '
            "give compile the axes= that all results should have"
        )
    return next(iter(found), "image")


def snapshot(
    outputs: Sequence[Stage],
    axes: str | None = "image",
    images: Sequence[Image] = (),
    parameters: Sequence[Parameter] = (),
    binds_operands: bool = False,
) -> Pipeline:
    """Makes a Pipeline of copies, which later changes to these stages do not affect.

    Its arguments are `images` and `parameters`, followed by any others that the stages use. `axes` applies to
    the results, and to images that have none of their own. With None, the outputs keep theirs.
    `binds_operands` turns the arrays that filters were given into the last inputs, with those as defaults.
    """
    stages, used_images, used_parameters = reachable(outputs)
    images = list(dict.fromkeys([*images, *used_images]))
    parameters = list(dict.fromkeys([*parameters, *used_parameters]))
    axes, result_axes = axes or "image", axes or _own_axes(outputs)
    for image in images:
        if image.measured and axes == "reversed":
            raise DefinitionError(
                f"the width, height or channels of Buffer {image.name!r} were taken in image order, but the "
                'pipeline is compiled with axes="reversed"; give the Buffer its own axes='
            )
    # Outputs are named first, so that they keep their own names.
    names = unique_names([*outputs, *stages], [*images, *parameters])
    copies: dict[Any, Any] = {stage: replace(stage.copy(), name=names[stage]) for stage in stages}
    copies |= {p: replace(p, name=names[p]) for p in parameters}
    copies |= {
        i: replace(
            i, name=names[i], axes=i.axes or axes, measured=False, wrappers={}, estimates=dict(i.estimates)
        )
        for i in images
    }
    for image in (
        image for image in images if binds_operands and image.is_operand and image.data is not None
    ):
        copies[image] = replace(copies[image], data=None, default=image.data, named=False)
    images.sort(key=lambda image: copies[image].data is not image.data)
    draws = sorted(
        {n.attr for n in walk(root for stage in stages for root in stage.nodes()) if n.op == Op.RANDOM}
    )
    draw_numbers = {serial: number for number, serial in enumerate(draws)}

    def copier(consumer: Stage | None, resolving: tuple[Node, ...] = ()) -> Rewriter:
        def rule(old: Node, args: tuple[Node, ...]) -> Node:
            ref = copies.get(_stand_in(old.ref, consumer) if old.op == Op.CALL and consumer else old.ref)
            if old is AXES_ARE_REVERSED:
                return const(axes == "reversed", old.type)
            if old.op == Op.RANDOM:
                return random_bits(draw_numbers[old.attr], args)
            if old.op in (Op.PROBE, Op.STRICT_FLOAT):
                return args[0]  # It is in a filter's check of a setting, and so in the filter's values too.
            if old.op == Op.SIZE and isinstance(old.ref, Stage) and old.ref not in outputs:
                return const(0, I32)  # It has no array. Only the choice of a branch depends on this.
            if old.op == Op.SIZE and isinstance(ref, Image) and old.attr[0] != "stride":
                part, dimension = old.attr
                if part == "min":
                    # A promised min may be written in terms of itself: it then starts from the array's, 0.
                    bound = None if old in resolving else old.ref.bounds.get(dimension)
                    return const(0, I32) if bound is None else copier(None, (*resolving, old))(bound[0])
                if ref.data is not None:
                    return const(ref.measure(part, dimension), I32)
            return node(old.op, old.type, args, old.attr, ref)

        return Rewriter(rule)

    for image in images:
        copies[image].bounds = {
            dim: (copier(None)(image.size("min", dim)), copier(None)(extent))
            for dim, (_, extent) in image.bounds.items()
        }
    for stage in stages:
        copy_stage(stage, copies, copier(stage))

    def copied(things: Iterable[Any]) -> tuple[Any, ...]:
        return tuple(copies[thing] for thing in things)

    refuse_leaks(copied(stages), copied(outputs))
    verify_pipeline(copied(stages), copied(images), "the snapshot")
    return Pipeline(copied(stages), copied(outputs), copied(images), copied(parameters), result_axes)
