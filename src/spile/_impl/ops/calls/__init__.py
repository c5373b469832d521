"""Primitives that call a jaxpr, or a function with a rule of the user's own."""
