"""Export to C: a header, and libraries that need neither Python nor LLVM."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from spile._impl.base.source import explain
from spile.export._exported import Exported


class CLibrary(NamedTuple):
    """What `to_c` wrote. A program that links `static` needs `static_flags` after it."""

    header: Path
    static: Path
    shared: Path
    static_flags: tuple[str, ...]


def to_c(
    exported: Exported, folder: str | os.PathLike[str], name: str, *, cpu: str | None = None
) -> CLibrary:
    """Write an exported function as a C library that needs no Python. JAX does not have this.

    Args:
        exported: What `export` or `deserialize` gave.
        folder: Where to write the header `name.h`, a static library and a shared one.
        name: The name of the library. Its C function is `name_run`.
        cpu: "x86-64", "x86-64-v2", "x86-64-v3" (AVX2) or "x86-64-v4" (AVX-512), or on Arm
            "armv8-a". It is by default the best of them that this machine can run.

    Returns:
        A `CLibrary` with the paths of the files.

    Examples:
        >>> exported = jax.export.export(jax.jit(lambda x: 2 * x))(jnp.ones(4))
        >>> jax.export.to_c(exported, "build", "twice").header.name
        'twice.h'
    """
    if not isinstance(exported, Exported):
        problem = f"to_c takes an Exported, and got {type(exported).__name__}."
        raise TypeError(explain(problem, "Make one with export.export(jax.jit(f))(*arguments)."))
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        problem = f"{name!r:.200} cannot be the name of a C library."
        fix = "Use up to 100 ASCII letters, digits and underscores, with a letter first."
        raise ValueError(explain(problem, fix))
    from spile.export._c.linking import write_library  # It loads LLVM.

    return CLibrary(*write_library(exported, Path(folder), name, cpu))
