"""Structured control flow: the primitives scan, while and cond."""
