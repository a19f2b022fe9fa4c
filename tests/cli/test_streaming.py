"""Streamed files give what the same pixels give in memory."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageCms

import pipe
from pipe.cli import streaming
from pipe.io import chunks
from pipe.io.formats import zarr as zarrs
from pipe.io.options import Reading
from tests.lang.table import noise, same

IMAGE = noise((300, 270, 3))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_SIDE", 128)


def make_zarr(name, pixels, **options):
    zarr.create_array(name, data=pixels, **{"chunks": (64, 64, 1)[: pixels.ndim], **options})


def in_memory(shell, filter, pixels):
    pipe.save("whole.tif", pixels)
    shell(f"run {filter} whole.tif -o expected.tif")
    return pipe.load("expected.tif")


@pytest.mark.parametrize(
    "filter, count", [("gaussian", 3), ("equalise", 1), ("resize --set size=100x", 3), ("invert.py", 4)]
)
def test_zarr_to_zarr_and_tiff(shell, filter, count):
    pixels = noise((300, 270, count)).squeeze() // 2
    make_zarr("in.zarr", pixels)
    expected = in_memory(shell, filter, pixels)
    for out in ("out.zarr/", "out.tif"):
        shell(f"run {filter} in.zarr -o {out} --max-pixels 100")
        same(pipe.load(out), expected)


def test_conversions_are_made_and_noted(shell):
    make_zarr("in.zarr", IMAGE, zarr_format=2)
    err = shell("run gain.py in.zarr -o out.zarr --set gain=2 --max-pixels 100").err
    assert "8 bits to 0..1 floats" in err and "clipped" in err
    same(zarr.open("out.zarr")[:], np.minimum(IMAGE * np.uint16(2), 255).astype(np.uint8))


TIFFS = {
    "lzw": (IMAGE, {"compression": "lzw", "predictor": True, "iccprofile": PROFILE}),
    "jpeg": (IMAGE, {"compression": "jpeg"}),
    "planar": (np.moveaxis(IMAGE, 2, 0), {"planarconfig": "separate", "photometric": "rgb"}),
    "channels": (noise((5, 300, 270), np.uint16), {"ome": True, "metadata": {"axes": "CYX"}}),
    "big-endian": (noise((300, 270), np.float32), {"byteorder": ">", "bigtiff": True}),
    "palette": (IMAGE[..., 0], {"colormap": noise((3, 256), np.uint16) * 257}),
    "cmyk": (noise((300, 270, 4)), {"photometric": "separated"}),
    "rotated": (IMAGE, {"extratags": [(274, "H", 1, 6)]}),
    "one bit": (IMAGE[..., 0] > 99, {}),
    "strips": (IMAGE, {"tile": None, "rowsperstrip": 7, "compression": "zlib"}),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_tiffs_stream_as_they_load(kind, tmp_path):
    (pixels, options), path, copy = TIFFS[kind], tmp_path / "in.tif", tmp_path / "out.tif"
    tifffile.imwrite(path, pixels, **{"tile": (32, 64), **options})
    streamed = streaming.open_document(path, Reading(100)).pictures[0].pixels
    assert streamed.npartitions > 4
    pipe.save(copy, streamed)
    same(pipe.load(copy), pipe.load(path))


def test_a_tiled_tiff_keeps_its_profile(shell):
    tifffile.imwrite("in.tif", IMAGE, tile=(64, 64), iccprofile=PROFILE)
    shell("run invert.py in.tif -o out.tif --max-pixels 100")
    with tifffile.TiffFile("out.tif") as written:
        assert written.pages[0].is_tiled and written.pages[0].iccprofile == PROFILE
    same(np.asarray(Image.open("out.tif")), 255 - IMAGE)


def test_named_axes_and_ome_zarr(shell):
    group = zarr.create_group("in.ome.zarr")
    planes = np.moveaxis(IMAGE, 2, 0)
    group.create_array("0", data=planes[None, :, None], chunks=(1, 1, 1, 64, 64))
    scales = {"axes": [{"name": name} for name in "tczyx"], "datasets": [{"path": "0"}]}
    group.attrs["ome"] = {"multiscales": [scales]}
    make_zarr("named", planes, chunks=(1, 64, 64), dimension_names=list("cyx"))
    for name in ("in.ome.zarr", "named"):
        shell(f"run invert.py {name} -o out.png")
        same(pipe.load("out.png"), 255 - IMAGE)


def test_a_batch_takes_and_makes_zarr(shell, photo):
    Path("many").mkdir()
    pipe.save("many/a.zarr", IMAGE)
    pipe.save("many/b.png", photo)
    assert "2 of 2 files done" in shell("run invert.py many -o done --format zarr").err
    same(pipe.load("done/a.zarr"), 255 - IMAGE)
    same(pipe.load("done/b.zarr"), 255 - photo)


def test_what_cannot_be_split_runs_in_memory_if_it_may(shell):
    make_zarr("in.zarr", IMAGE)
    assert "read whole" in shell("run integral in.zarr -o out.zarr").err
    same(pipe.load("out.zarr"), in_memory(shell, "integral", IMAGE))
    assert "cannot be split" in shell("run integral in.zarr -o out.zarr --max-pixels 100", 1).err
    assert "write .zarr or .tif" in shell("run invert.py in.zarr -o out.png --max-pixels 100", 1).err


def test_nothing_is_lost(shell):
    make_zarr("in.zarr", IMAGE)
    assert "is an input" in shell("run invert.py in.zarr -o in.zarr", 1).err
    shell("run invert.py in.zarr -o in.zarr --overwrite")
    same(pipe.load("in.zarr"), 255 - IMAGE)

    zarr.create_group("group.zarr").create_array("a", data=IMAGE)
    assert "other than a zarr array" in shell("run invert.py in.zarr -o group.zarr", 1).err
    same(pipe.load("group.zarr"), IMAGE)

    make_zarr("bad.zarr", IMAGE)
    Path("bad.zarr/c/3/3/0").write_bytes(b"no chunk")
    before = set(Path().iterdir())
    for out in ("in.zarr", "new.tif"):
        assert "cannot read bad.zarr" in shell(f"run invert.py bad.zarr -o {out}", 1).err
    same(pipe.load("in.zarr"), 255 - IMAGE)
    assert set(Path().iterdir()) == before


def test_without_the_extra(shell, monkeypatch):
    make_zarr("in.zarr", IMAGE)
    tifffile.imwrite("in.tif", IMAGE, tile=(64, 64))
    for module in (streaming, zarrs):
        monkeypatch.setattr(module, "has_dask", lambda: False)
    for name in ("in.zarr", "in.tif"):
        assert "pip install" in shell(f"run invert.py {name} -o out.tif --max-pixels 100", 1).err
    shell("run invert.py in.tif -o out.tif")


@pytest.mark.parametrize("name", ["out.zarr", "out.tif", "out.png", "out.npy"])
def test_saving_a_dask_array(name, tmp_path):
    pipe.save(tmp_path / name, da.from_array(IMAGE, ((10, 290), 100, 1)))
    same(pipe.load(tmp_path / name), IMAGE)
