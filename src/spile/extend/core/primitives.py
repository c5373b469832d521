"""The primitives that carry jaxprs."""

from spile._impl.ops.calls.call import closed_call_p, jit_p
from spile._impl.ops.calls.call import closed_call_p as call_p
from spile._impl.ops.calls.custom import custom_jvp_call_p, custom_vjp_call_p
from spile._impl.ops.calls.remat import remat_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.while_ import while_p

__all__ = [
    "call_p",
    "closed_call_p",
    "cond_p",
    "custom_jvp_call_p",
    "custom_vjp_call_p",
    "jit_p",
    "remat_p",
    "scan_p",
    "while_p",
]
