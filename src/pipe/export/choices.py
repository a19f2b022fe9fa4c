"""Chooses the variants of an export, in the order in which a host tries them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace

from pipe.analysis.arguments import Arguments, Fact, Key, is_setting
from pipe.backends.base import Renderer
from pipe.errors import ScheduleError
from pipe.export.interface import Interface
from pipe.export.layouts import Numbers, typical_calls
from pipe.export.targets import PLAIN_GPU, Destination
from pipe.export.text import UniqueNames
from pipe.export.variants import ROW_ALIGNMENT, Exported, build, fits_its_array
from pipe.ir.evaluate import Evaluator
from pipe.ir.node import TRUE
from pipe.lower.variant import Variant
from pipe.runtime.builds.specialiser import with_settings
from pipe.runtime.builds.variants import SIDES, classify


def _with_facts(interface: Interface, variant: Variant, facts: Mapping[Key, Fact]) -> Variant:
    return replace(variant, arguments=Arguments(tuple({**facts, **interface.table_facts}.items())))


def _for_any_params(variant: Variant) -> Variant:
    facts = tuple((key, fact) for key, fact in variant.arguments.facts if not is_setting(key))
    return replace(variant, arguments=Arguments(facts))


def _for_layout(interface: Interface, numbers: Numbers, aligned: bool) -> Variant:
    variant = classify(interface.analysis, interface.bounds, Evaluator(numbers), aligned)
    variant = with_settings(variant, interface.specialiser.at_defaults)
    # An image of one channel is the same in either layout.
    facts = {
        k: f
        for k, f in variant.arguments.facts
        if k[0] != "stride" or numbers["buffer_extent", k[1], k[3]] != 1
    }
    is_estimated = any(array.source.estimates for array in interface.arrays)
    return _with_facts(interface, variant if is_estimated else replace(variant, side=max(SIDES)), facts)


def _for_parts(interface: Interface, like: Variant) -> Variant:
    """Widens a variant to take strips and crops of the same layout."""
    facts: dict[Key, Fact] = {
        key: ("at least", 1) if key[0] == "buffer_extent" and key[2] < 2 else fact
        for key, fact in like.arguments.facts
        if key[0] not in ("min", "extent") or key[2] >= 2
    }
    return _with_facts(interface, like, facts)


def _for_any_layout(interface: Interface, like: Variant, keeps_channels: bool) -> Variant:
    analysis, bounds = interface.analysis, interface.bounds
    spilled = [o.name for o in analysis.pipeline.outputs if fits_its_array(analysis, bounds, o) is not TRUE]
    facts = {
        key: fact
        for key, fact in like.arguments.facts
        if keeps_channels
        and (is_setting(key) or (key[0] in ("min", "buffer_extent", "extent") and key[2] == 2))
    }
    return _with_facts(interface, replace(like, spilled=tuple(spilled), wide=True), facts)


class _Chooser:
    def __init__(self, interface: Interface, destination: Destination) -> None:
        self._interface, self._destination, self._namer = interface, destination, UniqueNames()
        self.found: list[Exported] = []
        self.for_defaults: list[Exported] = []
        """Quicker forms of the variants found, for when the Params that size a loop have their defaults."""
        aligned = destination.machine.gpu is not None
        self._by_layout: dict[Variant, str] = {}
        self._by_channels: dict[Variant, str] = {}
        for name, channels, numbers in typical_calls(interface, ROW_ALIGNMENT if aligned else 1):
            variant = _for_layout(interface, numbers, aligned)
            self._by_layout.setdefault(variant, name)
            self._by_channels.setdefault(_for_any_layout(interface, variant, True), f"channels{channels}")
        self._general = _for_any_layout(interface, next(iter(self._by_layout)), False)

    def _build(
        self, variant: Variant, name: str, renderer: Renderer | None, checking: bool
    ) -> Exported | None:
        """Builds a variant, or gives None if a hand schedule does not suit it. The first one must suit."""
        destination = replace(self._destination, renderer=renderer or self._destination.renderer)
        try:
            built = build(self._interface, name, variant, destination, checking and not self.found)
            if destination.is_web:
                _refuse_cpu_stages(self._interface, built)
        except ScheduleError:
            if not self.found:
                raise
            return None
        return replace(built, name=self._namer(name))

    def _add(self, variant: Variant, name: str, renderer: Renderer | None = None) -> bool:
        """Adds a variant if it builds. As in `compile`, directives are checked with Params' defaults."""
        plain = _for_any_params(variant)
        if not (built := self._build(plain, name, renderer, checking=variant == plain)):
            return False
        if variant != plain and (twin := self._build(variant, f"{name}_defaults", renderer, checking=True)):
            self.for_defaults.append(twin)
        self.found.append(built)
        return True

    def _add_general(self, name: str, renderer: Renderer | None = None) -> None:
        if not self._add(self._general, name, renderer):
            for variant in self._by_channels:
                self._add(_for_any_params(variant), name, renderer)

    def for_kernels(self) -> None:
        for variant, name in self._by_layout.items():
            self._add(variant, name)
        self._interface.winners.check_some_were_found()
        usual, name = next(iter(self._by_layout.items()))
        if (parts := _for_parts(self._interface, usual)) != usual:
            self._add(parts, f"{name}_part")
        self._add_general("general")
        if any(each.needs for each in self.found):
            self._add_general("fallback", PLAIN_GPU)

    def for_shaders(self) -> None:
        """Chooses a variant for each count of channels, since layouts make no difference to a texture."""
        for variant, name in (self._by_channels | {self._general: "general"}).items():
            self._add(variant, name)
        if not self._destination.is_web and any(each.drawing for each in self.for_defaults + self.found):
            on_cpu = replace(self._destination, renderer=None)
            self.found.append(build(self._interface, "fallback", self._general, on_cpu, checking=False))


def _refuse_cpu_stages(interface: Interface, variant: Exported) -> None:
    """Raises an error if a stage needs the CPU, and names the user's stage, not one of the scheduler's."""
    placement, shaders = variant.compilation.placement, variant.compilation.machine.shaders
    if "cpu" not in placement.values() or shaders is None:
        return
    stages = [stage for stage in interface.analysis.pipeline.stages if placement[stage.name] != "opengl"]
    objections = [(stage.name, shaders.unsupported_reason(stage, interface.strict)) for stage in stages]
    unmarked = 'it is not marked with glsl(), and the schedule is not "auto"'
    objections += [(name, unmarked) for name, device in placement.items() if device == "cpu"]
    name, reason = next((name, reason) for name, reason in objections if reason)
    raise ScheduleError(
        f"WebGL has no CPU stages, and {name!r} would be one, because {reason}; "
        'change the stage, or export for "opengl"'
    )


def exported_variants(interface: Interface, destination: Destination) -> list[Exported]:
    chooser = _Chooser(interface, destination)
    if destination.machine.shaders:
        chooser.for_shaders()
    else:
        chooser.for_kernels()
    for message, _ in chooser.found[0].compilation.fallbacks():
        warnings.warn(message, stacklevel=5)
    return chooser.for_defaults + chooser.found
