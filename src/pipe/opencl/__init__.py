"""Hand-written OpenCL kernels, images and samplers, and command buffers, on the queues that pipelines use."""

import sys

from pyopencl import LocalMemory

from pipe.opencl.buffers import Command, CommandBuffer
from pipe.opencl.copies import copy, fill
from pipe.opencl.images import Image, Sampler
from pipe.opencl.kernel import Kernel
from pipe.opencl.targets import queue
from pipe.opencl.work import Event
from pipe.tracebacks import hide_frames_of

__all__ = [
    "Command",
    "CommandBuffer",
    "Event",
    "Image",
    "Kernel",
    "LocalMemory",
    "Sampler",
    "copy",
    "fill",
    "queue",
]

hide_frames_of(sys.modules[__name__])
