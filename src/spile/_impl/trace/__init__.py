"""Primitives, tracers and staging."""
