"""Devices, and the arrays on them."""
