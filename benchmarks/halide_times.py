"""Halide 21 with its authors' own schedules, as measured for this project: ms at the usual sizes.

Each is the best time of a call plus the wait for it, with the data on the device and allocations reused.
The GPU figures stand for their cards. The CPU figures, from two Xeon cores, serve only as a ratio: how far a
good hand schedule leads the Mullapudi2016 autoscheduler.
"""

from typing import NamedTuple


class Figures(NamedTuple):
    h100_cuda: float
    h200_cuda: float
    h100_opencl: float
    cpu_by_hand: float
    cpu_mullapudi: float | None


HALIDE_MS = {
    "blur": Figures(0.016, 0.018, 0.025, 0.63, None),
    "unsharp": Figures(0.057, 0.058, 0.065, 10.5, 47),
    "harris": Figures(0.036, 0.037, 0.041, 7.6, 31),
    "bilateral_grid": Figures(0.068, 0.099, 0.34, 40, 97),
    "local_laplacian": Figures(0.372, 0.45, 1.34, 375, 333),
    "nl_means": Figures(3.19, 2.99, 4.66, 995, 1125),
    "hist": Figures(0.179, 0.183, 0.41, 10.0, 30),
    "iir_blur": Figures(0.736, 0.70, 163, 78, 148),
    "max_filter": Figures(6.08, 5.90, 6.27, 378, 406),
    "stencil_chain": Figures(0.439, 0.45, 3.09, 66, 131),
    "interpolate": Figures(0.149, 0.137, 0.67, 21, 53),
}


SECOND_SET_H100_CUDA_MS = {
    "raw_camera": 0.133,
    "lens_blur": 1.27,
    "guided_upsampling": 0.162,
    "conv_layer": 0.311,
    "separable_layer": 0.020,
    "matmul": 0.197,
}


def on_card(name: str, device_name: str) -> dict[str, float]:
    """Halide's times for a workload on this card, by API; empty where there are none."""
    figures = HALIDE_MS.get(name)
    if figures and "H100" in device_name:
        return {"cuda": figures.h100_cuda, "opencl": figures.h100_opencl}
    if figures and "H200" in device_name:
        return {"cuda": figures.h200_cuda}
    if name in SECOND_SET_H100_CUDA_MS and "H100" in device_name:
        return {"cuda": SECOND_SET_H100_CUDA_MS[name]}
    return {}


def yardstick(name: str) -> tuple[str, float | None]:
    """What a hand schedule is timed against, and any lead over it that makes the schedule a good one."""
    if (figures := HALIDE_MS.get(name)) is None:
        return "mullapudi", None
    if figures.cpu_mullapudi is None:
        return "copy", 1 / 1.3
    return "mullapudi", 0.8 * figures.cpu_mullapudi / figures.cpu_by_hand
