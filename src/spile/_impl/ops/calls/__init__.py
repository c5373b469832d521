"""Primitives that call something: a jaxpr, a function with a custom derivative, or the host."""
