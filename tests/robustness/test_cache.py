"""The disk cache costs time at worst."""

import os
import resource
import signal
import stat
from dataclasses import replace

import pytest

import pipe
from pipe.backends import cache
from pipe.backends.cpu.driver import jit
from tests.robustness import children
from tests.robustness.samples import blur, check_blur, compile_and_check


@pytest.fixture
def folder(tmp_path, monkeypatch):
    compile_and_check("cpu")  # Loads the thread pool, which then adds no entry.
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_hit_builds_nothing(folder, monkeypatch):
    compile_and_check("cpu")
    monkeypatch.setattr(jit, "translate", None)
    compile_and_check("cpu")


def test_whatever_affects_the_code_is_in_the_key(folder, monkeypatch):
    def adds_an_entry(out, weight=1):
        before = set(folder.glob("*"))
        check_blur(pipe.compile(out, "cpu"), "cpu", weight=weight)
        return set(folder.glob("*")) > before

    assert adds_an_entry(blur()) and not adds_an_entry(blur())
    assert adds_an_entry(blur(2), 2)
    assert adds_an_entry(blur().vectorize(pipe.Var("x"), 4))
    for owner, name, value in [
        (jit.llvmlite, "__version__", "0"),
        (jit.llvm, "llvm_version_info", (0, 0, 0)),
        (jit, "_RECIPE", 0),
    ]:
        monkeypatch.setattr(owner, name, value)
        assert adds_an_entry(blur())
    here = jit.host()
    for other in (replace(here, name="generic"), replace(here, features=here.features - {"bmi", "crc"})):
        monkeypatch.setattr(jit, "host", lambda other=other: other)
        assert adds_an_entry(blur())


def test_every_truncation_and_flipped_byte_is_noticed(folder):
    cache.write("key", b"contents")
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for i in range(len(whole)):
        for damaged in (whole[:i], whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :], whole + b"\0"):
            entry.write_bytes(damaged)
            assert cache.read("key") is None
    assert cache.cached("key", lambda: b"again") == cache.read("key") == b"again"


def test_an_entry_under_another_name_is_ignored(folder):
    cache.write("a", b"A")
    cache.write("b", b"B")
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert {cache.read("a"), cache.read("b")} in ({b"A", None}, {b"B", None})


def test_only_the_users_own_private_files_are_run(folder, monkeypatch):
    umask = os.umask(0)
    cache.write("key", b"code")
    os.umask(umask)
    (entry,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)] == [0o700, 0o600]
    entry.chmod(0o620)
    assert cache.read("key") is None
    entry.chmod(0o600)
    assert cache.read("key") == b"code"
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.read("key") is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_something_else_in_an_entrys_place(folder, make):
    cache.write("key", b"code")
    (entry,) = folder.iterdir()
    entry.unlink()
    make(entry)
    assert cache.cached("key", lambda: b"new") == b"new"
    assert list(folder.iterdir()) == [entry]


def test_the_size_is_bounded_and_what_is_used_stays(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 1 << 20)
    cache.write("favourite", bytes(5000))
    bystanders = [folder / f"{digit:x}.code" for digit in range(16)]
    for path in bystanders:
        path.touch()
    for i in range(400):
        cache.write(str(i), bytes(10_000))
        assert cache.read("favourite")
    cache.write("huge", bytes(2 << 20))
    assert 1 << 19 < sum(path.stat().st_size for path in folder.iterdir()) <= 1 << 20
    assert cache.read("399") and all(path.exists() for path in bystanders)


def with_a_full_disk(is_killed):
    """The system refuses to write past 100 bytes, with an error or with a signal that kills."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    compile_and_check("cpu")


def test_a_full_disk(folder):
    children.run(with_a_full_disk, False, PYTHONDONTWRITEBYTECODE=1)
    assert list(folder.iterdir()) == []


def test_a_kill_in_mid_write(folder):
    child = children.start(with_a_full_disk, True, PYTHONDONTWRITEBYTECODE=1)
    child.communicate(timeout=60)
    assert child.returncode == -signal.SIGXFSZ
    assert [(path.suffix, path.stat().st_size) for path in folder.iterdir()] == [(".partial", 100)]
    children.run(compile_and_check, "cpu")


def test_a_folder_that_cannot_be_written_or_found(folder, monkeypatch):
    monkeypatch.setenv("PIPE_CACHE_DIR", "/proc/self")  # It is read-only even for root.
    compile_and_check("cpu")

    def homeless(_):
        raise RuntimeError("Could not determine home directory.")

    monkeypatch.delenv("PIPE_CACHE_DIR")
    monkeypatch.setattr("platformdirs.user_cache_path", homeless)
    compile_and_check("cpu")


def contend(number):
    compile_and_check("cpu")
    for _ in range(100):
        cache.write("shared", bytes([number]) * 50_000)
        contents = cache.read("shared")
        assert contents == contents[:1] * 50_000


def test_eight_processes_at_once(folder):
    for child in [children.start(contend, number) for number in range(8)]:
        children.finish(child)
    assert [path.suffix for path in folder.iterdir()] == [".code"] * 4
