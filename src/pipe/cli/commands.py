"""The commands and their flags."""

import json
import re
import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import pipe
from pipe.cli import built_ins, jobs, reports, stages, video
from pipe.cli.batch import Saving, at_once, run_jobs
from pipe.cli.calls import Call
from pipe.cli.console import counted, say
from pipe.cli.filter import Filter
from pipe.cli.loading import compile_filter, files_opened, find_built_in, load_filter, parse_params
from pipe.errors import InputError
from pipe.io.options import MAX_PIXELS, SUBSAMPLINGS, Writing

app = typer.Typer(
    help="Run, explain, inspect, time and export image filters written with pipe.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Spec = Annotated[
    str,
    typer.Argument(
        metavar="FILTER",
        help="A name that `pipe filters` lists, or FILE.py[:FUNC]: a Func, by default `output`.",
    ),
]
Target = Annotated[
    str, typer.Option(metavar="T", help="Where to run: auto, cpu, cuda, opencl, opengl, reference.")
]
Glsl = Annotated[
    str | None, typer.Option(metavar="V", help='For opengl: "100", "300 es" or "330" (the default).')
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting or a Param. Repeat it for each."),
]
MaxPixels = Annotated[int, typer.Option(metavar="N", min=1, help="Refuse a file with more pixels.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Tune = Annotated[bool, typer.Option("--tune", help="Time other schedules first, and remember the winner.")]
TuneSeconds = Annotated[
    float | None, typer.Option(metavar="S", min=0, help="How long to tune for (30). It implies --tune.")
]
Tuned = Annotated[bool, typer.Option("--tune", help="Use the schedule that run or bench --tune found.")]

_BENCH_SIZE = [1920, 1080]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"pipe {pipe.__version__}")
        raise typer.Exit


@app.callback()
def _shared(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def run(
    spec: Spec,
    outs: Annotated[
        list[str],
        typer.Option(
            "--output", "-o", metavar="OUT", help="A file, or a folder for a batch. One per output."
        ),
    ],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="IN", help="A file per input. With one input, any files and folders."),
    ] = None,
    target: Target = "auto",
    glsl: Glsl = None,
    settings: Settings = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH[xC]", help="The result's size, if not the input's or the filter's own."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="EXT", help="The format of files written into a folder, such as png."),
    ] = None,
    quality: Annotated[
        int | None,
        typer.Option(
            metavar="Q", min=1, max=100, help="Of JPEG, HEIC (95), WebP, AVIF and JPEG XL (their best)."
        ),
    ] = None,
    subsampling: Annotated[
        str | None,
        typer.Option(metavar="S", help="Of a JPEG's colours: 4:4:4 (the default), 4:2:2 or 4:2:0."),
    ] = None,
    progressive: Annotated[bool, typer.Option("--progressive", help="Write progressive JPEG.")] = False,
    srgb: Annotated[bool, typer.Option("--srgb", help="Convert the colours to sRGB, for the web.")] = False,
    metadata: Annotated[
        str | None,
        typer.Option(
            metavar="all|none", help="By default, a copy drops GPS position, serial numbers and previews."
        ),
    ] = None,
    axes: Annotated[
        str | None,
        typer.Option(metavar="image|reversed", help="Whether a 3-D .npy or zarr is (H, W, C) or (Z, Y, X)."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let a result replace its input.")] = False,
    max_pixels: MaxPixels = MAX_PIXELS,
    tune: Tune = False,
    tune_seconds: TuneSeconds = None,
    raw: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="Filter raw video frames of this size, with - for IN and OUT."),
    ] = None,
    pix_fmt: Annotated[
        str | None, typer.Option(metavar="F", help=f"Of raw frames: {', '.join(video.PIXEL_FORMATS)}.")
    ] = None,
    out_pix_fmt: Annotated[str | None, typer.Option(metavar="F", help="Of the results, if another.")] = None,
    yuv: Annotated[
        str | None, typer.Option(metavar="C", help=f"Of YUV frames: {', '.join(video.YUV_COLOURS)}.")
    ] = None,
) -> None:
    """Run a filter on image files, or on raw video.

    \b
    pipe run gaussian photo.jpg -o soft.jpg --set sigma=2
    pipe run resize photos/ -o web/ --set fit=1600x1600 --srgb --format jpg --quality 85
    pipe run sharpen.py photo.jpg -o sharp.jpg --set amount=2
    ffmpeg ... | pipe run median - -o - --raw 1920x1080 --pix-fmt rgb24 | ffmpeg ...
    """
    if spec == "resize" and size is not None:
        settings, size = [*(settings or []), f"size={size.lower()}"], None
    writing = Writing(quality, _choice("subsampling", subsampling, *SUBSAMPLINGS), progressive)
    saving = Saving(writing, _choice("metadata", metadata, "all", "none"), srgb)
    options = _options(pipe.Target(target, glsl=glsl), tune, tune_seconds)
    if raw or pix_fmt or out_pix_fmt or yuv or video.STREAM in (*outs, *map(str, paths or [])):
        if format or quality or subsampling or progressive or srgb or metadata or axes:
            raise InputError(
                "raw frames have no file format, colour space or metadata; leave out those flags"
            )
        frame_size = _frame_size(raw, paths or [], outs)
        colours = _choice("yuv", yuv, *video.YUV_COLOURS) or "bt601"
        given = video.PixelFormat(_choice("pix-fmt", pix_fmt, *video.PIXEL_FORMATS) or "rgb24", colours)
        wanted = replace(given, name=_choice("out-pix-fmt", out_pix_fmt, *video.PIXEL_FORMATS) or given.name)
        with redirect_stdout(sys.stderr):  # What a filter prints must not end up among the frames.
            filter = _filter(spec, options, settings, size, max_pixels)
            return video.run_video(filter, paths or [], frame_size, given, wanted)
    with files_opened() as also_read:
        filter = _filter(spec, options, settings, size, max_pixels)
    filter = replace(filter, axes=_choice("axes", axes, "image", "reversed"))
    if len(outs) != len(filter.run.outputs):
        raise InputError(
            f"the filter has {counted(len(filter.run.outputs), 'output')}; give -o once for each"
        )
    planned = jobs.plan([image.name for image in filter.run.inputs], filter.main, paths or [], outs, format)
    jobs.check_nothing_is_lost(planned, also_read, overwrite)
    if not run_jobs(filter, planned, saving, 1 if options["schedule"] else at_once(planned)):
        raise typer.Exit(1)


@app.command()
def filters(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Describe just this one.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the built-in filters and their settings."""
    entries = reports.catalogue([name] if name else built_ins.NAMES)
    (reports.print_json if as_json else reports.print_catalogue)(entries)


@app.command()
def explain(
    spec: Spec,
    target: Target = "auto",
    glsl: Glsl = None,
    settings: Settings = None,
    as_json: AsJson = False,
    tune: Tuned = False,
) -> None:
    """Show what a filter takes, and where each stage runs and why."""
    built_in = find_built_in(spec, settings or [])
    options = _options(pipe.Target(target, glsl=glsl), tune)
    compiled = built_in.compile(**options) if built_in else compile_filter(spec, **options)
    if settings and not built_in:
        parse_params(compiled, settings)  # Only checked: one schedule serves every value.
    report = reports.explanation(compiled)
    (reports.print_json if as_json else reports.print_explanation)(report)


@app.command()
def bench(
    spec: Spec,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="IN", help="A file per input. Without any, noise.")
    ] = None,
    target: Target = "auto",
    glsl: Glsl = None,
    settings: Settings = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH[xC]", help="The size of the noise (1920x1080), or else of the result."),
    ] = None,
    as_json: AsJson = False,
    max_pixels: MaxPixels = MAX_PIXELS,
    tune: Tune = False,
    tune_seconds: TuneSeconds = None,
) -> None:
    """Time a filter, as a whole and step by step."""
    filter = _filter(
        spec, _options(pipe.Target(target, glsl=glsl), tune, tune_seconds), settings, size, max_pixels
    )
    if paths:
        filter, images = _first_image(filter, paths, "timed")
    elif filter.run.inputs:
        extents, filter = filter.size or _BENCH_SIZE, replace(filter, size=None)
        images = reports.noise(filter, extents)
    else:
        images = []
    (reports.print_json if as_json else reports.print_timings)(reports.timings(filter, images))


@app.command()
def inspect(
    spec: Spec,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write them.")],
    paths: Annotated[list[Path] | None, typer.Argument(metavar="IN", help="A file per input.")] = None,
    settings: Settings = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH[xC]", help="The result's size, if not the input's or the filter's own."),
    ] = None,
    as_json: AsJson = False,
    max_pixels: MaxPixels = MAX_PIXELS,
) -> None:
    """Write each stage as a picture, and report any integer that wraps or NaN that is made."""
    filter = _filter(spec, _options(pipe.Target("reference"), tune=False), settings, size, max_pixels)
    filter, images = _first_image(filter, paths or [], "inspected")
    seen = filter.run.inspect(*images, size=filter.size, **filter.params)
    (reports.print_json if as_json else reports.print_stages)(stages.write(seen, folder, paths or []))


@app.command()
def devices(as_json: AsJson = False) -> None:
    """List the CPU, CUDA, OpenCL and OpenGL devices here."""
    found = pipe.devices()
    print(json.dumps([asdict(device) for device in found], indent=2) if as_json else found)


@app.command()
def export(
    spec: Spec,
    folder: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write it.")],
    target: Annotated[
        str,
        typer.Option(metavar="T", help="cpu, cuda, opencl, opengl, webgl, webgl2, or such as arm-64-linux."),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Of its files and functions; by default, the filter's."),
    ] = None,
    glsl: Annotated[
        str | None, typer.Option(metavar="V", help='For opengl: "100", "300 es" (the default) or "330".')
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Keep floats to IEEE's bits.")] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A built-in's setting.")
    ] = None,
    tune: Tuned = False,
) -> None:
    """Write a filter as source that runs without Python."""
    built_in = find_built_in(spec, settings or [])
    if settings and not built_in:
        raise InputError("an export takes its Params when it runs; leave out --set, or change their defaults")
    if glsl is not None and "opengl" not in target.lower().split("-"):
        raise InputError(f"--glsl is for --target opengl, not {target}")
    outputs, usual_name = (built_in.output(), built_in.name) if built_in else load_filter(spec)
    chosen = target if glsl is None else pipe.Target("opengl", glsl=glsl)
    name = usual_name if name is None else name
    pipe.export(outputs, folder, chosen, name=name, schedule="tune" if tune else None, strict=strict)
    say(f"exported to {folder}")


def _first_image(filter: Filter, paths: list[Path], purpose: str) -> tuple[Filter, list[Any]]:
    """The filter as it suits these files, and the arrays of its first run on them."""
    jobs.check_count([image.name for image in filter.run.inputs], paths)
    call = Call(filter, paths)
    page = next(call.pages())
    if call.count > 1:
        say(f"note: the file is a stack, so the filter is {purpose} on its first image")
    if page.by_channel:
        say(f"note: the filter takes one channel, so it is {purpose} on the first")
    return page.filter, page.planes()[0]


def _choice(flag: str, text: str | None, *choices: str) -> Any:
    """The choice that a flag names. Its colons may be left out."""
    known = {choice.replace(":", ""): choice for choice in choices}
    if text is not None and text.replace(":", "") not in known:
        raise typer.BadParameter(f"use {' or '.join(choices)}, not {text}", param_hint=f"--{flag}")
    return text and known[text.replace(":", "")]


def _frame_size(raw: str | None, paths: list[Path], outs: list[str]) -> list[int]:
    is_streamed = outs == [video.STREAM] and list(map(str, paths)).count(video.STREAM) == 1
    if not (is_streamed and raw and re.fullmatch(r"[1-9][0-9]*[xX][1-9][0-9]*", raw)):
        raise InputError(
            "raw video goes from standard input to standard output, and needs its frames' size, as in: "
            "pipe run FILTER - -o - --raw 1920x1080"
        )
    return [int(side) for side in raw.lower().split("x")]


def _options(target: pipe.Target, tune: bool, seconds: float | None = None) -> dict[str, Any]:
    """For `pipe.compile`."""
    tunes = tune or seconds is not None
    return {"target": target, "schedule": "tune" if tunes else None, "tune_seconds": seconds}


def _filter(
    spec: str, options: dict[str, Any], settings: list[str] | None, size: str | None, max_pixels: int
) -> Filter:
    if size is not None and not re.fullmatch(r"[1-9][0-9]*([xX][1-9][0-9]*){1,2}", size):
        raise InputError(f"--size {size}: write it as WxH or WxHxC, such as 1920x1080")
    extents = None if size is None else [int(extent) for extent in size.lower().split("x")]
    if built_in := find_built_in(spec, settings or []):
        built_in.expand_quarter_turns()
        return Filter(built_in.compile(**options), {}, extents, max_pixels, built_in, options)
    compiled = compile_filter(spec, **options)
    params = parse_params(compiled, settings or [])
    if extents is None and not compiled.inputs:
        try:
            compiled.required(None, shapes={}, **params)
        except InputError as error:
            raise InputError(
                "the filter has no input to take a size from; give --size WxH or WxHxC"
            ) from error
    return Filter(compiled, params, extents, max_pixels)
