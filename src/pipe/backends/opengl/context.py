"""Finds, makes and enters OpenGL contexts."""

from __future__ import annotations

import os
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int
from typing import Any, NamedTuple

import moderngl

from pipe.backends.opengl import headless
from pipe.backends.opengl.current import SYSTEMS, Binding, System, current, make_current
from pipe.backends.opengl.loader import Gl
from pipe.backends.opengl.state import DITHER, VERTEX_ARRAY_BINDING, Saved, Settings
from pipe.errors import DeviceError, InputError

_INSTALL = (
    "install your GPU's driver, or one for the CPU: on Debian, libegl1, libegl-mesa0 and libgl1-mesa-dri"
)
_BUSY = (
    "the OpenGL context cannot be made current on this thread: it is current on another, or was destroyed; "
    "call from the thread that has it, or let go of it there first (leave `with ctx:`)"
)
_DESTROYED = "the OpenGL context was destroyed; use one that is alive, or none, and `pipe` makes its own"
_FORKED = (
    "OpenGL does not work in a process forked from one that used it; start workers with "
    "multiprocessing's 'spawn' or 'forkserver' method, or use the cpu target"
)
_ERRORS = {
    0x0500: "GL_INVALID_ENUM",
    0x0501: "GL_INVALID_VALUE",
    0x0502: "GL_INVALID_OPERATION",
    0x0503: "GL_STACK_OVERFLOW",
    0x0504: "GL_STACK_UNDERFLOW",
    0x0505: "GL_OUT_OF_MEMORY",
    0x0506: "GL_INVALID_FRAMEBUFFER_OPERATION",
    0x0507: "GL_CONTEXT_LOST",
}
_SOFTWARE = "llvmpipe", "softpipe", "swiftshader", "software", "swrast", "basic render", "gdi generic"
_VENDOR, _RENDERER, _VERSION = 0x1F00, 0x1F01, 0x1F02
_MAX_TEXTURE_SIZE, _MAX_VIEWPORT_DIMS = 0x0D33, 0x0D3A
_MAX_TEXTURE_IMAGE_UNITS, _MAX_FRAGMENT_UNIFORM_COMPONENTS = 0x8872, 0x8B49
_FRAGMENT_SHADER, _HIGH_FLOAT = 0x8B30, 0x8DF2
_VERTEX_ATTRIB_ARRAY_DIVISOR = 0x88FE
_OLDEST_VERSION = 3, 3
_moderngl: Any = moderngl
"""For the parts that its type stubs leave out."""


class Limits(NamedTuple):
    texture_size: int
    """The longest side of a texture that can also be drawn to."""
    samplers: int
    uniforms: int
    """The components that a fragment shader's uniforms may have in all."""
    highp_bits: int
    """The fraction bits of a fragment shader's highp float: 23 for IEEE single."""
    dialects: tuple[str, ...]
    """The versions of GLSL that compile, best first."""


def _limits(gl: Gl) -> Limits:
    version, extensions = gl.version(), gl.extensions()
    has_es3 = version >= (4, 3) or "GL_ARB_ES3_compatibility" in extensions
    has_es2 = version >= (4, 1) or "GL_ARB_ES2_compatibility" in extensions
    bits = (c_int * 1)(23)
    if has_es2:
        gl.GetShaderPrecisionFormat(_FRAGMENT_SHADER, _HIGH_FLOAT, (c_int * 2)(), bits)
    return Limits(
        min(gl.integer(_MAX_TEXTURE_SIZE), *gl.integers(_MAX_VIEWPORT_DIMS, 2)),
        gl.integer(_MAX_TEXTURE_IMAGE_UNITS),
        gl.integer(_MAX_FRAGMENT_UNIFORM_COMPONENTS),
        bits[0],
        ("330",) + ("300 es",) * has_es3 + ("100",) * has_es2,
    )


class _Mark:
    """Tells a context from a later one at its address: a vertex array with a random divisor.

    A shader or a texture would not do, because it outlives its context in those that share with it.
    """

    def __init__(self, gl: Gl) -> None:
        self._gl, self._divisor = gl, secrets.randbits(30) | 1 << 30
        names = (c_int * 1)()
        gl.GenVertexArrays(1, names)
        self._name = names[0]
        gl.BindVertexArray(self._name)
        gl.VertexAttribDivisor(0, self._divisor)
        gl.BindVertexArray(0)

    def is_here(self) -> bool:
        gl = self._gl
        if not gl.IsVertexArray(self._name):
            return False
        bound, divisor = gl.integer(VERTEX_ARRAY_BINDING), (c_int * 1)()
        gl.BindVertexArray(self._name)
        gl.GetVertexAttribiv(0, _VERTEX_ATTRIB_ARRAY_DIVISOR, divisor)
        gl.BindVertexArray(bound)
        return bool(divisor[0] == self._divisor)


def _wrap(gl: Gl) -> moderngl.Context:
    default = _moderngl._store.default_context
    try:
        return moderngl.create_context(standalone=True, context=gl)  # type: ignore[arg-type]
    finally:
        _moderngl._store.default_context = default


def _is_released(ctx: Any) -> bool:
    return isinstance(ctx.mglo, _moderngl.InvalidObject)


class Context:
    """One context of the driver's, ours or a caller's. It must be current when this is made."""

    def __init__(self, binding: Binding, is_own: bool) -> None:
        self._binding, self._is_own, self._is_dead = binding, is_own, False
        self._gl = gl = Gl(binding.system.address_of)
        self._settings = Settings(gl)
        self.name, self.vendor, self.version = map(gl.text, (_RENDERER, _VENDOR, _VERSION))
        self.is_gpu = not any(word in self.name.lower() for word in _SOFTWARE)
        self.limits = _limits(gl)
        self.cache: dict[Any, Any] = {}
        """For what lives in the context. It is emptied when the context is found dead."""
        saved = Saved()
        try:
            saved.set_aside(self._settings.of_moderngl())
            self._mark = _Mark(gl)
            self.ctx = _wrap(gl)
            """Never the caller's object, whose `fbo`, flags and `gc_mode` thus have no bearing on ours."""
        finally:
            saved.restore()
        if is_own:
            gl.Disable(DITHER)
        self._no_framebuffer = self.ctx.mglo.fbo
        self._wrappers = weakref.WeakSet([self.ctx])
        self._lock = threading.RLock()
        self._garbage: deque[Any] = deque()
        self._saved: Saved | None = None
        self._saved_units: set[int] = set()

    @contextmanager
    def entered(self, samplers: int = 0) -> Iterator[None]:
        """Makes the context current and neutral, with `samplers` texture units free to use.

        Nothing that is bound stays so from one outermost entry to the next.
        """
        _refuse_if_forked()
        with self._lock, ExitStack() as undo:
            before = current()
            if before and before.key == self._binding.key:
                self._binding = before
            else:
                undo.callback(make_current, before)
                self._make_current()
            if self._saved is None:
                self._verify()
                undo.callback(self._leave)
                self._arrive()
            self._free_units(samplers)
            yield

    def later(self, *objects: Any) -> None:
        """Releases moderngl objects at the next entry. Takes no lock, so that any finalizer can call it."""
        if not self._is_dead:
            self._garbage.extend(objects)

    def check(self, action: str) -> None:
        if code := self._gl.take_error():
            name = _ERRORS.get(code, "GL_UNKNOWN_ERROR")
            raise DeviceError(f"OpenGL could not {action}: {name} ({code})", code, name)

    def owns(self, item: Any) -> bool:
        """Whether a moderngl object, such as a caller's texture, is alive and was made in this context."""
        if _is_released(item) or _is_released(item.ctx):
            return False
        try:
            return open_context(item.ctx) is self
        except DeviceError:
            return False

    def _make_current(self) -> None:
        # Not every platform checks a handle before it follows it.
        if any(ctx.screen is None and _is_released(ctx) for ctx in list(self._wrappers)):
            self._bury()
        if self._is_dead or not make_current(self._binding):
            if self._binding.system.is_destroyed(self._binding):
                self._bury()
            raise DeviceError(_DESTROYED if self._is_dead else _BUSY)

    def _is_alive(self) -> bool:
        """Must be asked while the context at this one's address is current."""
        if not (self._is_own or self._is_dead or self._mark.is_here()):
            self._bury()
        return not self._is_dead

    def _verify(self) -> None:
        if not self._is_alive():
            raise DeviceError(_DESTROYED)

    def _bury(self) -> None:
        """Forgets our objects without releasing them: their names may be another context's by now."""
        self._is_dead = True
        self.cache.clear()
        self._garbage.clear()

    def _arrive(self) -> None:
        self._saved = Saved()
        # An error from before is not ours to report.
        self._gl.take_error()
        if not self._is_own:
            self._saved.set_aside(self._settings.of_passes)
        while self._garbage:
            self._garbage.popleft().release()

    def _free_units(self, samplers: int) -> None:
        if self._saved and not self._is_own:
            units = {
                *range(samplers),
                *(c.default_texture_unit for c in list(self._wrappers) if not _is_released(c)),
            }
            self._saved.set_aside(map(self._settings.of_unit, units - self._saved_units))
            self._saved_units |= units

    def _leave(self) -> None:
        saved, self._saved, self._saved_units = self._saved, None, set()
        # moderngl binds the framebuffer that it last used again and again, even one that is released.
        self.ctx.fbo, self.ctx.mglo.fbo = None, self._no_framebuffer  # type: ignore[assignment]
        if saved and not self._is_own:
            saved.restore()
            self._gl.take_error()


_opening = threading.RLock()
_by_address: dict[tuple[System, int], Context] = {}
_by_wrapper: weakref.WeakKeyDictionary[moderngl.Context, Context] = weakref.WeakKeyDictionary()
_by_choice: dict[int | str | None, Context] = {}
_by_index: dict[int, Context | str] = {}
"""Our context on each device that was tried, or why it has none."""
_is_forked = False


def _after_fork() -> None:
    global _is_forked
    _is_forked = bool(_by_address or _by_index or _moderngl._store.default_context or current())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _refuse_if_forked() -> None:
    """The driver's threads do not follow a fork, so the child would wait for them for ever."""
    if _is_forked:
        raise DeviceError(_FORKED)


def _register(binding: Binding, is_own: bool) -> Context:
    context = _by_address[binding.key] = Context(binding, is_own)
    _by_wrapper[context.ctx] = context
    return context


def _of_current() -> Context | None:
    """None also if the context is too old, is OpenGL ES, or is only waiting to be destroyed."""
    binding = current()
    if binding is None or binding.system.is_destroyed(binding):
        return None
    known = _by_address.get(binding.key)
    if known and known._is_alive():
        return known
    if Gl(binding.system.address_of).version() < _OLDEST_VERSION:
        return None
    with _opening:
        for key, other in list(_by_address.items()):
            if other._is_dead or other._binding.system.is_destroyed(other._binding):
                other._bury()
                del _by_address[key]
        return _register(binding, is_own=False)


def _identify(passed: moderngl.Context) -> Context:
    """moderngl keeps a context's handle to itself, so see what becomes current when it is entered."""
    before = current()
    with ExitStack() as undo:
        undo.callback(make_current, before)
        make_current(None)
        with ExitStack() as guards:
            for system in SYSTEMS:
                guards.enter_context(system.surviving_errors())
            passed.mglo.__enter__()
        # One that moderngl only found, as in a window, cannot make itself current: it means the thread's.
        if current() is None and passed.screen is not None:
            make_current(before)
        if current() is None:
            raise DeviceError(_BUSY)
        context = _of_current()
    if context is None:
        raise InputError("the moderngl context is not one of desktop OpenGL 3.3 or later, which `pipe` needs")
    context._wrappers.add(passed)
    _by_wrapper[passed] = context
    return context


def _of_passed(passed: Any) -> Context:
    if not isinstance(passed, moderngl.Context):
        kind = type(passed).__name__
        raise InputError(f"the context of an opengl target must be a moderngl.Context, not a {kind}")
    if _is_released(passed):
        raise InputError("the moderngl context was released; pass one that is alive, or none")
    known = _by_wrapper.get(passed)
    if known and not known._is_dead:
        return known
    with _opening:
        return _identify(passed)


def _adopt_new() -> Context:
    binding = current()
    if binding is None or Gl(binding.system.address_of).version() < _OLDEST_VERSION:
        raise DeviceError("the driver gave no context of OpenGL 3.3 or later")
    return _register(binding, is_own=True)


def _own_contexts() -> Iterator[Context]:
    """One for each device that works, the best first. Each is made only when it is reached."""
    in_software = []
    for index in headless.device_indices():
        if index not in _by_index:
            try:
                _by_index[index] = headless.with_new_context(index, _adopt_new)
            except Exception as error:  # glcontext raises nothing more exact
                _by_index[index] = str(error)
        context = _by_index[index]
        if isinstance(context, Context):
            if context.is_gpu:
                yield context
            else:
                in_software.append(context)
    yield from in_software


def _choose(wanted: int | str | None) -> Context:
    names = []
    for index, context in enumerate(_own_contexts()):
        if wanted in (None, index) or (
            isinstance(wanted, str) and wanted.lower() in f"{context.name} {context.vendor}".lower()
        ):
            return context
        names.append(f"{index}: {context.name}")
    if names:
        raise DeviceError(f"no OpenGL device matches {wanted!r}; the devices here are {'; '.join(names)}")
    reasons = "".join(f" ({reason})" for reason in dict.fromkeys(_by_index.values()))
    raise DeviceError(f"there is no OpenGL 3.3 device here{reasons}; {_INSTALL}")


def open_context(passed: moderngl.Context | None = None, device: int | str | None = None) -> Context:
    """The context that was passed; or, with no device named, the thread's; or our own on that device."""
    _refuse_if_forked()
    if passed is not None:
        return _of_passed(passed)
    if device is None and (context := _of_current()):
        return context
    if device not in _by_choice:
        with _opening:
            _by_choice[device] = _choose(device)
    return _by_choice[device]


def all_devices() -> list[dict[str, Any]]:
    """The devices in the order that `device` counts them."""
    _refuse_if_forked()
    with _opening:
        return [
            {"name": c.name, "vendor": c.vendor, "version": c.version, "is_gpu": c.is_gpu, "limits": c.limits}
            for c in _own_contexts()
        ]
