"""spile: an array compiler with the API of JAX."""

from spile import config, errors, numpy, tree, tree_util
from spile._impl.api.autodiff import (
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linear_transpose,
    linearize,
    value_and_grad,
    vjp,
)
from spile._impl.api.autodiff import jacrev as jacobian
from spile._impl.api.callbacks import effects_barrier, pure_callback
from spile._impl.api.checkpoint import checkpoint
from spile._impl.api.checkpoint import checkpoint as remat
from spile._impl.api.custom import closure_convert, custom_gradient, custom_jvp, custom_vjp
from spile._impl.api.devices import block_until_ready, device_get, device_put
from spile._impl.api.jit import clear_caches, jit
from spile._impl.api.scopes import named_call, named_scope
from spile._impl.api.shapes import ShapeDtypeStruct, eval_shape, make_jaxpr, typeof
from spile._impl.api.vmap import vmap
from spile._impl.base.config import disable_jit, enable_checks, enable_x64
from spile._impl.base.devices import Device, default_device, devices
from spile._impl.base.dtypes import float0
from spile._impl.base.lazy import submodule_loader as _submodule_loader
from spile._impl.base.transfer import device_to_device as transfer_guard_device_to_device
from spile._impl.base.transfer import device_to_host as transfer_guard_device_to_host
from spile._impl.base.transfer import host_to_device as transfer_guard_host_to_device
from spile._impl.base.transfer import transfer_guard
from spile._impl.ops.dot import default_matmul_precision
from spile._impl.trace.core import ensure_compile_time_eval
from spile._native import Array
from spile.numpy._strictness import numpy_dtype_promotion, numpy_rank_promotion

__all__ = [
    "Array",
    "Device",
    "ShapeDtypeStruct",
    "block_until_ready",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "config",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "default_device",
    "default_matmul_precision",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "effects_barrier",
    "enable_checks",
    "enable_x64",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
    "float0",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "linear_transpose",
    "linearize",
    "make_jaxpr",
    "named_call",
    "named_scope",
    "numpy",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "pure_callback",
    "remat",
    "transfer_guard",
    "transfer_guard_device_to_device",
    "transfer_guard_device_to_host",
    "transfer_guard_host_to_device",
    "tree",
    "tree_util",
    "typeof",
    "value_and_grad",
    "vjp",
    "vmap",
]

# The release of JAX whose behaviour spile has. Libraries choose their code by it.
__version__ = "0.10.2"
__version_info__ = (0, 10, 2)

__getattr__ = _submodule_loader(
    __name__,
    "ad_checkpoint checkpoint_policies core custom_derivatives debug dtypes experimental "
    "flatten_util image lax nn ops random scipy sharding stages",
    old="mask xla_computation",
)
