"""What a call on dask arrays reads, holds, compiles and refuses."""

import subprocess
import sys
import weakref

import dask.array as da
import numpy as np
import pytest
import xarray
import zarr

import pipe
from pipe import BoundaryConditions as edges
from pipe.runtime.chunked import rereading, tasks
from tests.chunked.test_results import example, grey, x, y
from tests.lang.table import noise, same


class Store:
    """An image that tells which blocks were read, and the most of them that were alive at once."""

    def __init__(self, pixels, side):
        self.pixels, self.side = pixels, side
        self.shape, self.dtype, self.ndim = pixels.shape, pixels.dtype, pixels.ndim
        self.reads, self._alive, self.most_alive = [], weakref.WeakValueDictionary(), 0

    def __getitem__(self, slices):
        block = self._alive[len(self.reads)] = self.pixels[slices].copy()
        self.reads.append(tuple(part.start // self.side for part in slices[:2]))
        self.most_alive = max(self.most_alive, len(self._alive))
        return block

    def lazy(self):
        return da.from_array(self, self.side, name=False, meta=np.empty(0, self.dtype))


def test_importing_and_calling_leave_dask_alone():
    code = "import pipe, sys; f = pipe.Func(); f[()] = 1; f.realize(); print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    "rule, above", [("repeat_edge", []), ("mirror_image", []), ("repeat_image", [(4, 0)])]
)
def test_a_chunk_reads_only_what_it_needs(rule, above):
    src, f = grey()
    edge = getattr(edges, rule)(src)
    f[x, y] = edge[x, y - 1] + edge[x, y + 1]
    run, store = pipe.compile(f, "reference"), Store(noise((50, 50)), 10)
    result = run(store.lazy())
    assert store.reads == []
    same(result.blocks[0, 0].compute(), run(store.pixels)[:10, :10])
    assert sorted(store.reads) == [(0, 0), (1, 0), *above]


@pytest.mark.parametrize("name, passes, most", [("sharpen", 1, 24), ("hist", 2, 8)])
def test_blocks_are_let_go(name, passes, most):
    run, store = pipe.compile(example(name), "reference"), Store(noise((160, 48, 3)), 8)
    result = np.empty_like(store.pixels)
    da.store(run(store.lazy()), result, scheduler="sync")
    same(result, run(store.pixels))
    assert len(store.reads) == 120 * passes
    assert store.most_alive <= most


def test_heavy_chunks_do_not_wait_for_their_neighbours(monkeypatch):
    monkeypatch.setattr(rereading, "_MOST_WAITING_BYTES", 1000)
    run, store = pipe.compile(example("sharpen"), "reference"), Store(noise((80, 80, 3)), 8)
    result = np.empty_like(store.pixels)
    da.store(run(store.lazy()), result, scheduler="sync")
    same(result, run(store.pixels))
    assert (len(store.reads), store.most_alive <= 6) == (200, True)


def test_an_xarray_is_as_lazy_as_its_data():
    run, store = pipe.compile(example("sharpen"), "reference"), Store(noise((40, 48, 3)), 8)
    result = run(xarray.DataArray(store.lazy()))
    assert store.reads == []
    same(result.compute(), run(store.pixels))
    assert isinstance(run(xarray.DataArray(store.pixels)), np.ndarray)


@pytest.mark.parametrize("dtype", ["u2", ">u2"])
def test_a_zarr_array_is_read_on_demand(tmp_path, dtype):
    image = noise((40, 48), np.uint16)
    stored = zarr.create_array({}, shape=image.shape, dtype=dtype, chunks=(8, 8), zarr_format=2)
    result = pipe.filters.box(stored, 3).realize(target="reference")
    stored[...] = image
    same(result.compute(), pipe.filters.box(image, 3).realize(target="reference"))
    pipe.save(tmp_path / "copy.tif", stored)
    same(pipe.load(tmp_path / "copy.tif"), image)


def test_a_second_pass_repeats_the_work_before_it():
    run, image = pipe.compile(example("hist"), "reference"), noise((24, 24, 3))
    lazy = (da.from_array(image, 8).rechunk(12) // 2)[::-1]
    same(run(run(lazy)).compute(), run(run((image // 2)[::-1])))
    same(run(lazy.persist()).compute(), run((image // 2)[::-1]))


def builds_here():
    """For each Executable that this process was sent, how many variants of it were built."""
    codes = [code for code in tasks._kept.values() if code.run._options.target.name == "cpu"]
    return [len(code.run._dispatcher.engine._builds) for code in codes]


def test_each_worker_of_a_cluster_compiles_once(tmp_path):
    from distributed import Client, LocalCluster

    sharpen, equalise = (pipe.compile(example(name), "cpu") for name in ("sharpen", "hist"))
    image = noise((450, 420, 3))
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        lazy = da.from_array(image, (200, 64, 3))
        for amount in (1, 2):
            same(sharpen(lazy, amount=amount).compute(), sharpen(image, amount=amount))
        assert list(client.run(builds_here).values()) == [[1], [1]]
        same(equalise(lazy).compute(), equalise(image))
        result = equalise((lazy // 2).persist())
        pipe.save(tmp_path / "even.zarr", result)
        same(pipe.load(tmp_path / "even.zarr"), equalise(image // 2))
        with pytest.raises(pipe.InputError, match="persisted on a cluster"):
            pipe.save(tmp_path / "even.tif", result)
        assert {count for counts in client.run(builds_here).values() for count in counts} == {1}


def refusal(f, shape=(40, 40), chunks=10, dtype=np.uint8, **options):
    with pytest.raises(pipe.LimitError) as error:
        pipe.compile(f, "reference", **options)(da.zeros(shape, chunks=chunks, dtype=dtype))
    return str(error.value)


def test_a_scan_across_chunks_is_refused():
    message = refusal(example("iir_blur"), (40, 40, 3), dtype=np.float32)
    assert "'columns' cannot be split" in message and "one chunk spans all of y" in message
    assert "iir_blur.py:" in message


def test_a_read_that_may_go_anywhere_is_refused():
    src, f = grey()
    f[x, y] = edges.repeat_edge(src)[pipe.i32(x + pipe.exp(src[x, y])), y]
    assert "'f' cannot be split into chunks, because one point may read 'src' anywhere along x" in refusal(f)


def test_a_strict_sum_of_floats_is_refused():
    src, f = grey()
    r = pipe.RDom(src)
    f[()] += pipe.f32(src[r.x, r.y])
    assert "'f' cannot be split into chunks, because strict=True" in refusal(f, strict=True)


def test_a_chunk_that_needs_most_of_a_huge_image_is_refused():
    src, f = grey()
    f[x, y] = src[x, y] - src[0, 0]
    assert "'f' cannot be split into chunks of a fair size" in refusal(f, (40_000, 40_000), 4000)


def test_wrong_calls_fail_at_once():
    src, f = grey()
    f[x, y] = src[x + 1, y]
    run, image = pipe.compile(f, "reference"), da.zeros((9, 9), chunks=4, dtype=np.uint8)
    with pytest.raises(pipe.BoundsError, match="read at x from 1 to 9"):
        run(image)
    for call, message in [
        (lambda: run(image.astype(np.int16)), "must be uint8 but is int16"),
        (lambda: run(image[image[:, 0] > 0]), "compute_chunk_sizes"),
        (lambda: run(image, out=np.empty((9, 8), np.uint8)), "takes no out"),
        (lambda: run(pipe.Window(image, [0, 0], [10, 9])), "pass the whole image"),
        (lambda: run.profile(image), r"pass np.asarray\(array\)"),
    ]:
        with pytest.raises(pipe.InputError, match=message):
            call()
