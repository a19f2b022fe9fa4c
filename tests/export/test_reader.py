"""The exported program's PPM and PGM reader against `pipe.load`, under the sanitizers."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pipe
from tests.export.pipelines import c, x, y
from tests.export.running import HERE, SANITIZERS, WARNINGS, shell

TYPES = ("uint8", "uint16", "float32")
ORDINARY = [
    b"P6\n2 2\n255\n" + bytes(range(10, 250, 20)),
    b"P6\r\n2 1\r\n255\r\nabcdef",
    b"P5\r2 1\r255\r\nb",
    b"P5 #wide\n3 1 65535#deep\n\0\1\x80\0\xff\xff",
    b"P5 3 1 1023\n\0\0\2\0\3\xff",
    b"P3\n# plain\n2 1\n15\n0 1 2 #half\n13 14 15",
    b"\xef\xbb\xbfP2\r\n2 2\r\n4095\r\n0 7\r\n2048 4095\r\n",
]
SPLICES = [
    b"",
    b" ",
    b"\r",
    b"\r\n",
    b"#",
    b"-",
    b"\0",
    b"\xff",
    b"0",
    b"9",
    b"256",
    b"65536",
    b"2147483639",
    b"9" * 25,
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Gives, for each file's bytes, its path and the arrays that were read from it."""
    folder, out = tmp_path_factory.mktemp("reader"), pipe.Func("reader")
    out[x, y, c] = sum(pipe.f32(pipe.ImageParam(np.dtype(name), 3, name)[x, y, c]) for name in TYPES)
    pipe.export(out, folder, "opengl")
    # The host is never called, so it need not be built.
    flags = [*WARNINGS, *SANITIZERS, "-no-pie", "-Wl,--unresolved-symbols=ignore-in-object-files"]
    shell("gcc", "-std=c99", *flags, "-I.", HERE / "read_files.c", "-o", "read", folder=folder)

    def arrays(path):
        for name in TYPES:
            if (result := path.with_name(f"{path.name}.{name}")).exists():
                yield np.fromfile(result, name, offset=12).reshape(np.fromfile(result, np.int32, 3))

    def read(files, place):
        paths = [place / f"{number}.pnm" for number in range(len(files))]
        for path, data in zip(paths, files):
            path.write_bytes(data)
        # As malloc may, it refuses large sizes, and says so in a log. Any finding changes the status.
        options = f"allocator_may_return_null=1:max_allocation_size_mb=16:log_path={place}/log"
        shell(folder / "read", *(path.name for path in paths), folder=place, ASAN_OPTIONS=options)
        return [(path, list(arrays(path))) for path in paths]

    return read


def check(found, loaded):
    def brightness(pixels):
        white = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        return np.atleast_3d(pixels).astype(float) / white

    assert [each.dtype for each in found] == [loaded.dtype, np.float32]
    for each in found:  # Halves may round either way.
        assert_allclose(
            brightness(each), brightness(loaded), 0, 1.01 / np.iinfo(loaded.dtype).max, strict=True
        )


def test_ordinary_files_are_read_as_pipe_loads_them(read, tmp_path):
    for path, found in read(ORDINARY, tmp_path):
        check(found, pipe.load(path))


def mutated(seed):
    choose = random.Random(seed)
    data = bytearray(choose.choice(ORDINARY))
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(data) + 1)
        data[at : at + choose.choice([0, 1, 1, 2, 50])] = choose.choice([*SPLICES, choose.randbytes(1)])
    return bytes(data)


def test_damaged_files_are_refused_or_read_as_pipe_loads_them(read, tmp_path):
    files = read([mutated(seed) for seed in range(3000)], tmp_path)
    taken = [(path, found) for path, found in files if found]
    for path, found in taken:
        check(found, pipe.load(path))
    assert 100 < len(taken) < len(files) / 2
