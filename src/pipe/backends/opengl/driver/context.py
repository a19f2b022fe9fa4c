"""Finds, makes and enters OpenGL contexts."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import moderngl

from pipe.backends.listing import is_wanted
from pipe.backends.opengl import OPENGL
from pipe.backends.opengl.driver import headless
from pipe.backends.opengl.driver.current import SYSTEMS, CurrentContext, System, current, make_current
from pipe.backends.opengl.driver.loader import Gl
from pipe.backends.opengl.driver.mark import Mark
from pipe.backends.opengl.driver.state import Saved, Settings
from pipe.backends.opengl.shared_state import DITHER
from pipe.errors import DeviceError, InputError

_INSTALL = (
    "install your GPU's driver, or one for the CPU: on Debian, libegl1, libegl-mesa0 and libgl1-mesa-dri"
)
_BUSY = (
    "the OpenGL context cannot be made current on this thread: it is current on another, or was destroyed; "
    "call from the thread that has it, or let go of it there first (leave `with ctx:`)"
)
_DESTROYED = "the OpenGL context was destroyed; use one that is alive, or none, and `pipe` makes its own"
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
_SRGB_DECODE, _SKIP_DECODE = 0x8A48, 0x8A4A
_OLDEST_VERSION = 3, 3
_moderngl: Any = moderngl
"""moderngl without its type stubs, which leave out some of what is used here."""


def _wrap(gl: Gl) -> moderngl.Context:
    default = _moderngl._store.default_context
    try:
        return moderngl.create_context(standalone=True, context=gl)  # type: ignore[arg-type]
    finally:
        _moderngl._store.default_context = default


def is_released(item: Any) -> bool:
    return isinstance(item.mglo, _moderngl.InvalidObject)


def _is_standalone(ctx: moderngl.Context) -> bool:
    """Whether moderngl made the context, and did not merely find it, as in a window."""
    return ctx.screen is None


class Context:
    """An OpenGL context, ours or the caller's. It must be current when this object is made."""

    def __init__(self, binding: CurrentContext, is_own: bool) -> None:
        self._binding, self._is_own, self._is_dead = binding, is_own, False
        self.gl = gl = Gl(binding.system.address_of)
        self._settings = Settings(gl)
        self.name, self.vendor, self.version = map(gl.text, (_RENDERER, _VENDOR, _VERSION))
        self.is_gpu = not any(word in self.name.lower() for word in _SOFTWARE)
        self.limits = gl.limits()
        self.cache: dict[Any, Any] = {}
        """Objects that live in the context. It is emptied when the context is found to be destroyed."""
        saved = Saved()
        try:
            saved.set_aside(self._settings.of_moderngl())
            self._mark = Mark(gl)
            self.ctx = _wrap(gl)
            """Always our own, so that a caller's `fbo`, flags and `gc_mode` neither matter nor change."""
        finally:
            saved.restore()
        if is_own:
            gl.Disable(DITHER)
        self._no_framebuffer = self.ctx.mglo.fbo
        self._wrappers = [weakref.ref(self.ctx)]
        self._lock = threading.RLock()
        self._garbage: deque[Any] = deque()
        self._saved: Saved | None = None
        self._saved_units: set[int] = set()

    @contextmanager
    def entered(self, samplers: int = 0) -> Iterator[None]:
        """Makes the context current and neutral, with `samplers` texture units free to use.

        Nothing that is bound stays so from one outermost entry to the next.
        """
        OPENGL.fork_guard.refuse_if_forked()
        with self._lock:
            before, is_outermost = current(), self._saved is None
            is_switch = not before or before.key != self._binding.key

            def undo() -> None:
                if is_outermost and self._saved is not None:
                    self._leave()
                if is_switch:
                    make_current(before)

            try:
                if before and not is_switch:
                    self._binding = before
                else:
                    self._make_current()
                if is_outermost:
                    if not self._is_current():
                        raise DeviceError(_DESTROYED)
                    self._arrive()
                self._free_units(samplers)
                yield
            finally:
                try:
                    undo()
                except BaseException:  # Ctrl-C must not leave the context on this thread.
                    undo()
                    raise

    def later(self, *objects: Any) -> None:
        """Releases moderngl objects at the next entry. Takes no lock, so that any finalizer can call it."""
        if not self._is_dead:
            self._garbage.extend(objects)

    def collect(self) -> None:
        while self._garbage:
            self._garbage.popleft().release()

    def check(self, action: str) -> None:
        if code := self.gl.take_error():
            name = _ERRORS.get(code, "GL_UNKNOWN_ERROR")
            raise DeviceError(f"OpenGL could not {action}: {name} ({code})", code, name)

    def keep_srgb_bytes(self, sampler: moderngl.Sampler) -> None:
        """Makes a sampler read an sRGB texture as it is stored, which is how the CPU reads it."""
        if "GL_EXT_texture_sRGB_decode" in self.gl.extensions():
            self.gl.SamplerParameteri(sampler._glo, _SRGB_DECODE, _SKIP_DECODE)  # type: ignore[attr-defined]

    def _moderngl_contexts(self) -> list[moderngl.Context]:
        """Ours, and those of the caller's that stand for this context."""
        return [ctx for wrapper in self._wrappers if (ctx := wrapper())]

    def _is_gone(self) -> bool:
        """Whether the context is known to be destroyed, without making it current."""
        if not self._is_dead and (
            any(is_released(ctx) and _is_standalone(ctx) for ctx in self._moderngl_contexts())
            or self._binding.system.is_destroyed(self._binding)
        ):
            self._bury()
        return self._is_dead

    def _is_current(self) -> bool:
        """Whether the current context, which has this one's address, is really this one."""
        if not self._is_dead and not self._mark.is_here():
            self._bury()
        return not self._is_dead

    def _make_current(self) -> None:
        if self._is_gone():
            raise DeviceError(_DESTROYED)
        if not make_current(self._binding):
            raise DeviceError(_BUSY)

    def _bury(self) -> None:
        """Forgets our objects without releasing them: their names may be another context's by now."""
        self._is_dead = True
        self.cache.clear()
        self._garbage.clear()

    def _arrive(self) -> None:
        self._saved = Saved()
        # An error from before is not ours to report.
        self.gl.take_error()
        if not self._is_own:
            self._saved.set_aside(self._settings.of_passes)
        self.collect()

    def _free_units(self, samplers: int) -> None:
        if self._saved and not self._is_own:
            alive = [ctx for ctx in self._moderngl_contexts() if not is_released(ctx)]
            units = {*range(samplers), *(ctx.default_texture_unit for ctx in alive)}
            self._saved.set_aside(map(self._settings.of_unit, units - self._saved_units))
            self._saved_units |= units

    def _leave(self) -> None:
        # moderngl goes back to the framebuffer that it used last, even after that is released.
        self.ctx.fbo, self.ctx.mglo.fbo = None, self._no_framebuffer  # type: ignore[assignment]
        if self._saved and not self._is_own:
            self._saved.restore()
            self.gl.take_error()
        self._saved, self._saved_units = None, set()


_opening = threading.RLock()
_by_address: dict[tuple[System, int], Context] = {}
_by_wrapper: weakref.WeakKeyDictionary[moderngl.Context, Context] = weakref.WeakKeyDictionary()
_by_choice: dict[int | str | None, Context] = {}
_by_index: dict[int, Context | str] = {}
"""Our context on each device that was tried, or why it has none."""


def _register(binding: CurrentContext, is_own: bool) -> Context:
    """Takes in the current context, and lets go of those that have been destroyed."""
    OPENGL.fork_guard.note_use()
    for key, other in list(_by_address.items()):
        if key == binding.key or other._is_gone():
            other._bury()
            del _by_address[key]
    context = _by_address[binding.key] = Context(binding, is_own)
    _by_wrapper[context.ctx] = context
    return context


def _of_current() -> Context | None:
    """Returns the thread's context, or None if it has none or one that is too old, ES or destroyed."""
    binding = current()
    if binding is None or binding.system.is_destroyed(binding):
        return None
    known = _by_address.get(binding.key)
    if known and known._is_current():
        return known
    if Gl(binding.system.address_of).version() < _OLDEST_VERSION:
        return None
    with _opening:
        return _register(binding, is_own=False)


def _identify(passed: moderngl.Context) -> Context:
    """Finds the driver's context behind a moderngl one, which hides its handle, by entering it."""
    before = current()
    with ExitStack() as undo:
        undo.callback(make_current, before)
        make_current(None)
        with ExitStack() as guards:
            for system in SYSTEMS:
                guards.enter_context(system.surviving_errors())
            with suppress(AttributeError):  # as moderngl 5.10 raises for one that it merely found
                passed.mglo.__enter__()
        # One that moderngl merely found cannot make itself current: it stands for the thread's.
        if current() is None and not _is_standalone(passed):
            make_current(before)
        if current() is None:
            raise DeviceError(_BUSY)
        context = _of_current()
    if context is None:
        raise InputError("the moderngl context is not one of desktop OpenGL 3.3 or later, which `pipe` needs")
    if context._is_own:
        raise DeviceError(_BUSY)
    context._wrappers = [*map(weakref.ref, [*context._moderngl_contexts(), passed])]
    _by_wrapper[passed] = context
    return context


def _of_passed(passed: Any) -> Context:
    if not isinstance(passed, moderngl.Context):
        kind = type(passed).__name__
        raise InputError(f"the context of an opengl target must be a moderngl.Context, not a {kind}")
    if is_released(passed):
        raise InputError("the moderngl context was released; pass one that is alive, or none")
    known = _by_wrapper.get(passed)
    if known is None:
        with _opening:
            return _identify(passed)
    if known._is_dead:
        raise InputError(_DESTROYED)
    return known


def _adopt_new() -> Context:
    binding = current()
    if binding is None or Gl(binding.system.address_of).version() < _OLDEST_VERSION:
        raise DeviceError("the driver gave no context of OpenGL 3.3 or later")
    return _register(binding, is_own=True)


def _own_contexts() -> Iterator[Context]:
    """Yields our context on each working device, the best first. Each is made when it is reached."""
    in_software = []
    for index in headless.device_indices():
        known = _by_index.get(index)
        if known is None or (isinstance(known, Context) and known._is_gone()):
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
        if is_wanted(wanted, index, f"{context.name} {context.vendor}"):
            return context
        names.append(f"{index}: {context.name}")
    if names:
        raise DeviceError(f"no OpenGL device matches {wanted!r}; the devices here are {'; '.join(names)}")
    reasons = "".join(f" ({reason})" for reason in dict.fromkeys(_by_index.values()))
    raise DeviceError(f"there is no OpenGL 3.3 device here{reasons}; {_INSTALL}")


def open_context(passed: moderngl.Context | None = None, device: int | str | None = None) -> Context:
    """Returns the context passed; or, with no device named, the thread's; or ours on that device."""
    OPENGL.fork_guard.refuse_if_forked()
    if passed is not None:
        return _of_passed(passed)
    if device is None and (context := _of_current()):
        return context
    context = _by_choice.get(device)
    # Another library's eglTerminate destroys every context on the device, ours too.
    if context is None or context._is_gone():
        with _opening:
            context = _by_choice[device] = _choose(device)
    return context


def own_contexts() -> list[Context]:
    """Lists our context on each device, in the order that a target counts them."""
    OPENGL.fork_guard.refuse_if_forked()
    with _opening:
        return list(_own_contexts())
