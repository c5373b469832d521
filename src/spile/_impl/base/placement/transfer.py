"""Transfer guards: logging or refusing copies between NumPy's memory and arrays."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from spile._impl.base import config
from spile._impl.base.errors import JaxRuntimeError
from spile._impl.base.pickling import Block
from spile._impl.base.source import describe, explain, here

_LEVELS = (None, "allow", "log", "disallow", "log_explicit", "disallow_explicit")

host_to_device = config.define_choice("transfer_guard_host_to_device", None, _LEVELS).described(
    "Whether to allow, log or refuse the conversion of host values to arrays."
)
# CPU devices and NumPy all read an array where it lies, so these two never object.
device_to_host = config.define_choice("transfer_guard_device_to_host", None, _LEVELS).described(
    "The guard on reading arrays from the host. It never objects on the CPU."
)
device_to_device = config.define_choice("transfer_guard_device_to_device", None, _LEVELS).described(
    "The guard on moving arrays between devices. It never objects on the CPU."
)
_any_direction = config.define_choice("transfer_guard", None, _LEVELS)


def transfer_guard(new_val: str) -> Block:
    """Set the guard level of all three directions for a block."""
    return Block(_guarding, new_val)


@contextlib.contextmanager
def _guarding(new_val: str) -> Iterator[None]:
    with _any_direction(new_val), host_to_device(new_val):
        with device_to_host(new_val), device_to_device(new_val):
            yield


def check_host_to_device(explicit: bool) -> bool:
    """Apply the guard to a copy into an array. `device_put` and `jnp.array` are explicit.

    Returns whether the copy was logged.
    """
    current = config.settings()
    level = current.transfer_guard_host_to_device or current.transfer_guard
    if level is None or level == "allow" or (explicit and not level.endswith("_explicit")):
        return False
    if level.startswith("log"):
        print(f"host-to-device transfer at {describe(here())}", file=sys.stderr)
        return True
    fix = "Make the array before the guarded block, or lower the transfer guard's level."
    raise JaxRuntimeError(explain(f"Disallowed host-to-device transfer (guard: {level}).", fix))
