"""Contexts in new processes: first use, other drivers, forks and exit."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pipe.backends.opengl.driver.context import own_contexts
from tests.opengl.raw_gl import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the callers here use EGL and GLX")


@pytest.fixture(autouse=True)
def driver():
    need(own_contexts(), "OpenGL driver")


def run(script, **environment):
    """Runs a script in a new process, which must end cleanly and silently."""
    imports = """
        import os, threading, moderngl, pytest
        from concurrent.futures import ThreadPoolExecutor
        from pipe.errors import DeviceError
        from tests.opengl.raw_gl import *
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(imports) + textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0 and not done.stderr, done.stderr


def test_making_our_own_disturbs_nothing():
    run("""
        from pipe.backends.opengl.driver.context import open_context
        es = EglContext(api=ES)
        context = open_context()
        assert moderngl._store.default_context is None
        assert_draws(context)
        assert (egl.GetCurrentContext(), egl.QueryAPI()) == (es.handle.value, ES)
    """)


def test_plain_opengl_33_has_one_dialect():
    lacking = (
        "ES2_compatibility",
        "ES3_compatibility",
        "viewport_array",
        "clip_control",
        "transform_feedback2",
        "draw_buffers_blend",
    )
    need(any("llvmpipe" in device.name for device in own_contexts()), "llvmpipe")
    run(
        """
        from pipe.backends.opengl.driver.context import open_context
        with open_context(device="llvmpipe").entered():
            assert open_context().limits[3:] == (23, ("330",))
        EglContext()
        for name in "viewport", "scissor", "blend":
            HOSTILE[name]()
        before = snapshot()
        assert_draws(open_context())
        assert changes(before) == []
        """,
        MESA_GL_VERSION_OVERRIDE="3.3",
        MESA_EXTENSION_OVERRIDE=" ".join(f"-GL_ARB_{name}" for name in lacking),
    )


def test_state_that_extensions_add_to_opengl_33_is_kept():
    """NVIDIA's driver gives just the version that is asked for, with all of its extensions."""
    run(
        """
        from pipe.backends.opengl.driver.context import open_context
        EglContext()
        HOSTILE["indexed"]()
        before = snapshot()
        assert_draws(open_context())
        assert changes(before) == []
        """,
        MESA_GL_VERSION_OVERRIDE="3.3",
    )


def test_no_driver_says_what_to_install(tmp_path):
    run(
        """
        from pipe.backends.opengl.driver.context import own_contexts, open_context
        assert own_contexts() == []
        with pytest.raises(DeviceError, match="install .*libegl1"):
            open_context()
        """,
        __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"),
    )


def test_own_context_is_made_again_after_another_library_terminates_egl():
    run("""
        from pipe.backends.opengl.driver.context import open_context
        first = open_context()
        assert_draws(first)
        native = EglContext()
        native.destroy()
        egl.Terminate(native.display)
        assert open_context() is not first
        assert_draws(open_context())
    """)


@pytest.mark.parametrize(
    "use",
    [
        "open_context()",
        "EglContext(); open_context()",
        "moderngl.create_standalone_context(backend='egl').release()",
    ],
)
def test_fork_works_before_any_use_and_is_refused_after(use):
    run(f"""
        import signal, warnings
        from pipe.backends.opengl.driver.context import open_context
        warnings.simplefilter("ignore", DeprecationWarning)

        def draws_in_child():
            if child := os.fork():
                return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            signal.alarm(60)
            try:
                assert_draws(open_context())
            except DeviceError as error:
                os._exit(7 if "spawn" in str(error) else 1)
            os._exit(0)

        assert draws_in_child() == 0
        {use}
        assert draws_in_child() == 7
    """)


def test_exit_is_clean_while_threads_draw():
    run("""
        from pipe.backends.opengl.driver.context import open_context
        started = threading.Barrier(4)

        def draw():
            assert_draws(open_context())
            started.wait()
            while True:
                assert_draws(open_context())

        for _ in range(3):
            threading.Thread(target=draw, daemon=True).start()
        started.wait()
    """)


@pytest.fixture
def x_display():
    need(shutil.which("Xvfb"), "Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "64x64x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        number = server.stdout.readline().strip()
        assert number, "Xvfb did not start"
        yield f":{number}"
        server.terminate()


def test_glx_context(x_display):
    run(
        """
        from pipe.backends.opengl.driver.context import open_context
        ctx, unknown = moderngl.create_standalone_context(), moderngl.create_standalone_context()

        def draw_on_another_thread(ctx):
            with ThreadPoolExecutor(1) as pool:
                error = pool.submit(lambda: assert_draws(open_context(ctx))).exception()
            # Some releases of Mesa let two threads have a GLX context at once.
            assert error is None or "current on another" in str(error), error

        draw_on_another_thread(unknown)
        ctx.__enter__()
        for spoil in HOSTILE.values():
            spoil()
        before, context = snapshot(), open_context()
        assert context is open_context(ctx) is not open_context(device=0)
        for each in context, open_context(device=0), open_context(unknown):
            assert_draws(each)
            assert open_context() is context and changes(before) == []
        draw_on_another_thread(ctx)
        assert open_context() is context and changes(before) == []
        ctx.release()
        with pytest.raises(DeviceError, match="was destroyed; use"):
            assert_draws(context)

        # Destroyed behind moderngl's back, so the driver sends an X error, which would end the process.
        context, glx = open_context(unknown), ctypes.CDLL("libGL.so.1")
        glx.glXGetCurrentDisplay.restype = glx.glXGetCurrentContext.restype = c_void_p
        with context.entered():
            display, handle = c_void_p(glx.glXGetCurrentDisplay()), c_void_p(glx.glXGetCurrentContext())
        glx.glXDestroyContext(display, handle)
        with pytest.raises(DeviceError, match="or was destroyed"):
            assert_draws(context)
        """,
        DISPLAY=x_display,
    )
