"""The loop IR: fusion, tiling, vectorising and memory assignment."""
