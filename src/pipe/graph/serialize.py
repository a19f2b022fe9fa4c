"""A Pipeline as flat tables, which `pickle` can take however deep the expressions are."""

from __future__ import annotations

import io
import pickle
from dataclasses import replace
from typing import Any

from pipe.graph.inputs import Image, Parameter
from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Stage
from pipe.ir.node import node, walk


def to_data(pipeline: Pipeline) -> Any:
    stages = pipeline.stages
    roots = [root for stage in stages for root in stage.nodes()]
    roots += [end for image in pipeline.images for bound in image.bounds.values() for end in bound]
    nodes = walk(roots)
    owners: list[Stage | Image | Parameter] = [*stages, *pipeline.images, *pipeline.parameters]
    numbers = {id(thing): number for number, thing in enumerate([*owners, *nodes])}

    class Flattener(pickle.Pickler):
        def persistent_id(self, thing: Any) -> Any:
            if isinstance(thing, Stage) and id(thing) not in numbers:
                return thing.name  # A directive may name a Func that is no part of this pipeline.
            return numbers.get(id(thing))

    states = [vars(stage) | {"definitions": [replace(d) for d in stage.definitions]} for stage in stages]
    states += [vars(image) | {"default": None} for image in pipeline.images]
    states += map(vars, pipeline.parameters)
    table = [(n.op, n.type, [numbers[id(a)] for a in n.args], n.attr, numbers.get(id(n.ref))) for n in nodes]
    contents = io.BytesIO()
    Flattener(contents).dump((states, pipeline.outputs, pipeline.axes))
    return [(type(owner), owner.name) for owner in owners], table, contents.getvalue()


def from_data(data: Any) -> Pipeline:
    owners, table, contents = data
    things: list[Any] = []
    for kind, name in owners:
        things.append(kind.__new__(kind))
        things[-1].name = name
    for op, type, args, attr, ref in table:
        things.append(
            node(op, type, [things[arg] for arg in args], attr, None if ref is None else things[ref])
        )

    class Restorer(pickle.Unpickler):
        def persistent_load(self, number: Any) -> Any:
            return Stage(number) if isinstance(number, str) else things[number]

    states, outputs, axes = Restorer(io.BytesIO(contents)).load()
    for thing, state in zip(things, states):
        vars(thing).update(state)

    def all_of(kind: Any) -> tuple[Any, ...]:
        return tuple(thing for thing in things if isinstance(thing, kind))

    return Pipeline(all_of(Stage), outputs, all_of(Image), all_of(Parameter), axes)
