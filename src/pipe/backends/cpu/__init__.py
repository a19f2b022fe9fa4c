"""Native code for the host, through LLVM."""

ENTRY = "kernel"
"""The name of a kernel's function, unless an export gives it another."""
