"""Records a filter of several stages once, and replays it over the frames of a pan across a photo.

python examples/opencl/replay.py examples/photo.jpg pan.png
"""

import sys

import numpy as np

import pipe

FRAMES, SIDE = 96, 256

x, y, c = pipe.vars("x y c")
src, amount = pipe.ImageParam(pipe.UInt(8), 3, "src"), pipe.Param(pipe.Float(32), "amount", 1.0)
edge = pipe.BoundaryConditions.repeat_edge(src)
rows, soft, sharp = pipe.funcs("rows soft sharp")
rows[x, y, c] = sum(pipe.f32(edge[x + i, y, c]) for i in range(-2, 3))
soft[x, y, c] = sum(rows[x, y + i, c] for i in range(-2, 3)) / 25
sharp[x, y, c] = pipe.u8_sat(pipe.round(edge[x, y, c] + amount * (edge[x, y, c] - soft[x, y, c])))
sharpen = pipe.compile(sharp, "opencl")

vignette = pipe.opencl.Kernel(
    """
    kernel void vignette(global uchar *image, float strength) {
        float2 size = (float2)(get_global_size(0), get_global_size(1));
        float2 place = ((float2)(get_global_id(0), get_global_id(1)) + 0.5f) / size - 0.5f;
        size_t pixel = get_global_id(1) * get_global_size(0) + get_global_id(0);
        float3 colour = convert_float3(vload3(pixel, image)) * (1 - strength * dot(place, place));
        vstore3(convert_uchar3_sat_rte(colour), pixel, image);
    }
    """,
    "vignette",
)


def pan(photo):
    height, width = photo.shape[:2]
    for top, left in np.linspace((0, 0), (height - SIDE, width - SIDE), FRAMES, dtype=int):
        yield photo[top : top + SIDE, left : left + SIDE, :3]


def filtered(frames):
    on_device = pipe.to_device(np.zeros((SIDE, SIDE, 3), np.uint8))
    result = np.empty((SIDE, SIDE, 3), np.uint8)
    with pipe.opencl.CommandBuffer() as commands:
        sharpen(out=on_device)  # `src` is left open
        vignette((SIDE, SIDE), image=on_device, strength=1.6)
        pipe.opencl.copy(result, on_device)
    for number, frame in enumerate(frames):
        commands.update(src=frame, amount=4 * number / FRAMES - 1)  # from soft to sharp
        commands.replay().wait()
        yield result.copy()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    results = list(filtered(pan(pipe.load(sys.argv[1]))))
    pipe.save(sys.argv[2], np.hstack(results[:: FRAMES // 4]))
    print(f"Replayed one recording over {len(results)} frames, and wrote four of them to {sys.argv[2]}")
