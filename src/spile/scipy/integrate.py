"""Integrals of sampled functions."""

from spile.numpy import trapezoid

__all__ = ["trapezoid"]
