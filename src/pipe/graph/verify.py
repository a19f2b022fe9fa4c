"""Verifies stages and pipelines after a transform. Like `ir/verify.py`, it runs only under PIPE_VERIFY=1."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pipe.graph.stage import Definition, Source, Stage
from pipe.ir.types import BOOL
from pipe.ir.verify import VerificationError, is_verifying, verify


def _faults(stage: Stage, definition: Definition) -> Iterator[str]:
    if len(definition.coords) != stage.dimensions:
        yield f"writes at {len(definition.coords)} coordinates, not {stage.dimensions}"
    if (types := tuple(value.type for value in definition.values)) != stage.types:
        yield f"has values of the types {types}, not {stage.types}"
    if definition.predicate.type is not BOOL:
        yield f"has a predicate of the type {definition.predicate.type}"
    used = {name for root in definition.roots for name in root.free if isinstance(name, str)}
    if unbound := used - {*definition.pure, *(axis.name for axis in definition.domain)}:
        yield f"uses the variables {sorted(unbound)}, which no loop runs over"


def verify_stages(stages: Iterable[Stage], after: str) -> None:
    """Checks the nodes of these stages, and that each definition fits its stage. `after` names the pass."""
    for stage in stages if is_verifying() else ():
        verify(stage.nodes(), after)
        for number, definition in enumerate(stage.definitions):
            for fault in _faults(stage, definition):
                raise VerificationError(f"definition {number} of {stage.name!r} {fault}", after)


def verify_pipeline(stages: Sequence[Stage], images: Iterable[Source], after: str) -> None:
    """Does what `verify_stages` does, and checks that each stage reads only `images` and earlier stages."""
    if not is_verifying():
        return
    verify_stages(stages, after)
    available = set(images)
    for stage in stages:
        for source in stage.sources():
            if source not in available:
                raise VerificationError(
                    f"{stage.name!r} reads {source.name!r}, which is not before it", after
                )
        available.add(stage)
