"""Native code for the host, through LLVM."""
