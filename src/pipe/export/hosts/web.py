"""The JavaScript module of a WebGL export, and its page."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from pipe.export.hosts.javascript import js_literal
from pipe.export.hosts.printer import HostPrinter
from pipe.export.interface import Interface
from pipe.export.layouts import least_channels
from pipe.export.text import fill

_PARTS = ("formulas", "textures", "operations", "calls")


def web_files(
    printer: HostPrinter, interface: Interface, manifest: Mapping[str, Any], files: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Returns the module and its page, which embed `files`: the shaders and the tables."""
    name = manifest["name"]
    texts = {file: data.decode().split("\n") for file, data in files.items() if not file.endswith(".bin")}
    shaders = re.sub("<(?=[/!])", r"\\u003c", json.dumps(texts, indent=2))  # Other `<` stay readable.
    tables = {file: base64.b64encode(data).decode() for file, data in files.items() if file not in texts}
    module = fill(
        "NAME.js",
        name,
        target=manifest["target"],
        parts="\n".join(fill(f"webgl_{part}.js", name) for part in _PARTS),
        buffers=", ".join(f"{constant} = {i}" for i, constant in enumerate(printer.buffers.values())),
        first_stage=len(interface.arrays) + len(interface.tables),
        pipeline="\n\n".join(printer.functions),
        manifest=js_literal(manifest),
        shaders=shaders,
        tables=js_literal(tables),
    )
    channels = [least_channels(interface, array) if array.has_channels else 1 for array in interface.inputs]
    page = fill("index.html", name, module=module, page=fill("page.js", name, channels=channels))
    return {f"{name}.js": module.encode(), "index.html": page.encode()}
