"""Machine code for the host, through LLVM."""
