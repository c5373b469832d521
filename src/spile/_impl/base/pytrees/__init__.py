"""Pytrees: nested containers, taken apart into leaves and a structure and put together again."""
