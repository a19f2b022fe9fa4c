"""Puts together what an export's folder holds."""

from __future__ import annotations

from typing import Any

from pipe.export.choices import exported_variants
from pipe.export.hosts.c_host import CHost
from pipe.export.hosts.javascript import JavaScriptPrinter
from pipe.export.hosts.web import web_files
from pipe.export.interface import Interface
from pipe.export.kernels import Kernels
from pipe.export.manifest import manifest, table_files
from pipe.export.targets import Destination
from pipe.export.text import export_name
from pipe.runtime.executable import Executable


def contents(
    run: Executable, destination: Destination, name: str | None
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Returns an export's manifest, and its other files by name."""
    interface = Interface(run)
    name = export_name(interface.pipeline.outputs[0].name if name is None else name)
    variants = exported_variants(interface, destination)
    kernels = Kernels(name, destination, interface.strict, variants)
    parts = name, destination, interface, variants, kernels
    described, files = manifest(*parts), kernels.files() | table_files(interface)
    return described, files | (
        web_files(JavaScriptPrinter(interface, variants, kernels), interface, described, files)
        if destination.is_web
        else CHost(*parts).files()
    )
