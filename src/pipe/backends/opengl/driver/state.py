"""Sets a caller's OpenGL state aside, so that it neither spoils our passes nor is changed by them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import c_double, c_float, c_int
from functools import partial
from typing import Any, NamedTuple

from pipe.backends.opengl.driver.loader import Gl
from pipe.backends.opengl.shared_state import STATE

VERTEX_ARRAY_BINDING = 0x85B5
_MODERNGL_SWITCHES = {"TEXTURE_CUBE_MAP_SEAMLESS": 0x884F, "PRIMITIVE_RESTART": 0x8F9D}

_BINDINGS = {
    "ARRAY_BUFFER": ("BindBuffer", 0x8892, 0x8894),
    "PIXEL_PACK_BUFFER": ("BindBuffer", 0x88EB, 0x88ED),
    "PIXEL_UNPACK_BUFFER": ("BindBuffer", 0x88EC, 0x88EF),
    "DRAW_FRAMEBUFFER": ("BindFramebuffer", 0x8CA9, 0x8CA6),
    "READ_FRAMEBUFFER": ("BindFramebuffer", 0x8CA8, 0x8CAA),
    "RENDERBUFFER": ("BindRenderbuffer", 0x8D41, 0x8CA7),
}
"""For each binding point: the function that sets it, its target, and the code that queries it."""

_PROFILE_MASK, _COMPATIBILITY = 0x9126, 2
_CURRENT_PROGRAM = 0x8B8D
_FEEDBACK_PAUSED, _FEEDBACK_ACTIVE = 0x8E23, 0x8E24
_MAX_CLIP_DISTANCES, _CLIP_DISTANCE0 = 0x0D32, 0x3000
_CLIP_ORIGIN, _CLIP_DEPTH_MODE, _LOWER_LEFT, _NEGATIVE_ONE_TO_ONE = 0x935C, 0x935D, 0x8CA1, 0x935E
_MAX_VIEWPORTS, _VIEWPORT, _SCISSOR_BOX, _SCISSOR_TEST = 0x825B, 0x0BA2, 0x0C10, 0x0C11
_POLYGON_MODE, _FRONT, _BACK, _FRONT_AND_BACK, _FILL = 0x0B40, 0x0404, 0x0405, 0x0408, 0x1B02
_PROVOKING_VERTEX, _LAST_VERTEX = 0x8E4F, 0x8E4E
_MAX_DRAW_BUFFERS, _BLEND, _COLOR_WRITEMASK, _DEPTH_WRITEMASK = 0x8824, 0x0BE2, 0x0C23, 0x0B72
_COLOR_CLEAR_VALUE, _DEPTH_CLEAR_VALUE = 0x0C22, 0x0B73
_ACTIVE_TEXTURE, _TEXTURE0 = 0x84E0, 0x84C0
_TEXTURE_2D, _TEXTURE_BINDING_2D, _SAMPLER_BINDING = 0x0DE1, 0x8069, 0x8919
_BLEND_FACTORS = 0x80C9, 0x80C8, 0x80CB, 0x80CA
_PRIMITIVE_RESTART_INDEX = 0x8F9E


class Setting(NamedTuple):
    """One piece of state. `write` takes what `read` gives; with no `neutral`, any value is harmless."""

    read: Callable[[], Sequence[Any]]
    write: Callable[..., None]
    neutral: Sequence[Any] | None = None


class Saved:
    """The caller's values of some settings, which are neutral until `restore`."""

    def __init__(self) -> None:
        self._values: list[tuple[Setting, Sequence[Any]]] = []

    def set_aside(self, settings: Iterable[Setting]) -> None:
        for setting in settings:
            value = setting.read()
            self._values.append((setting, value))
            if setting.neutral is not None and value != setting.neutral:
                setting.write(*setting.neutral)

    def restore(self) -> None:
        """Writes the saved values back. If it is interrupted, it may be called again."""
        while self._values:
            setting, value = self._values[-1]
            setting.write(*value)
            self._values.pop()


class Settings:
    """The state that the current context has, which depends on its version and profile."""

    def __init__(self, gl: Gl) -> None:
        self._gl, self._version, self._extensions = gl, gl.version(), gl.extensions()
        self._is_legacy = bool(gl.integer(_PROFILE_MASK) & _COMPATIBILITY)
        self._draw_buffers = range(gl.integer(_MAX_DRAW_BUFFERS))
        self.of_passes = [*self._objects(), *self._geometry(), *self._fragments(), *self._plain()]
        """The state that draws and copies depend on or change, apart from the texture units."""

    def of_unit(self, unit: int) -> Setting:
        """Returns one texture unit's bindings. Using it changes the active unit, which `of_passes` has."""
        gl = self._gl

        def read() -> list[int]:
            gl.ActiveTexture(_TEXTURE0 + unit)
            return [gl.integer(_TEXTURE_BINDING_2D), gl.integer(_SAMPLER_BINDING)]

        def write(texture: int, sampler: int) -> None:
            gl.ActiveTexture(_TEXTURE0 + unit)
            gl.BindTexture(_TEXTURE_2D, texture)
            gl.BindSampler(unit, sampler)

        return Setting(read, write, [0, 0])

    def of_moderngl(self) -> Iterator[Setting]:
        """Yields the state that moderngl changes when it first meets a context."""
        gl = self._gl
        yield from self._objects()
        yield from map(self._switch, _MODERNGL_SWITCHES.values())
        yield Setting(self._reader(_PRIMITIVE_RESTART_INDEX), gl.PrimitiveRestartIndex)
        if not self._has((4, 0), "draw_buffers_blend"):
            yield Setting(self._together(_BLEND_FACTORS), gl.BlendFuncSeparate)
            return
        for index in self._draw_buffers:
            yield Setting(self._together(_BLEND_FACTORS, index), partial(gl.BlendFuncSeparatei, index))

    def _objects(self) -> Iterator[Setting]:
        gl = self._gl
        # The program cannot change while transform feedback runs, so this is first aside and last back.
        if self._has((4, 0), "transform_feedback2"):
            yield self._feedback()
        # A program that was deleted while in use goes as soon as another takes its place.
        yield Setting(self._reader(_CURRENT_PROGRAM), lambda name: gl.UseProgram(name * gl.IsProgram(name)))
        yield Setting(self._reader(VERTEX_ARRAY_BINDING), gl.BindVertexArray, [0])
        yield Setting(self._reader(_ACTIVE_TEXTURE), gl.ActiveTexture)
        for function, target, name in _BINDINGS.values():
            yield Setting(self._reader(name), partial(getattr(gl, function), target), [0])

    def _feedback(self) -> Setting:
        gl = self._gl

        def is_running() -> bool:
            return bool(gl.integer(_FEEDBACK_ACTIVE) and not gl.integer(_FEEDBACK_PAUSED))

        def write(run: bool) -> None:
            if run != is_running():
                (gl.ResumeTransformFeedback if run else gl.PauseTransformFeedback)()

        return Setting(lambda: [is_running()], write, [False])

    def _geometry(self) -> Iterator[Setting]:
        gl = self._gl
        for index in range(gl.integer(_MAX_CLIP_DISTANCES)):
            yield self._switch(_CLIP_DISTANCE0 + index)
        if self._has((4, 5), "clip_control"):
            read = self._together([_CLIP_ORIGIN, _CLIP_DEPTH_MODE])
            yield Setting(read, gl.ClipControl, [_LOWER_LEFT, _NEGATIVE_ONE_TO_ONE])
        yield Setting(self._reader(_PROVOKING_VERTEX), gl.ProvokingVertex, [_LAST_VERTEX])
        if self._is_legacy:
            yield Setting(self._reader(_POLYGON_MODE, 2), self._set_polygon_modes, [_FILL, _FILL])
        else:
            yield Setting(self._reader(_POLYGON_MODE), partial(gl.PolygonMode, _FRONT_AND_BACK), [_FILL])
        if not self._has((4, 1), "viewport_array"):
            yield Setting(self._reader(_VIEWPORT, 4), gl.Viewport)
            yield Setting(self._reader(_SCISSOR_BOX, 4), gl.Scissor)
            yield self._switch(_SCISSOR_TEST)
            return
        # Setting the viewport or the scissor without an index sets them all.
        for index in range(gl.integer(_MAX_VIEWPORTS)):
            yield Setting(self._reader(_VIEWPORT, 4, index, c_float), partial(gl.ViewportIndexedf, index))
            yield Setting(self._reader(_SCISSOR_BOX, 4, index), partial(gl.ScissorIndexed, index))
            yield self._switch(_SCISSOR_TEST, index)

    def _set_polygon_modes(self, front: int, back: int) -> None:
        self._gl.PolygonMode(_FRONT, front)
        self._gl.PolygonMode(_BACK, back)

    def _fragments(self) -> Iterator[Setting]:
        gl = self._gl
        for index in self._draw_buffers:
            yield self._switch(_BLEND, index)
            yield Setting(self._reader(_COLOR_WRITEMASK, 4, index), partial(gl.ColorMaski, index), [1] * 4)
        yield Setting(self._reader(_DEPTH_WRITEMASK), gl.DepthMask)
        yield Setting(self._reader(_COLOR_CLEAR_VALUE, 4, kind=c_float), gl.ClearColor)
        yield Setting(self._reader(_DEPTH_CLEAR_VALUE, kind=c_double), gl.ClearDepth)

    def _plain(self) -> Iterator[Setting]:
        writers = {"PIXEL_STORE": "PixelStorei", "PIXEL_TRANSFER": "PixelTransferf", "CLAMP": "ClampColor"}
        for kind, version, codes, neutral in STATE:
            for code in codes.values() if self._is_legacy or version != "LEGACY" else ():
                if kind == "SWITCH":
                    yield self._switch(code)
                else:
                    read = self._reader(code, kind=c_float if kind == "PIXEL_TRANSFER" else c_int)
                    yield Setting(read, partial(getattr(self._gl, writers[kind]), code), [neutral])

    def _has(self, version: tuple[int, int], extension: str) -> bool:
        return self._version >= version or f"GL_ARB_{extension}" in self._extensions

    def _switch(self, name: int, *index: int) -> Setting:
        ask, off, on = (
            partial(getattr(self._gl, function + "i" * len(index)), name, *index)
            for function in ("IsEnabled", "Disable", "Enable")
        )
        return Setting(lambda: [ask()], lambda is_on: on() if is_on else off(), [0])

    def _reader(
        self, name: int, count: int = 1, index: int | None = None, kind: Any = c_int
    ) -> Callable[[], list[Any]]:
        values = (kind * 4)()
        function = "Get" + {c_int: "Integer", c_float: "Float", c_double: "Double"}[kind]
        if index is None:
            ask = partial(getattr(self._gl, function + "v"), name, values)
        else:
            ask = partial(getattr(self._gl, function + "i_v"), name, index, values)

        def read() -> list[Any]:
            ask()
            return values[:count]  # type: ignore[no-any-return]

        return read

    def _together(self, names: Iterable[int], index: int | None = None) -> Callable[[], list[int]]:
        readers = [self._reader(name, 1, index) for name in names]
        return lambda: [read()[0] for read in readers]
