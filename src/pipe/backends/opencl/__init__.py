"""OpenCL C 1.2 kernels, run through pyopencl."""
