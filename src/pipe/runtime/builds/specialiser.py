"""Decides which values of the Params get code of their own, so that a slider causes only a few builds."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import replace
from typing import Any

from pipe.analysis.analysis import Analysis
from pipe.analysis.arguments import Arguments, Fact, Key
from pipe.analysis.bounds import Bounds
from pipe.analysis.specialisation import params_of, settings
from pipe.ir.evaluate import Evaluator
from pipe.lower.variant import Variant
from pipe.runtime.builds.variants import SIDES

_MOST_SPECIALISED = 8

Facts = tuple[tuple[Key, Fact], ...]


def _rounded(value: Any) -> Any:
    """The nearest power of two. Calls with similar values then find each other's code on disk."""
    if not value or not math.isfinite(value):
        return 0
    power = 2 ** round(math.log2(abs(value)))
    return power if value > 0 else -power


def with_settings(variant: Variant, facts: Facts) -> Variant:
    return replace(variant, arguments=Arguments(facts + variant.arguments.facts))


class Specialiser:
    """Specialises for the defaults, for the first call's values, and for values that are used repeatedly.

    It stops at `_MOST_SPECIALISED` sets of values beside the defaults. General code serves the rest.
    """

    def __init__(self, analysis: Analysis, bounds: Bounds, runtime_params: Set[Key]) -> None:
        self.settings = settings(analysis, bounds)
        params = {("param", p.name): p for p in analysis.pipeline.parameters}
        self._estimated = [p for key, p in params.items() if key not in runtime_params and p.estimate is None]
        defaults = Evaluator({key: p.default for key, p in params.items() if p.default is not None})
        self.at_defaults: Facts = tuple(
            (key, ("equals", defaults(each)))
            for key, each in self.settings.items()
            if params_of(each) <= defaults.known.keys()
        )
        self._unrolls = any(
            d.nest.has("unrolled") for stage in analysis.pipeline.stages for d in stage.definitions
        )
        self._is_asked_for = any(d.nest.branches for s in analysis.original.stages for d in s.definitions)
        self._chosen: set[Facts] = set()
        self._has_begun = False
        self._estimates: dict[Variant, tuple[tuple[str, Any], ...]] = {}

    def facts(self, evaluate: Evaluator) -> Facts:
        return tuple((key, ("equals", evaluate(each))) for key, each in self.settings.items())

    def before_any_call(self, general: Variant, evaluate: Evaluator) -> Variant:
        """The variant to describe, or to check directives on, when no call has given values yet."""
        is_default = set(self.at_defaults) <= set(self.facts(evaluate))
        return with_settings(general, self.at_defaults) if is_default and self._pays(general) else general

    def for_call(self, general: Variant, evaluate: Evaluator) -> Variant:
        """The variant that serves a call. It is scheduled for the values of the first call that needs it."""
        variant, facts = general, self.facts(evaluate)
        if self._pays(general):
            if not self._has_begun or self._is_asked_for:
                self._has_begun = True
                self.choose(facts)
            if self._is_chosen(facts):
                variant = with_settings(general, facts)
        values = ((p, _rounded(evaluate.known["param", p.name])) for p in self._estimated)
        unusual = tuple((p.name, value) for p, value in values if value != _rounded(p.typical))
        return replace(variant, estimates=self._estimates.setdefault(variant, unusual))

    def general(self, variant: Variant) -> Variant:
        facts = tuple(fact for fact in variant.arguments.facts if fact[0] not in self.settings)
        return replace(variant, arguments=Arguments(facts))

    def waiting(self, variant: Variant, evaluate: Evaluator) -> Facts | None:
        """The settings of a call that general code serves, if it would gain from code of its own."""
        facts = self.facts(evaluate)
        return facts if self._pays(variant) and not self._is_chosen(facts) else None

    def choose(self, facts: Facts) -> bool:
        """Gives later calls with these settings their own code. False if too many have that already."""
        if not self._is_chosen(facts) and len(self._chosen) < _MOST_SPECIALISED:
            self._chosen.add(facts)
        return self._is_chosen(facts)

    def _is_chosen(self, facts: Facts) -> bool:
        return facts == self.at_defaults or facts in self._chosen

    def _pays(self, variant: Variant) -> bool:
        """On the smallest images no saving repays a build, unless it spares unrolling for any extent."""
        return variant.side > min(SIDES) or self._unrolls or self._is_asked_for
