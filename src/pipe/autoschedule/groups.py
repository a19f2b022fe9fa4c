"""A group is a root stage's definition, cut into tiles, with the producers computed for each tile."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from pipe.analysis.bounds import Bounds, infer, reads
from pipe.analysis.regions import Region
from pipe.autoschedule.model import Model
from pipe.graph.stage import Definition, Source, Stage


@dataclass(eq=False)
class Group:
    stage: Stage
    definition: Definition
    sizes: dict[str, int]
    """Of a tile, by Var."""
    is_open: bool
    """It may take members."""
    members: dict[Stage, Bounds] = field(default_factory=dict)
    """Consumers first, with what one tile needs of each."""
    is_strip: bool = False
    """Its tiles run the whole way along x or y, for the sake of a scan."""


class Demands:
    """What one tile of each group needs of each stage, gathered from the outputs back."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._regions: dict[Source, dict[Group, list[Region]]] = defaultdict(lambda: defaultdict(list))

    def start(self, group: Group) -> None:
        scope = self._model.tile(group.definition, group.sizes)
        for source, region in reads(self._model.analysis, group.definition, scope):
            self._regions[source][group].append(Region(region.spans))

    def of(self, stage: Stage) -> dict[Group, Bounds]:
        """What computing a stage within each of the groups that read it would take."""
        return {
            group: infer(self._model.analysis, [(stage, region) for region in regions], [stage])
            for group, regions in self._regions[stage].items()
            if group.stage is not stage
        }

    def pass_on(self, stage: Stage, group: Group, bounds: Bounds) -> None:
        for source, region in bounds.needed.items():
            if source is not stage:
                self._regions[source][group].append(Region(region.spans))
