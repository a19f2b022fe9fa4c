"""A scheduled pipeline as SVG. A stage's stripe tells its device, and its fill the group it is fused into."""

from __future__ import annotations

import colorsys
import unicodedata
from collections.abc import Hashable, Iterator, Mapping
from html import escape
from typing import NamedTuple

from pipe.graph.pipeline import Pipeline
from pipe.graph.stage import Level, Source, Stage
from pipe.ir.types import short_name
from pipe.schedule.graph_layout import Position, lay_out
from pipe.schedule.plan import Plan

_CPU, _GPU, _SHADERS = "#0072b2", "#009e73", "#d55e00"
_INK, _FAINT, _PLAIN = "#1a1a1a", "#6b7280", "#ffffff"
_HEIGHT, _PITCH, _MARGIN, _LEGEND = 38, 62, 12, 32
_LONGEST_NAME = 32


class _Box(NamedTuple):
    name: str
    caption: str
    fill: str = _PLAIN
    devices: tuple[str, ...] = ()
    is_inline: bool = False

    @property
    def width(self) -> float:
        return max(7.9 * _columns(self.name), 6.1 * _columns(self.caption)) + 26


def _columns(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _label(name: str) -> str:
    """Shortens a name for display, and spells out control characters, which XML cannot hold."""
    text = name if name.isprintable() else repr(name)[1:-1]
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def _tint(number: int) -> str:
    """Gives a group's fill colour.

    Steps of the golden angle keep neighbours apart, however many there are.
    """
    channels = colorsys.hls_to_rgb((0.58 + number * 0.382) % 1, 0.88, 0.75)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _boxes(pipeline: Pipeline, plan: Plan | None) -> Iterator[tuple[Source, _Box]]:
    for image in pipeline.images:
        kind = "input" if image.data is None else "Buffer"
        yield image, _Box(_label(image.name), f"{short_name(image.type)} {kind}")
    for stage in pipeline.stages:
        groups = plan.groups(stage) if plan else [stage]
        fill = _tint((plan.roots if plan else pipeline.stages).index(groups[0]))
        devices = tuple(dict.fromkeys(plan.placement(root) if plan else "cpu" for root in groups))
        is_inline = plan is not None and stage in plan.inline
        if is_inline:
            where = "inline" if len(groups) == 1 else f"inline in {len(groups)} groups"
        elif isinstance(stage.compute, Level) and groups != [stage]:
            where = f"at {_label(stage.compute.stage.name)}.{_label(stage.compute.var)}"
        else:
            where = devices[0] + (", output" if stage in pipeline.outputs else "")
        caption = f"{' '.join(map(short_name, stage.types))} {where}"
        yield (
            stage,
            _Box(_label(stage.name), caption, fill if len(groups) == 1 else _PLAIN, devices, is_inline),
        )


def _text(x: float, y: float, text: str, size: int, colour: str, anchor: str = "middle") -> str:
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} font-size="{size}" fill="{colour}">{escape(text)}</text>'


def _rect(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {style}/>'


def _node(box: _Box, position: Position, stripes: Mapping[str, str]) -> str:
    left, top = position.x - box.width / 2, position.row * _PITCH
    outline = ' stroke-dasharray="4 3"' if box.is_inline else "" if box.devices else f' rx="{_HEIGHT / 2}"'
    parts = [_rect(left, top, box.width, _HEIGHT, f'fill="{box.fill}" stroke="{_FAINT}"{outline}')]
    for i, device in enumerate(box.devices):
        height = _HEIGHT / len(box.devices)
        parts.append(_rect(left, top + i * height, 6, height, f'fill="{stripes[device]}"'))
    parts += [
        _text(position.x + 2, top + 16, box.name, 13, _INK),
        _text(position.x + 2, top + 30, box.caption, 10, "#444"),
    ]
    return f'<g class="node">{"".join(parts)}</g>'


def _link(upper: Position, lower: Position, is_bend: bool) -> str:
    start, end = upper.row * _PITCH + _HEIGHT, lower.row * _PITCH
    a, b, middle = f"{upper.x:.1f}", f"{lower.x:.1f}", (start + end - 6) / 2
    curve = f"M{a} {start}C{a} {middle} {b} {middle} {b} {end - 6}V{end + _HEIGHT * is_bend}"
    # An arrowhead as a marker would need an id, which two drawings on a page would share.
    head = "" if is_bend else f'<path d="M{b} {end}l-3.5 -6h7z" fill="{_FAINT}"/>'
    return f'<path d="{curve}" fill="none" stroke="{_FAINT}"/>{head}'


def _legend(stripes: Mapping[str, str]) -> tuple[str, float]:
    parts, x = [], 0.0
    for device, colour in stripes.items():
        parts += [
            _rect(x, 0, 6, 13, f'fill="{colour}"'),
            _text(x + 10, 10, device, 10, _INK, "start"),
        ]
        x += 22 + 6.1 * len(device)
    note = "one fill: fused together"
    return "".join([*parts, _text(x, 10, note, 10, _FAINT, "start")]), x + 6.1 * len(note)


def draw(pipeline: Pipeline, plan: Plan | None) -> str:
    """Draws a pipeline as SVG. With no plan, each stage is shown as computed whole on the CPU."""
    pipeline = plan.pipeline if plan else pipeline
    boxes: dict[Hashable, _Box] = dict(_boxes(pipeline, plan))
    sources = {each: each.sources() if isinstance(each, Stage) else [] for each in boxes}
    positions, links = lay_out(sources, {each: box.width for each, box in boxes.items()})
    used = {device for box in boxes.values() for device in box.devices}
    colour = _SHADERS if plan and plan.shaders else _GPU
    stripes = {d: _CPU if d == "cpu" else colour for d in sorted(used, key=lambda d: d != "cpu")}
    legend, least = _legend(stripes)
    needed = max(
        position.x + (boxes[each].width / 2 if each in boxes else 0) for each, position in positions.items()
    )
    width = round(max(needed, least)) + 2 * _MARGIN
    height = max(position.row for position in positions.values()) * _PITCH + _HEIGHT + _LEGEND + 2 * _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="ui-monospace, Menlo, Consolas, monospace">',
            _rect(0, 0, width, height, f'fill="{_PLAIN}"'),
            f'<g transform="translate({_MARGIN} {_MARGIN})">{legend}</g>',
            f'<g transform="translate({(width - needed) / 2:.1f} {_MARGIN + _LEGEND})">',
            *(_link(positions[upper], positions[lower], lower not in boxes) for upper, lower in links),
            *(_node(box, positions[each], stripes) for each, box in boxes.items()),
            "</g></svg>",
        ]
    )
