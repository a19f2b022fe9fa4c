"""OpenGL and EGL as a caller would use them, sharing no code with the backend."""

import ctypes
import os
from ctypes import c_float, c_int, c_void_p

import numpy as np
import pytest

DESKTOP, ES = 0x30A2, 0x30A0
CORE, COMPATIBILITY = 1, 2


class _Functions:
    def __init__(self, prefix):
        self._prefix = prefix

    def __getattr__(self, name):
        find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
        find.restype = c_void_p
        is_handle = name.startswith(("Create", "GetCurrent", "GetPlatform")) and self._prefix != "gl"
        result = c_void_p if is_handle else ctypes.c_ubyte if name.startswith("Is") else c_int
        function = ctypes.CFUNCTYPE(result)(find((self._prefix + name).encode()))
        setattr(self, name, function)
        return function


gl, egl = _Functions("gl"), _Functions("egl")


def need(is_here, what):
    if not is_here:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"no {what}; run scripts/setup --dev"
        )


def ints(*values):
    return (c_int * len(values))(*values)


def new(kind):
    names = ints(0)
    getattr(gl, f"Gen{kind}s")(1, names)
    return names[0]


def unbind():
    if display := egl.GetCurrentDisplay():
        egl.MakeCurrent(c_void_p(display), None, None, None)


class EglContext:
    """A context with a surface, as a toolkit other than moderngl makes one. It starts out current."""

    def __init__(self, profile=CORE, api=DESKTOP, share=None):
        device, config = c_void_p(), c_void_p()
        egl.QueryDevicesEXT(1, ctypes.byref(device), ints(0))
        self.display = c_void_p(egl.GetPlatformDisplayEXT(0x313F, device, None))
        assert egl.Initialize(self.display, None, None)
        egl.ChooseConfig(self.display, ints(0x3033, 1, 0x3040, 8, 0x3038), ctypes.byref(config), 1, ints(0))
        egl.BindAPI(api)
        version = (0x3098, 3, 0x30FB, 3, 0x30FD, profile) if api == DESKTOP else (0x3098, 2)
        shared = share and share.handle
        self.handle = c_void_p(egl.CreateContext(self.display, config, shared, ints(*version, 0x3038)))
        size = ints(0x3057, 8, 0x3056, 8, 0x3038)
        self.surface = c_void_p(egl.CreatePbufferSurface(self.display, config, size))
        assert egl.MakeCurrent(self.display, self.surface, self.surface, self.handle)

    def destroy(self):
        unbind()
        egl.DestroySurface(self.display, self.surface)
        egl.DestroyContext(self.display, self.handle)


def snapshot():
    """The answer to every query that the driver takes, plain, by index and by texture unit."""

    def ask(function, *arguments):
        values = (c_float * 1024)()
        function(*arguments, values)
        return None if gl.GetError() else bytes(values)[:64]

    assert gl.GetError() == 0
    state = {}
    for name in (*range(0x0B00, 0x0E00), *range(0x3000, 0x3008), *range(0x8000, 0x9400)):
        if name not in _GAUGES and (value := ask(gl.GetFloatv, name)):
            state[hex(name)] = value
    for name in _INDEXED:
        for index in range(16):
            if value := ask(gl.GetIntegeri_v, name, index):
                state[hex(name), index] = value
    for index in range(16):
        state["scissor", index] = gl.IsEnabledi(0x0C11, index), gl.GetError()
    active = ints(0)
    gl.GetIntegerv(0x84E0, active)
    for unit in range(32):
        gl.ActiveTexture(0x84C0 + unit)
        state["unit", unit] = ask(gl.GetFloatv, 0x8069), ask(gl.GetFloatv, 0x8919)
    gl.ActiveTexture(active[0])
    return state


_GAUGES = 0x8E28, 0x9049, 0x904A, 0x904B  # the time, and the free and evicted memory
_INDEXED = 0x0BA2, 0x0C10, 0x0BE2, 0x0C23, 0x80C8, 0x80C9, 0x80CA, 0x80CB


def changes(before):
    after = snapshot()
    return [name for name in before | after if before.get(name) != after.get(name)]


def _bind_buffer(target):
    gl.BindBuffer(target, new("Buffer"))
    gl.BufferData(target, ctypes.c_ssize_t(4), None, 0x88E4)


def _bind_textures():
    sampler = new("Sampler")
    gl.SamplerParameteri(sampler, 0x2800, 0x2601)
    for unit in range(32):
        gl.ActiveTexture(0x84C0 + unit)
        gl.BindTexture(0x0DE1, new("Texture"))
        gl.BindSampler(unit, sampler)
    gl.ActiveTexture(0x84C5)


def _bind_objects():
    gl.BindVertexArray(new("VertexArray"))
    gl.BindFramebuffer(0x8CA9, new("Framebuffer"))
    gl.BindFramebuffer(0x8CA8, new("Framebuffer"))
    gl.BindRenderbuffer(0x8D41, new("Renderbuffer"))
    _bind_buffer(0x8892)


def _store_pixels(first, alignment):
    for name, value in zip(range(first, first + 6), (1, 1, 3, 1, 1, alignment)):
        gl.PixelStorei(name, value)


def _differ_by_index():
    gl.ViewportIndexedf(3, *map(c_float, (0.5, 1, 2, 3)))
    gl.ScissorIndexed(2, 1, 1, 2, 2)
    gl.Enablei(0x0C11, 4)
    gl.Enablei(0x0BE2, 2)
    gl.BlendFunci(3, 0, 0)
    gl.ColorMaski(1, 1, 0, 1, 0)


HOSTILE = {
    "objects": _bind_objects,
    "textures": _bind_textures,
    "viewport": lambda: gl.Viewport(1, 2, 3, 1),
    "scissor": lambda: (gl.Enable(0x0C11), gl.Scissor(1, 1, 1, 1)),
    "blend": lambda: (gl.Enable(0x0BE2), gl.BlendFunc(0, 1)),
    "depth": lambda: (gl.Enable(0x0B71), gl.DepthFunc(0x0200), gl.DepthMask(1)),
    "stencil": lambda: (gl.Enable(0x0B90), gl.StencilFunc(0x0200, 0, 255)),
    "cull": lambda: (gl.Enable(0x0B44), gl.CullFace(0x0408)),
    "colour mask": lambda: gl.ColorMask(0, 1, 0, 0),
    "clear colour": lambda: gl.ClearColor(*map(c_float, (0.1, 0.2, 0.3, 0.4))),
    "logic op": lambda: (gl.Enable(0x0BF2), gl.LogicOp(0x1500)),
    "discard": lambda: gl.Enable(0x8C89),
    "sRGB": lambda: gl.Enable(0x8DB9),
    "polygon mode": lambda: gl.PolygonMode(0x0408, 0x1B01),
    "clip distances": lambda: (gl.Enable(0x3000), gl.Enable(0x3007)),
    "coverage": lambda: [gl.Enable(name) for name in (0x809E, 0x809F, 0x80A0, 0x8E51, 0x0B41)],
    "clip control": lambda: gl.ClipControl(0x8CA2, 0x935F),
    "pack": lambda: _store_pixels(0x0D00, 8),
    "unpack": lambda: _store_pixels(0x0CF0, 2),
    "pack buffer": lambda: _bind_buffer(0x88EB),
    "unpack buffer": lambda: _bind_buffer(0x88EC),
    "read clamp": lambda: gl.ClampColor(0x891C, 1),
    "indexed": _differ_by_index,
}
HOSTILE_IN_COMPATIBILITY = {
    "alpha test": lambda: (gl.Enable(0x0BC0), gl.AlphaFunc(0x0200, c_float(0))),
    "stipple": lambda: (gl.PolygonStipple(bytes(1024)), gl.Enable(0x0B42)),
    "fragment clamp": lambda: gl.ClampColor(0x891B, 1),
    "one face": lambda: gl.PolygonMode(0x0404, 0x1B00),
    "transfer": lambda: (gl.PixelTransferf(0x0D14, c_float(0.5)), gl.PixelTransferf(0x0D1B, c_float(0.5))),
}

VERTEX = """#version 330
in vec2 corner;
out vec2 at;
void main() { gl_Position = vec4(corner, 0, 1); at = corner / 2 + 0.5; }
"""
FRAGMENT = """#version 330
uniform sampler2D a, b;
in vec2 at;
out vec4 colour;
void main() { colour = texture(a, at + 0.03) + texelFetch(b, ivec2(gl_FragCoord.xy), 0); }
"""


def assert_draws(context, seed=0):
    """Adds two images through plain moderngl, as bytes and as floats."""
    for dtype, code in (np.uint8, "f1"), (np.float32, "f4"):
        a, b = np.random.default_rng(seed).integers(0, 128, (2, 5, 7, 4)).astype(dtype)
        by_framebuffer, by_texture = np.zeros((2, 5, 7, 4), dtype)
        with context.entered(2):
            ctx = context.ctx
            program = ctx.program(vertex_shader=VERTEX, fragment_shader=FRAGMENT)
            corners = ctx.buffer(np.float32([-1, -1, 3, -1, -1, 3]))
            triangle = ctx.vertex_array(program, [(corners, "2f", "corner")])
            textures = [ctx.texture((7, 5), 4, dtype=code) for _ in range(3)]
            for unit, image in enumerate((a, b)):
                textures[unit].filter = ctx.NEAREST, ctx.NEAREST
                textures[unit].write(image)
                textures[unit].use(unit)
                program["ab"[unit]] = unit
            framebuffer = ctx.framebuffer(textures[2])
            framebuffer.use()
            framebuffer.clear(viewport=(0, 0, 2, 2))
            framebuffer.viewport = 0, 0, 7, 5
            triangle.render()
            framebuffer.read_into(by_framebuffer, components=4, dtype=code)
            textures[2].read_into(by_texture)
            context.check("draw")
        context.later(framebuffer, triangle, corners, program, *textures)
        np.testing.assert_array_equal(by_framebuffer, a + b)
        np.testing.assert_array_equal(by_texture, a + b)
