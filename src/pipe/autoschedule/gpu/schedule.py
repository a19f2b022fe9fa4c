"""Schedules a pipeline for a GPU: exposes parallelism, searches for kernels, and writes their directives."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from pipe.autoschedule.builder import INLINE, Draft
from pipe.autoschedule.gpu.directives import DirectiveWriter
from pipe.autoschedule.gpu.features.stages import PipelineFeatures
from pipe.autoschedule.gpu.parallelism.product_tiles import tile_products
from pipe.autoschedule.gpu.parallelism.products import pack_operands, split_products
from pipe.autoschedule.gpu.parallelism.reductions import factor_reductions
from pipe.autoschedule.gpu.parallelism.scans import spread_scans
from pipe.autoschedule.gpu.parallelism.scatters import widen_scatters
from pipe.autoschedule.gpu.search.kernels import KernelCandidate
from pipe.autoschedule.gpu.search.placement import PlacementSearch
from pipe.autoschedule.reads import is_gather
from pipe.graph.stage import Source, Stage
from pipe.ir.node import depends_on_data, is_const
from pipe.ir.ops import Op
from pipe.schedule.machine import Gpu

_WIDE_CHANNELS = 8, 12, 16
"""The extents beyond a pixel's that are a whole number of wide loads, as of a 3 x 4 matrix."""


def schedule_for_gpu(draft: Draft, gpu: Gpu, strict: bool) -> None:
    spread_scans(draft, gpu, strict)
    pack_operands(draft)
    tile_products(draft, gpu, strict)
    split_products(draft, gpu, strict)
    widen_scatters(draft, gpu, strict)
    factor_reductions(draft, gpu, strict)
    _keep_channels_together(draft)
    features = PipelineFeatures(draft, gpu, strict)
    search = PlacementSearch(features)
    search.run()
    _write(features, search)
    draft.refresh()


def _gathered_dimensions(stages: Sequence[Stage]) -> dict[Source, set[int]]:
    """Finds the dimensions that are read at computed coordinates, directly or through pure stages."""
    found: dict[Source, set[int]] = defaultdict(set)
    for stage in reversed(stages):
        passed = set() if stage.updates else {stage.vars[d] for d in found.get(stage, ())}
        # A scatter's own reads are atomic, and those are quicker in planes.
        for read in (read for each in stage.definitions for read in each.calls if read.ref is not stage):
            found[read.ref] |= {
                d
                for d, at in enumerate(read.args)
                if depends_on_data(at) or (at.op == Op.VAR and at.attr in passed)
            }
    return found


def _keep_channels_together(draft: Draft) -> None:
    """Interleaves the short dimensions of each gathered stage, so that a few wide loads fetch them all."""
    model, stages = draft.model, draft.model.pipeline.stages
    reads = [read for s in stages for each in s.definitions for read in each.calls if read.ref is not s]
    direct, gathered = {read.ref for read in reads if is_gather(read)}, _gathered_dimensions(stages)
    for stage in (each for each in stages if gathered[each] and draft.is_free(each)):
        extents = [span.extent for span in model.bounds.computed[stage].spans]
        channels = model.channels(stage.definitions[0]) if stage in direct else []
        channels = (
            channels
            or [
                name
                for d, (name, n) in enumerate(zip(stage.vars, extents))
                if d not in gathered[stage] and is_const(n) and n.attr in _WIDE_CHANNELS
            ][-1:]
        )
        others = [name for name in stage.vars if name not in channels]
        if channels and others and model.work(stage) > model.points(stage):
            # The model's copy is told too, which saves analysing the pipeline again.
            stage.storage_order = draft.func(stage).reorder_storage(*channels, *others)._stage.storage_order


def _is_single_group(kernel: KernelCandidate | None) -> bool:
    return kernel is not None and (kernel.single_group_shape is not None or not kernel.host.axes)


def _write(features: PipelineFeatures, search: PlacementSearch) -> None:
    draft, writer, kernels = features.draft, DirectiveWriter(features), list[KernelCandidate | None]()
    for stage in (stage for stage, place in search.places.items() if place == "root"):
        if draft.is_kept(stage):
            draft.keep(stage)
        else:
            draft.store_at_root(stage, "a kernel of its own, since its readers would repeat too much of it")
            if unsupported_reason := features.unsupported_reasons[stage]:
                draft.reasons[stage.name] = f"falls back to the CPU, because {unsupported_reason}"
                writer.fallback(stage)
        is_open = not draft.is_kept(stage) and not features.unsupported_reasons[stage]
        kernels += search.kernels[stage] if is_open else [None]
    # One work-group gains nothing unless it shares its launch with a neighbour.
    for are_single, group in itertools.groupby(kernels, _is_single_group):
        run = [kernel for kernel in group if kernel]
        for kernel in run:
            writer.kernel(kernel, (are_single and len(run) > 1 and kernel.single_group_shape) or kernel.shape)
    for stage, place in search.places.items():
        if place == "inline" and stage not in writer.private:
            writer.inline(stage, draft.func(stage))
            if stage.compute is None:
                draft.reasons[stage.name] = INLINE
