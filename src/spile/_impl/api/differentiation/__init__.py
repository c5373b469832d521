"""Derivatives, and the ways in which users steer them."""
