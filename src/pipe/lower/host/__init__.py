"""The host program: what happens around the kernels in one call."""
