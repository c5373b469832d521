"""Choosing, and seeing, what the forward pass of a gradient keeps."""

from spile import checkpoint_policies
from spile._impl.api.differentiation.checkpoint import checkpoint, print_saved_residuals
from spile._impl.api.differentiation.checkpoint import checkpoint as remat
from spile._impl.ops.calls.identity import checkpoint_name
from spile._impl.ops.calls.remat import Offloadable, Recompute, Saveable

__all__ = [
    "Offloadable",
    "Recompute",
    "Saveable",
    "checkpoint",
    "checkpoint_name",
    "checkpoint_policies",
    "print_saved_residuals",
    "remat",
]
