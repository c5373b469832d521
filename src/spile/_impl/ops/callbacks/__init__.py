"""Primitives that call Python."""
