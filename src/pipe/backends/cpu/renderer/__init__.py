"""Writes kernels as LLVM IR. It needs no LLVM."""
