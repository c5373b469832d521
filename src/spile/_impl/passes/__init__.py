"""Optimisations from jaxpr to jaxpr."""
