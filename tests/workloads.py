"""The benchmark programs, as tests load them."""

import re
from pathlib import Path

import numpy as np

PROGRAMS = sorted(Path(__file__).parent.parent.glob("benchmarks/*programs/*.py"))


def load(path, jax):
    """The names that a program defines, when its `jax` is the given library."""
    scope = {"jax": jax}
    exec(re.sub(r"(?m)^(import|from) jax", rf"\1 {jax.__name__}", Path(path).read_text()), scope)
    return scope


def assert_agree(results, expected, program):
    tolerance = program.get("RTOL", 1e-9 if program.get("X64") else 1e-4)
    for got, want in zip(results, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        allowed = tolerance * np.abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed)
