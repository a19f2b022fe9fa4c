import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import pipe
from pipe.backends.opencl.driver import programs
from pipe.opencl import Kernel, LocalMemory
from tests.opencl.pipelines import blur, blurred, equal, frames

SOURCE = """
#include "lib/util.cl"
typedef struct { int a; float b; } Pair;

kernel void scale(global const float *src, global real *dst, real gain) {
    dst[get_global_id(0)] = twice(src[get_global_id(0)]) * gain;
}
kernel void values(global long *out, char a, unsigned short b, ulong c, int3 d, float2 e, Pair f) {
    out[0] = a; out[1] = b; out[2] = c >> 60; out[3] = d.z; out[4] = e.y; out[5] = f.a + (int)f.b;
}
kernel void sums(constant int *src, global int *dst, local int *shared) {
    shared[get_local_id(0)] = src[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    int total = 0;
    for (int i = 0; i < get_local_size(0); i++) total += shared[i];
    if (get_local_id(0) == 0) dst[get_group_id(0)] = total;
}
kernel void places(global int *out, int width) {
    out[get_global_id(1) * width + get_global_id(0)] = 10 * get_global_id(1) + get_global_id(0);
}
kernel void invert(global uchar *a, global uchar *b) { b[get_global_id(0)] = ~a[get_global_id(0)]; }
kernel void stir(global uint *state, int steps) {
    uint value = state[0];
    for (int i = 0; i < steps; i++) value = (value ^ value >> 7) * 747796405 + i;
    state[0] = value;
}
kernel __attribute__((reqd_work_group_size(4, 1, 1))) void groups(global int *out) {
    out[get_global_id(0)] = get_group_id(0);
}
"""
HEADERS = {
    "lib/util.cl": '#include "types.h"\nreal twice(real value) { return 2 * value; }',
    "lib/types.h": "typedef float real;",
}
PAIR = np.array((30, 4.0), [("a", np.int32), ("b", np.float32)])[()]
VALUES = {"a": -3, "b": np.uint16(65535), "c": 15 << 60, "d": (1, 2, 3), "e": np.array([0.0, 7]), "f": PAIR}
scale, values, sums, places, invert, stir, groups = (
    Kernel(SOURCE, name, HEADERS)
    for name in ("scale", "values", "sums", "places", "invert", "stir", "groups")
)
RAMP = np.arange(12, dtype=np.float32)


def test_writes_show_in_numpy_arrays_of_any_layout():
    whole = np.full((4, 6), -1, np.float32)
    scale(12, src=RAMP.reshape(3, 4).T, dst=whole[:, ::2], gain=2)
    equal(whole[:, ::2], RAMP.reshape(3, 4).T * 4)
    assert (whole[:, 1::2] == -1).all()


def test_an_array_that_is_passed_twice_is_one_buffer():
    pixels = np.arange(8, dtype=np.uint8)
    invert(4, a=pixels, b=pixels)
    assert pixels.tolist() == [255, 254, 253, 252, 4, 5, 6, 7]
    with pytest.raises(pipe.InputError, match="'a' and 'b' overlap"):
        invert(4, a=pixels[:4], b=pixels[2:6])


def test_with_device_data_it_returns_before_the_work_ends():
    state = pipe.to_device(np.ones(1, np.uint32))
    short = stir(1, state=state, steps=1).seconds
    event = stir(1, state=state, steps=50_000_000)
    assert event.event.command_execution_status != cl.command_execution_status.COMPLETE
    assert event.wait() is event and 0 <= short < event.seconds < 60
    assert event.event.command_execution_status == cl.command_execution_status.COMPLETE


def test_kernels_and_pipelines_run_in_order():
    run, (expected,) = pipe.compile(blur(), "opencl"), frames(1)
    image = pipe.to_device(expected)
    for _ in range(10):
        image = run(image)
        invert(expected.size, a=image, b=image)
        expected = ~blurred(expected)
    equal(image, expected)


def test_scalars_vectors_and_structs():
    out = np.zeros(6, np.int64)
    values(1, out=out, **VALUES)
    assert out.tolist() == [-3, 65535, 15, 3, 7, 34]


def test_local_memory_and_a_local_size():
    out = np.zeros(3, np.int32)
    sums(12, 4, src=np.arange(12, dtype=np.int32), dst=out, shared=LocalMemory(16))
    assert out.tolist() == [6, 22, 38]


def test_an_offset_and_an_empty_launch():
    out = np.zeros((3, 4), np.int32)
    places((2, 2), None, (2, 1), out=out, width=4)
    assert places((0, 3), out=out, width=4).seconds == 0
    assert out.tolist() == [[0, 0, 0, 0], [0, 0, 12, 13], [0, 0, 22, 23]]


def test_a_required_local_size_is_the_default():
    out = np.zeros(8, np.int32)
    groups(8, out=out)
    assert out.tolist() == [0] * 4 + [1] * 4


def test_pyopencl_objects_mix_in(own_target):
    queue = pipe.opencl.queue(own_target)
    whole = cla.zeros(queue, 2048, np.float32)
    src = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=RAMP)
    scale(12, src=src, dst=whole[1024:], gain=1)
    equal(whole.get()[1023:1036], np.r_[0, RAMP * 2].astype(np.float32))
    with pytest.raises(pipe.InputError, match="one device and queue"):
        scale(12, src=pipe.to_device(RAMP), dst=whole, gain=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gain": ...}, "'gain' is missing"),
        ({"gian": 1}, "no argument named 'gian'"),
        ({"gain": "1"}, "'gain' is a str, but must be a number"),
        ({"gain": RAMP}, "'gain' is an array of float32, but must be a number"),
        ({"src": 1.0}, "must be a NumPy array or a device image"),
        ({"dst": np.zeros(12)}, r"array of float64, but must be float32, as from array.astype\(np.float32\)"),
        ({"dst": np.broadcast_to(RAMP, 12)}, "read-only .* declares it const"),
    ],
)
def test_a_wrong_argument_lists_the_parameters(change, message):
    out = np.zeros_like(RAMP)
    arguments = {"src": RAMP, "dst": out, "gain": 1} | change
    with pytest.raises(pipe.InputError, match=message) as error:
        scale(12, **{name: value for name, value in arguments.items() if value is not ...})
    assert "scale(global const float *src, global float *dst, float gain)" in str(error.value)
    assert not out.any()


@pytest.mark.parametrize(
    "change",
    [{"a": 128}, {"a": 1.5}, {"c": -1}, {"d": (1, 2)}, {"d": 1}, {"f": 1}, {"f": np.int32(1)}],
    ids=str,
)
def test_a_value_is_never_converted_with_loss(change):
    with pytest.raises(pipe.InputError, match=f"{next(iter(change))!r} is .* but must be"):
        values(1, out=np.zeros(6, np.int64), **VALUES | change)


def test_other_wrong_calls():
    out = np.zeros((4, 4), np.int32)
    for sizes in [(None,), (-1,), (1.5,), ((1, 1, 1, 1),), ((4, 4), 2), (4, 0), (4, None, -1)]:
        with pytest.raises(pipe.InputError, match="whole numbers"):
            places(*sizes, out=out, width=4)
    with pytest.raises(pipe.InputError, match="arguments go by name"):
        places(4, None, None, out, 4)
    with pytest.raises(pipe.InputError, match="C order"):
        places(4, out=pipe.to_device(out.T), width=4)
    with pytest.raises(pipe.InputError, match="LocalMemory"):
        sums(4, src=out, dst=out, shared=16)
    with pytest.raises(pipe.InputError, match='works on the "opencl" target'):
        Kernel(SOURCE, "scale", target="cpu")
    with pytest.raises(pipe.InputError, match=r"cannot read the kernel file 'lost\.cl'"):
        Kernel("lost.cl", "scale")


def test_a_failed_call_has_the_drivers_code_and_name():
    with pytest.raises(pipe.DeviceError, match="does not divide") as error:
        places((4, 4), (3, 1), out=np.zeros((4, 6), np.int32), width=6)
    assert (error.value.code, error.value.name) == (-54, "CL_INVALID_WORK_GROUP_SIZE")
    with pytest.raises(pipe.DeviceError, match=r"the kernels in <source> are: .*places") as error:
        Kernel(SOURCE, "plaices", HEADERS)(1)
    assert (error.value.code, error.value.name) == (-46, "CL_INVALID_KERNEL_NAME")


def test_a_failed_build_gives_the_log_with_the_headers_own_name():
    kernel = Kernel('#include "a b.cl"\nkernel void k() {}', "k", {"a b.cl": "\nint f() { return lost; }"})
    with pytest.raises(pipe.DeviceError, match="lost") as error:
        kernel(1)
    assert error.value.code < 0 and error.value.name.endswith("_PROGRAM_FAILURE")
    assert "a b.cl:2" in error.value.log and "lost" in kernel.log


def test_a_failed_link_names_what_is_missing():
    kernel = Kernel("int absent(int);\nkernel void k(global int *a) { a[0] = absent(1); }", "k")
    with pytest.raises(pipe.DeviceError) as error:
        kernel(1, a=np.zeros(1, np.int32))
    assert "absent" in error.value.log


def constant(kernel):
    out = np.zeros(1, np.int32)
    kernel(1, out=out)
    return out[0]


READS_VALUE = '#include "../value.h"\nkernel void k(global int *out) { out[0] = VALUE; }'


def test_a_changed_header_is_built_again():
    assert [constant(Kernel(READS_VALUE, "k", {"../value.h": f"#define VALUE {n}"})) for n in (1, 2)] == [
        1,
        2,
    ]


def test_a_file_with_its_includes_and_options(tmp_path):
    path = tmp_path / "my kernels; é" / "k.cl"
    path.parent.mkdir()
    path.write_text(READS_VALUE)
    (tmp_path / "value.h").write_text("// Größe\n#define VALUE (40 + MORE)", encoding="utf-8-sig")
    kernel = Kernel(str(path), "k", options="-D MORE=2")
    assert constant(kernel) == constant(pickle.loads(pickle.dumps(kernel))) == 42


def test_a_kernel_is_compiled_and_then_linked(monkeypatch):
    if "Portable" not in pipe.opencl.queue().device.platform.name:
        pytest.skip("only PoCL is known to describe the parameters of a linked kernel")
    monkeypatch.delattr(programs._Builder, "build_at_once")
    assert constant(Kernel(READS_VALUE, "k", {"../value.h": "#define VALUE 4"})) == 4


def test_a_driver_that_cannot_link_builds_in_one_step(monkeypatch):
    def refuse(*_):
        raise pipe.DeviceError("no linker", -4, "CL_LINKER_NOT_AVAILABLE")

    monkeypatch.setattr(programs._Builder, "compile_and_link", refuse)
    assert constant(Kernel(READS_VALUE, "k", {"../value.h": "#define VALUE 3"})) == 3


def test_threads_share_a_kernel():
    def scaled(gain):
        dst = pipe.to_device(np.zeros_like(RAMP))
        scale(12, src=pipe.to_device(RAMP), dst=dst, gain=gain)
        return np.asarray(dst)

    with ThreadPoolExecutor(4) as threads:
        for gain, result in enumerate(threads.map(scaled, range(40))):
            equal(result, RAMP * 2 * gain)
