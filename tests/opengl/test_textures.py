"""The caller's textures and contexts, device images, threads, and the pool."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import moderngl
import numpy as np
import pytest

import pipe
from pipe.backends.opengl import drawer
from pipe.backends.opengl.driver import textures
from pipe.backends.opengl.formats import FORMATS
from tests.opengl import raw_gl
from tests.opengl.harness import c, each_dialect, func, noise, on_cpu, shaded, watching_textures, x, y

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the callers here use EGL")
RGBA = noise((5, 7, 4))


@pytest.fixture
def new_context(monkeypatch):
    monkeypatch.setattr(moderngl._store, "default_context", None)
    made = []

    def make():
        made.append(
            moderngl.create_standalone_context(backend="egl", libgl="libGL.so.1", libegl="libEGL.so.1")
        )
        return made[-1]

    yield make
    raw_gl.unbind()
    for ctx in made:
        ctx.release()


@pytest.fixture
def ctx(new_context):
    return new_context()


def texture(ctx, image, code="f1", **options):
    return ctx.texture(image.shape[1::-1], image[0, 0].size, image.tobytes(), dtype=code, **options)


def pixels(texture, like):
    return np.frombuffer(texture.read(), like.dtype).reshape(like.shape)


def shifting(dtype=np.uint8):
    edge = pipe.BoundaryConditions.repeat_edge(pipe.ImageParam(np.dtype(dtype), 3, "src"))
    return func(lambda x, y, c: pipe.max(edge[x + 1, y, c], edge[x, y - 1, c]))


def shifted(image):
    padded = np.pad(image, [(1, 0), (0, 1), (0, 0)], mode="edge")
    return np.maximum(padded[1:, 1:], padded[:-1, :-1])


@pytest.mark.parametrize(("dialect", "code"), [("100", "f1"), *(("300 es", code) for code in FORMATS)])
def test_textures_of_every_format_make_no_trip_through_the_host(ctx, dialect, code):
    run = shaded(shifting(FORMATS[code].dtype), dialect)
    for channels in 1, 2, 3, 4:
        image = noise((5, 7, channels), FORMATS[code].dtype)
        source, out = texture(ctx, image, code), texture(ctx, np.zeros_like(image), code)
        assert [step.name for step in run.profile(source, out=out)] == ["f"]
        np.testing.assert_array_equal(pixels(out, image), shifted(image))
        np.testing.assert_array_equal(np.asarray(run(source)).reshape(image.shape), shifted(image))
        assert run(image, out=out) is out and not on_cpu(run)


@pytest.mark.parametrize("internal_format", [None, 0x8C43], ids=["linear", "sRGB"])
def test_how_a_texture_is_sampled_neither_matters_nor_changes(ctx, internal_format):
    source, out = (texture(ctx, image, internal_format=internal_format) for image in (RGBA, 0 * RGBA))
    source.filter, source.swizzle = (moderngl.LINEAR_MIPMAP_LINEAR, moderngl.LINEAR), "BGR1"
    shaded(shifting())(source, out=out)
    np.testing.assert_array_equal(pixels(out, RGBA), shifted(RGBA))
    assert (source.filter[0], source.swizzle) == (moderngl.LINEAR_MIPMAP_LINEAR, "BGR1")


@each_dialect
def test_textures_around_stages_on_the_cpu_and_in_tiles(ctx, dialect):
    image, src = noise((40, 50, 3)), pipe.ImageParam(pipe.UInt(8), 3, "src")
    r, scan = pipe.RDom([(1, src.width() - 1)]), func(lambda x, y, c: src[x, y, c], "scan")
    scan[r.x, y, c] += scan[r.x - 1, y, c]
    total = func(lambda x, y, c: scan[x, y, c] + src[x, y, c], "total")
    outs = [texture(ctx, 0 * image) for _ in range(2)]
    run = shaded([scan, total], dialect, 16)
    run(texture(ctx, image), out=outs)
    sums = image.cumsum(1, np.uint8)
    np.testing.assert_array_equal([pixels(out, image) for out in outs], [sums, sums + image])
    assert run.placement == {"scan": "cpu", "total": "opengl"}


def test_the_callers_state_is_left_as_it_was(ctx):
    source, out, run = texture(ctx, RGBA), texture(ctx, 0 * RGBA), shaded(shifting())
    for spoil in raw_gl.HOSTILE.values():
        spoil()
    before = raw_gl.snapshot()
    run(source, out=out)
    np.testing.assert_array_equal(run(RGBA), shifted(RGBA))
    np.testing.assert_array_equal(run(out), shifted(shifted(RGBA)))
    np.testing.assert_array_equal(pipe.to_device(RGBA, "opengl"), RGBA)
    assert raw_gl.changes(before) == []


def test_the_wrong_texture_is_an_input_error(new_context):
    other, foreign = (context := new_context()), texture(context, RGBA)
    ctx = new_context()
    good, gone, run = texture(ctx, RGBA), texture(ctx, RGBA), shaded(shifting())
    gone.release()
    here = pipe.compile(shifting(), pipe.Target("opengl", context=ctx))
    wide = texture(ctx, RGBA.astype(np.uint16), "u2")
    calls = {
        "must be uint8 but is uint16": lambda: run(wide),
        "out must be uint8": lambda: run(good, out=wide),
        "out has the shape": lambda: run(good, out=texture(ctx, RGBA[:3]), size=[7, 5]),
        "released": lambda: run(gone),
        "not multisampled": lambda: run(ctx.texture((7, 5), 4, samples=4)),
        "colour texture": lambda: run(ctx.depth_texture((7, 5))),
        "target's device": lambda: run(foreign, out=good),
        "must all be on": lambda: here(foreign),
        "only 8-bit textures": lambda: shaded(shifting(np.uint16), "100")(wide),
        "compiled for 'cpu'": lambda: pipe.compile(shifting(), "cpu")(good),
        'image of "opengl"': lambda: pipe.compile(shifting(), "auto")(good),
    }
    for message, call in calls.items():
        with pytest.raises(pipe.InputError, match=message):
            call()
    np.testing.assert_array_equal(pixels(good, RGBA), RGBA)
    assert foreign.ctx is other


def test_an_out_of_another_size_than_a_bound_is_an_input_error(ctx):
    run = shaded(shifting().bound(c, 0, 3).bound(x, 0, 7))
    for out in RGBA, RGBA[:, :6, :3]:
        with pytest.raises(pipe.InputError, match="out has the shape"):
            run(RGBA, out=texture(ctx, out))


def test_one_executable_serves_each_threads_context(new_context):
    run = shaded(shifting())
    for ctx in new_context(), new_context():
        with ctx:
            assert run(texture(ctx, RGBA)).texture.ctx is not None
            np.testing.assert_array_equal(run(RGBA), shifted(RGBA))


def test_calls_from_other_threads(ctx):
    raw_gl.unbind()
    runs = shaded(shifting(), limit=16), pipe.compile(shifting(), pipe.Target("opengl", context=ctx))

    def work(seed):
        image = noise((20, 21 + seed % 3, 3), seed=seed)
        np.testing.assert_array_equal(runs[seed % 2](image), shifted(image))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(24)))


@each_dialect
def test_device_images_stay_on_the_device(dialect):
    target, image = pipe.Target("opengl", glsl=dialect), noise((5, 7, 3))
    run = pipe.compile(shifting(), target)
    result = run(run(pipe.to_device(image, target)))
    assert isinstance(result.wait(), pipe.DeviceImage) and isinstance(result.texture, moderngl.Texture)
    np.testing.assert_array_equal(result, shifted(shifted(image)))
    np.testing.assert_array_equal(run(result, out=np.zeros_like(image)), shifted(np.asarray(result)))
    with pytest.raises(pipe.InputError, match="pass the array itself"):
        pipe.to_device(np.zeros((2, 2, 5), np.uint8), target)


def alive():
    return sum(raw_gl.gl.IsTexture(name) + raw_gl.gl.IsFramebuffer(name) for name in range(1, 2000))


def test_a_texture_can_be_filtered_in_place(ctx):
    run, image = shaded(shifting()), texture(ctx, RGBA)
    run(image, out=image)
    np.testing.assert_array_equal(pixels(image, RGBA), pipe.compile(shifting(), "reference")(RGBA))
    assert "cpu" not in run.placement.values()


def test_textures_are_pooled_and_freed(ctx, monkeypatch):
    monkeypatch.setattr(textures, "_MOST_SPARE", 4)
    run, source, out = shaded(shifting()), texture(ctx, RGBA), texture(ctx, RGBA)
    made, make = [], textures.Texture.__init__
    run(RGBA)
    with monkeypatch.context() as patch, watching_textures() as usage:
        patch.setattr(textures.Texture, "__init__", lambda *args: (made.append(1), make(*args))[1])
        for _ in range(3):
            run(RGBA)
            run(pipe.to_device(RGBA, "opengl"))
    assert not made and not usage.held
    for width in range(1, 30):
        run(noise((3, width, 4)))
        run(source, out=out)
    gc.collect()
    run(RGBA)
    assert 2 < alive() <= 2 + 2 * 4


def test_the_least_used_programs_are_freed(ctx, monkeypatch):
    monkeypatch.setattr("pipe.backends.opengl.driver.programs._MOST_PROGRAMS", 2)
    runs = [shaded(func(lambda x, y: pipe.u8(x + y) * step)) for step in range(2, 7)]  # noqa: B023
    assert [run(size=[2, 1])[0, 1] for run in runs * 2] == [*range(2, 7)] * 2
    assert sum(map(raw_gl.gl.IsProgram, range(1, 100))) <= 3


@pytest.mark.parametrize("shape", [(1, 1, 3), (4, 5, 3), (9, 5, 3), (3, 40, 3), (200, 300, 3)])
def test_rgb_goes_up_in_bands_and_every_texture_is_used_again(shape, monkeypatch):
    monkeypatch.setattr(textures, "_BAND_PIXELS", 20)
    monkeypatch.setattr(drawer, "_FEWEST_WIDE_PIXELS", 100)
    box = pipe.filters.box(pipe.ImageParam(pipe.UInt(8), 3))
    run, image = shaded(box), noise(shape)
    image.flags.writeable = False
    run(image)
    monkeypatch.setattr(textures, "Texture", None)
    np.testing.assert_array_equal(run(image), pipe.compile(box, "reference")(image))
    assert not on_cpu(run)
