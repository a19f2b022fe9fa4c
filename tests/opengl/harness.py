"""Runs pipelines on the opengl target, and checks their results, their placement and their shaders."""

import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import pipe
from pipe.backends.opengl.driver import textures
from pipe.backends.opengl.renderer.emit import vertex_shader
from pipe.backends.pool import Pool
from tests.opengl.raw_gl import need
from tests.tolerances import EXACT

DIALECTS = ("100", "300 es", "330")
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
each_writer = pytest.mark.parametrize("dialect", DIALECTS[:2])  # 330 differs from 300 es only in its header

x, y, c = pipe.vars("x y c")


def shaded(outputs, dialect=None, limit=None, **options):
    return pipe.compile(outputs, pipe.Target("opengl", glsl=dialect, max_texture_size=limit), **options)


def noise(shape, dtype=np.uint8, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def func(value, name="f"):
    """A Func of x and y, or of c too if `value` takes it."""
    f, point = pipe.Func(name), (x, y, c)[: value.__code__.co_argcount]
    f[point] = value(*point)
    return f


def on_cpu(run):
    return {name.removesuffix("_staged") for name, place in run.placement.items() if place == "cpu"}


def shaders(run):
    return {name: text for name, text in run.source.items() if text.startswith("#version")}


@cache
def strict_limits():
    """What OpenGL ES 2.0 promises and no more: only simple loops and constant indices."""
    need(shutil.which("glslangValidator"), "glslangValidator")
    usual = subprocess.run(["glslangValidator", "-c"], capture_output=True, text=True).stdout
    return re.sub(r"(?m)^(nonInductiveForLoops|whileLoops|doWhileLoops|general\w*) 1", r"\1 0", usual)


def validate(texts, dialect):
    if dialect == "330" or not texts:
        return
    files = {"strict.conf": strict_limits(), "corner.vert": vertex_shader(dialect)}
    files |= {f"{i}.frag": text for i, text in enumerate(texts)}
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        done = subprocess.run(["glslangValidator", *files], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def agrees(output, images, dialect, limit=None, *, cpu=(), tolerance=EXACT, judge="reference", **arguments):
    """`cpu` names the stages that fall back. All others must be in shaders."""
    run = shaded(output, dialect, limit)
    tolerance.check(run(*images, **arguments), pipe.compile(output, judge)(*images, **arguments))
    assert on_cpu(run) == set(cpu), run.explain()
    assert all(text.startswith(f"#version {dialect}\n") for text in shaders(run).values())
    validate(shaders(run).values(), dialect)
    return run


class Usage:
    """Of the textures that were taken from the pool."""

    def __init__(self):
        self.held, self.most_bytes, self.longest_side = set(), 0, 0


@contextmanager
def watching_textures():
    usage, take, give_back = Usage(), textures.TexturePool.take, Pool.give_back

    def taking(pool, *kind):
        lease = take(pool, *kind)
        usage.held.add(lease.memory)
        usage.most_bytes = max(usage.most_bytes, sum(each.bytes for each in usage.held))
        usage.longest_side = max(usage.longest_side, *lease.memory.native.size)
        return lease

    def giving_back(pool, kind, memory):
        if isinstance(memory, textures.Texture):
            usage.held.discard(memory)
        give_back(pool, kind, memory)

    with (
        mock.patch.object(textures.TexturePool, "take", taking),
        mock.patch.object(Pool, "give_back", giving_back),
    ):
        yield usage
