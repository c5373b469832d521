"""What a program may ask about its installation, and options of its own."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Hashable
from typing import Any

from spile._impl.base import config
from spile._impl.base.placement.devices import devices
from spile._impl.transforms.diagnostics import check_tracer_leaks

_user_contexts = itertools.count()


def make_user_context(default_value: Hashable = None) -> config.Option:
    """An option of your own: set it `with option(value):`, and read `option.value`.

    A jitted function is traced again for each value.
    """

    def hashable(value: Any) -> Hashable:
        hash(value)
        return value

    return config.define(f"spile_user_context_{next(_user_contexts)}", default_value, hashable)


def checking_leaks() -> contextlib.AbstractContextManager[None]:
    """In this block or decorated function, a tracer that outlives its trace is an error."""
    return check_tracer_leaks(True)


def print_environment_info(return_string: bool = False) -> str | None:
    """Print the versions and the devices that a bug report needs, or return them."""
    import importlib.metadata  # Both are slow to import.
    import platform

    packages = ("spile", "numpy", "llvmlite")
    lines = [f"{name}: {importlib.metadata.version(name)}" for name in packages]
    lines += [f"python: {sys.version}", f"devices: {devices()}", f"platform: {platform.platform()}"]
    text = "\n".join(lines)
    if return_string:
        return text
    print(text)
    return None
