"""Compiles LLVM IR, and runs it in this process."""
