"""Tuned schedules on disk. Their form is kept for good, and docs/scheduling.md gives it."""

from __future__ import annotations

import hashlib
import itertools
import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pipe.backends import cache
from pipe.graph.digest import written_digest
from pipe.graph.pipeline import Pipeline
from pipe.io.atomic import replacing
from pipe.lower.variant import Variant
from pipe.schedule.steps import ScheduleStep

_VERSION = 1
_MOST_BYTES = 16 << 20
_MOST_PARAMS = 4


class TuningRecord(NamedTuple):
    steps: list[ScheduleStep]
    budget_seconds: float
    candidates: int
    """How many were timed, beside the untuned schedule."""
    speedup: float


def _layout(pipeline: Pipeline, variant: Variant) -> list[Any]:
    """The constant extents and strides. The rest of a variant has little bearing on a schedule."""
    tables = {image.name for image in pipeline.images if image.data is not None}
    known = {k: value for k, (kind, value) in variant.arguments.facts if kind == "equals"}
    extents = {k[1:]: n for k, n in known.items() if k[0] in ("extent", "buffer_extent")}
    strides = {k[1:]: n for k, n in known.items() if k[0] == "stride" and extents.get((k[1], k[3])) != 1}
    return sorted([*k, n] for k, n in (extents | strides).items() if k[0] not in tables)


def _param_lists(variant: Variant, defaults: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Yields the constants that a schedule may have been tuned with and still suit a variant, best first."""
    yield sorted([key[1], value] for key, value in variant.arguments.settings.items())
    for count in reversed(range(min(len(defaults), _MOST_PARAMS) + 1)):
        yield from ([*map(list, some)] for some in itertools.combinations(sorted(defaults.items()), count))


def _path(subject: Mapping[str, Any]) -> Path:
    name = hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:32]
    return cache.folder() / "tuned" / f"{name}.json"


class TuningCache:
    """The file that holds one pipeline's tuned schedule for one device and variant."""

    def __init__(
        self, pipeline: Pipeline, strict: bool, device: str, variant: Variant, defaults: Mapping[str, Any]
    ) -> None:
        """`defaults` has the Params behind the variant's settings, if those are all at their defaults."""
        common = {
            "version": _VERSION,
            "pipeline": written_digest(pipeline),
            "strict": strict,
            "device": device,
        }
        subjects = [
            common | {"side": each.side, "layout": _layout(pipeline, each) + params}
            for each in filter(None, (variant, variant.coarser))
            for params in _param_lists(variant, defaults)
        ]
        self._own = self._subject = subjects[0]
        with suppress(OSError, RuntimeError):
            self._subject = next((each for each in subjects if _path(each).is_file()), self._subject)

    @property
    def path(self) -> Path:
        return _path(self._subject)

    def read(self) -> TuningRecord | None:
        """None if there is none, or it is damaged. Whether its steps apply is for the compiler to say."""
        with suppress(OSError, RuntimeError, ValueError, LookupError, TypeError, OverflowError):
            if self.path.is_file() and self.path.stat().st_size <= _MOST_BYTES:
                stored = json.loads(self.path.read_bytes())
                if all(stored[key] == value for key, value in self._subject.items()):
                    numbers = float(stored["budget_seconds"]), int(stored["candidates"])
                    return TuningRecord(list(stored["steps"]), *numbers, float(stored["speedup"]))
        return None

    def write(self, record: TuningRecord) -> None:
        self._subject = self._own
        fields = self._subject | record._asdict()
        lines = [f'  "{key}": {json.dumps(value)},' for key, value in fields.items() if key != "steps"]
        steps = ",".join(f"\n    {json.dumps(step)}" for step in record.steps)
        try:
            cache.folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(exist_ok=True)
            with replacing(self.path) as file:
                file.write("\n".join(["{", *lines, f'  "steps": [{steps}', "  ]", "}\n"]).encode())
        except (OSError, RuntimeError) as error:
            advice = "set PIPE_CACHE_DIR to a folder that can be written, or paste what explain() gives"
            warnings.warn(f"the tuned schedule cannot be remembered ({error}); {advice}", stacklevel=1)
