"""The built-in primitives: those that carry jaxprs, and all that the library's modules name."""

import importlib as _importlib
from typing import Any as _Any

from spile._impl.api.protocol.calls import call_p
from spile._impl.ops.calls.call import closed_call_p, jit_p
from spile._impl.ops.calls.custom import custom_jvp_call_p, custom_lin_p, custom_vjp_call_p
from spile._impl.ops.calls.identity import name_p
from spile._impl.ops.calls.remat import remat_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.trace.basic import add_any_p as add_jaxvals_p
from spile._loading import absent_name as _absent_name
from spile.lax._dialect.keys import (
    random_bits_p,
    random_fold_in_p,
    random_seed_p,
    random_split_p,
    threefry2x32_p,
)

__all__ = [
    "add_jaxvals_p",
    "call_p",
    "closed_call_p",
    "cond_p",
    "custom_jvp_call_p",
    "custom_lin_p",
    "custom_vjp_call_p",
    "jit_p",
    "name_p",
    "random_bits_p",
    "random_fold_in_p",
    "random_seed_p",
    "random_split_p",
    "remat_p",
    "scan_p",
    "threefry2x32_p",
    "while_p",
]


def __getattr__(name: str) -> _Any:
    for module in ("lax", "lax.linalg", "random") if name.endswith("_p") else ():
        if name in (names := vars(_importlib.import_module(f"spile.{module}"))):
            return names[name]
    return _absent_name(__name__, name)
