"""Structured control flow: the primitives scan, while and cond, and the functions that bind them."""
