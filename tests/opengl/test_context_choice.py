"""Which context a call gets, and that it leaves the caller's thread and state as they were."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import moderngl
import pytest

from pipe.backends.opengl.driver.context import open_context, own_contexts
from pipe.backends.opengl.driver.current import current, make_current
from pipe.errors import DeviceError, InputError
from tests.opengl import raw_gl
from tests.opengl.raw_gl import EglContext, assert_draws, changes, egl, gl, need, snapshot, unbind

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the callers here use EGL and GLX")


@pytest.fixture(autouse=True)
def bare_thread(monkeypatch):
    need(own_contexts(), "OpenGL driver")
    monkeypatch.setattr(moderngl._store, "default_context", None)
    before = current()
    make_current(None)
    yield
    make_current(before)


@pytest.fixture
def standalone():
    made = []

    def make():
        made.append(
            moderngl.create_standalone_context(backend="egl", libgl="libGL.so.1", libegl="libEGL.so.1")
        )
        return made[-1]

    yield make
    for ctx in made:
        ctx.release()


@pytest.fixture
def foreign():
    native = EglContext()
    yield native
    native.destroy()


def on_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_own_context_is_made_once_and_current_only_inside():
    context = open_context()
    assert (
        context is open_context() is open_context(device=0) is open_context(device=context.name[:5].upper())
    )
    assert not egl.GetCurrentContext()
    with context.entered():
        assert egl.GetCurrentContext() and not gl.IsEnabled(0x0BD0)
        assert open_context() is context is open_context(context.ctx)
    assert_draws(context)
    assert not egl.GetCurrentContext()


@pytest.mark.parametrize("device", [99, -1, "no such card"])
def test_unknown_device_lists_those_here(device):
    with pytest.raises(DeviceError, match=r"no OpenGL device matches .* 0: "):
        open_context(device=device)


def test_limits_are_the_drivers():
    context = open_context()
    device, limits = own_contexts()[0], context.limits
    with context.entered():
        info = context.ctx.info
    assert [getattr(device, key) for key in ("name", "vendor", "version", "limits")] == [
        *(info[f"GL_{key}"] for key in ("RENDERER", "VENDOR", "VERSION")),
        limits,
    ]
    assert limits.texture_size == min(info["GL_MAX_TEXTURE_SIZE"], *info["GL_MAX_VIEWPORT_DIMS"])
    assert limits.samplers == info["GL_MAX_TEXTURE_IMAGE_UNITS"]
    assert limits.uniforms == info["GL_MAX_FRAGMENT_UNIFORM_COMPONENTS"]
    assert (limits.highp_bits, limits.dialects) == (23, ("330", "300 es", "100"))
    assert not (context.is_gpu and "llvmpipe" in context.name)


def test_current_context_is_the_one_passed(standalone):
    own, ctx = open_context(), standalone()
    found = open_context()
    assert found is open_context(ctx) is open_context() is not own
    assert open_context(device=0) is own
    assert moderngl.get_context() is ctx


def test_window_context_is_the_one_passed(foreign):
    ctx = moderngl.get_context()
    context = open_context(ctx)
    assert context is open_context()
    unbind()
    assert_draws(context)
    assert not egl.GetCurrentContext()


def test_entering_another_context_comes_back(standalone):
    first, _second = standalone(), standalone()
    native = EglContext()
    before = snapshot()
    for context in open_context(first), open_context(device=0):
        assert context is not open_context()
        assert_draws(context)
        assert egl.GetCurrentContext() == native.handle.value
        assert egl.GetCurrentSurface(0x3059) == native.surface.value
    assert changes(before) == []
    native.destroy()


def test_entries_nest_across_contexts(standalone):
    theirs, own = open_context(standalone()), open_context(device=0)
    raw_gl.HOSTILE["textures"]()
    before = snapshot()
    with theirs.entered(), own.entered():
        assert_draws(theirs)
        assert open_context() is own
    assert changes(before) == []


def test_what_is_no_live_context_is_refused(standalone):
    with pytest.raises(InputError, match=r"moderngl\.Context, not a str"):
        open_context("egl")
    own, ctx = open_context(), standalone()
    context = open_context(ctx)
    context.cache["program"] = 1
    ctx.release()
    with pytest.raises(InputError, match="released"):
        open_context(ctx)
    # EGL keeps a destroyed context current.
    assert egl.GetCurrentContext() and open_context() is own
    assert_draws(own)
    with pytest.raises(DeviceError, match="was destroyed; use"), context.entered():
        pass
    assert context.cache == {}


def test_opengl_es_is_refused_when_passed():
    native = EglContext(api=raw_gl.ES)
    with pytest.raises(InputError, match=r"desktop OpenGL 3\.3"):
        open_context(moderngl.get_context())
    native.destroy()


@pytest.mark.parametrize("shares", [False, True])
def test_new_context_at_an_old_address_is_new(foreign, shares):
    by_address, reused = {}, 0
    for _ in range(400):
        native = EglContext(share=foreign if shares else None)
        # The same names, so that only what they hold can tell the contexts apart.
        for _ in range(3):
            gl.BindVertexArray(raw_gl.new("VertexArray"))
        if old := by_address.get(native.handle.value):
            reused += 1
            if reused % 2:
                with pytest.raises(DeviceError, match="destroyed"), old.entered():
                    pass
        context = open_context()
        assert context.cache == {}
        if old:
            assert context is not old and old.cache == {}
            assert_draws(context)
        context.cache["program"] = 1
        by_address[native.handle.value] = context
        native.destroy()
        if reused == 2:
            return
    pytest.skip("the driver gave no address twice")


def test_a_texture_belongs_to_the_context_that_made_it(standalone):
    other = standalone().texture((1, 1), 4)
    texture = standalone().texture((1, 1), 4)
    assert open_context(texture.ctx) is open_context() is not open_context(other.ctx)


def test_window_texture_is_not_taken_for_ours_on_another_thread(foreign):
    texture = moderngl.get_context().texture((1, 1), 4)
    assert open_context(texture.ctx) is open_context() is not on_thread(open_context)


@pytest.mark.parametrize("is_known", [False, True])
def test_context_of_another_thread_works_once_let_go(standalone, is_known):
    ctx = standalone()
    if is_known:
        open_context(ctx)

    def draw_from_a_context_of_its_own():
        native = EglContext()
        try:
            assert_draws(open_context(ctx))
        finally:
            assert egl.GetCurrentContext() == native.handle.value
            native.destroy()

    with pytest.raises(DeviceError, match=r"current on another.*let go"):
        on_thread(draw_from_a_context_of_its_own)
    unbind()
    on_thread(draw_from_a_context_of_its_own)


def test_many_threads_share_our_own():
    def draw(seed):
        assert_draws(open_context(), seed)
        return open_context(), egl.GetCurrentContext()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(draw, range(48))) == {(open_context(), None)}


@pytest.mark.parametrize(
    ("profile", "names"),
    [(raw_gl.CORE, [name]) for name in raw_gl.HOSTILE]
    + [(raw_gl.COMPATIBILITY, [name]) for name in raw_gl.HOSTILE_IN_COMPATIBILITY]
    + [
        (raw_gl.CORE, raw_gl.HOSTILE),
        (raw_gl.COMPATIBILITY, raw_gl.HOSTILE_IN_COMPATIBILITY | raw_gl.HOSTILE),
    ],
    ids=[*raw_gl.HOSTILE, *raw_gl.HOSTILE_IN_COMPATIBILITY, "all", "all in compatibility"],
)
def test_callers_state_neither_matters_nor_changes(profile, names):
    native = EglContext(profile)
    for name in names:
        (raw_gl.HOSTILE | raw_gl.HOSTILE_IN_COMPATIBILITY)[name]()
    before = snapshot()
    assert_draws(open_context())
    assert changes(before) == []
    native.destroy()


def test_switches_that_this_driver_forgives_are_off_inside_too():
    native = EglContext(raw_gl.COMPATIBILITY)
    switches = 0x0BD0, 0x0B71, 0x0B90, 0x8DB9, 0x3000, 0x3007, 0x809E, 0x809F, 0x80A0, 0x8E51, 0x0B41, 0x0B42
    for name in switches:
        gl.Enable(name)
    with open_context().entered():
        assert [name for name in switches if gl.IsEnabled(name)] == []
    assert all(map(gl.IsEnabled, switches))
    native.destroy()


def test_moderngl_state_survives_an_exception(standalone):
    ctx = standalone()
    program = ctx.program(vertex_shader=raw_gl.VERTEX, fragment_shader=raw_gl.FRAGMENT)
    texture, framebuffer = ctx.texture((2, 2), 4), ctx.simple_framebuffer((3, 3))
    framebuffer.use()
    gl.UseProgram(program.glo)
    ctx.enable(ctx.BLEND | ctx.DEPTH_TEST)
    ctx.gc_mode, ctx.default_texture_unit = "context_gc", 9
    raw_gl.HOSTILE["textures"]()
    before, context = snapshot(), open_context(ctx)
    with pytest.raises(KeyError), context.entered():
        assert_draws(context)
        texture.write(bytes(16))
        context.ctx.framebuffer(texture).use()
        gl.Enable(0)
        raise KeyError
    gc.collect()
    assert changes(before) == []
    assert ctx.fbo is framebuffer and ctx.mglo.fbo is framebuffer.mglo and not ctx.objects


def test_program_deleted_while_in_use_is_no_error(standalone):
    program = standalone().program(vertex_shader=raw_gl.VERTEX, fragment_shader=raw_gl.FRAGMENT)
    gl.UseProgram(program.glo)
    program.release()
    assert_draws(open_context())
    in_use = raw_gl.ints(-1)
    gl.GetIntegerv(0x8B8D, in_use)
    assert (in_use[0], gl.GetError()) == (0, 0)


def test_transform_feedback_goes_on_afterwards(standalone):
    ctx = standalone()
    program = ctx.program(vertex_shader=raw_gl.VERTEX, varyings=["at"])
    gl.UseProgram(program.glo)
    gl.BindBufferBase(0x8C8E, 0, ctx.buffer(reserve=64).glo)
    gl.BeginTransformFeedback(0)
    before = snapshot()
    assert_draws(open_context())
    assert changes(before) == []


def test_check_reports_our_errors_and_not_the_callers(foreign):
    context = open_context()
    gl.Viewport(0, 0, -1, -1)
    with context.entered():
        context.check("begin")
        gl.Enable(0)
        with pytest.raises(DeviceError, match="could not draw: GL_INVALID_ENUM") as caught:
            context.check("draw")
        context.check("go on")
    assert (caught.value.code, caught.value.name) == (0x0500, "GL_INVALID_ENUM")


def test_later_needs_no_lock_and_waits_for_the_next_entry():
    context = open_context()
    with context.entered():
        texture = context.ctx.texture((1, 1), 4)
        on_thread(lambda: context.later(texture, texture))
        with context.entered():
            assert gl.IsTexture(texture.glo)
    with context.entered():
        assert not gl.IsTexture(texture.glo)
