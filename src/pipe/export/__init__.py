"""Ahead-of-time export: source that runs a pipeline without Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from pipe.backends.target import Target
from pipe.errors import InputError
from pipe.graph.annotations import refuse_annotations
from pipe.graph.extern import refuse_externs
from pipe.graph.pipeline import reachable
from pipe.lang.func import Func, output_stages
from pipe.runtime.executable import Schedule, compile

__all__ = ["export"]


def export(
    outputs: Func | Sequence[Func],
    folder: str | os.PathLike[str],
    target: Target | str,
    *,
    name: str | None = None,
    schedule: Schedule | None = None,
    strict: bool = False,
) -> None:
    """Writes a pipeline into a folder as kernels, a host and a manifest, for every size and Param value.

    `target` is `"cpu"`, `"cuda"`, `"opencl"`, `"opengl"`, a processor such as `"arm-64-linux"`, or `"webgl"`
    or `"webgl2"`, whose host is JavaScript. The files and the functions take their `name`, by default the
    first output's. `schedule` and `strict` are as for `compile`, but `"tune"` times nothing: it takes the
    winners that earlier calls left.
    """
    # Imported here, so that `import pipe` stays quick.
    from pipe.export.contents import contents
    from pipe.export.folder import write_export
    from pipe.export.targets import destination
    from pipe.export.tuned import tuned_on

    if not isinstance(folder, str | os.PathLike) or not isinstance(name, str | None):
        raise InputError(f"the folder must be a path and the name text, not {folder!r} and {name!r}")
    roots = output_stages(outputs)
    refuse_externs(stages := reachable(roots)[0], "an export")
    refuse_annotations(stages, roots, "an export")
    chosen = destination(target)
    run = compile(
        outputs, tuned_on(target, chosen) if schedule == "tune" else "cpu", schedule=schedule, strict=strict
    )
    write_export(Path(folder), *contents(run, chosen, name))
