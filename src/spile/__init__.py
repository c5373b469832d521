"""spile: an array compiler with the API of JAX."""

from spile import errors, numpy, tree, tree_util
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
from spile._impl.api.checkpoint import checkpoint
from spile._impl.api.checkpoint import checkpoint as remat
from spile._impl.api.configuration import config
from spile._impl.api.custom import closure_convert, custom_gradient, custom_jvp, custom_vjp
from spile._impl.api.devices import block_until_ready, device_get, device_put
from spile._impl.api.jit import clear_caches, jit
from spile._impl.api.shapes import ShapeDtypeStruct, eval_shape, make_jaxpr, typeof
from spile._impl.api.vmap import vmap
from spile._impl.base.config import disable_jit, enable_checks, enable_x64
from spile._impl.base.lazy import submodule_loader as _submodule_loader
from spile._impl.trace.core import ensure_compile_time_eval
from spile._native import Array

__all__ = [
    "Array",
    "ShapeDtypeStruct",
    "block_until_ready",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "config",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "device_get",
    "device_put",
    "disable_jit",
    "enable_checks",
    "enable_x64",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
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
    "numpy",
    "remat",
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

__getattr__ = _submodule_loader(__name__, "debug dtypes lax nn ops random scipy")
