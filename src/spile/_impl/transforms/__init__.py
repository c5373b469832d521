"""Differentiation, partial evaluation, transposition and batching."""
