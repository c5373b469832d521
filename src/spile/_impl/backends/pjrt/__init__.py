"""Accelerators, through the PJRT C API. None of this loads until a program names a platform."""
