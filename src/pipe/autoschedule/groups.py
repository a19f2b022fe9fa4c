"""A group is a root stage's definition, cut into tiles, with the producers computed for each tile."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from pipe.analysis.bounds import Bounds, infer, reads
from pipe.analysis.regions import Region
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Source, Stage


@dataclass(eq=False)
class Group:
    stage: Stage
    definition: Definition
    sizes: dict[str, int]
    """The size of a tile along each Var that is tiled."""
    is_open: bool
    """Whether producers may be computed in its tiles."""


class Demands:
    """Collects the region that one tile of each group needs of each stage, from the outputs back."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._regions: dict[Source, dict[Group, list[Region]]] = defaultdict(lambda: defaultdict(list))

    def start(self, group: Group) -> None:
        """Records what a new group's own definition reads."""
        scope = self._model.tile(group.definition, group.sizes)
        for source, region in reads(self._model.analysis, group.definition, scope):
            self._regions[source][group].append(Region(region.spans))

    def of(self, stage: Stage) -> dict[Group, Bounds]:
        """Gives, for each group that reads a stage, the bounds of computing it within one tile."""
        return {
            group: infer(self._model.analysis, [(stage, region) for region in regions], [stage])
            for group, regions in self._regions[stage].items()
            if group.stage is not stage
        }

    def pass_on(self, stage: Stage, group: Group, bounds: Bounds) -> None:
        """Records that a stage is computed within a group, which then needs what the stage reads."""
        for source, region in bounds.needed.items():
            if source is not stage:
                self._regions[source][group].append(Region(region.spans))
