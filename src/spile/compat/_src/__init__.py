"""`jax._src`: the private names that libraries import, which lead to the real mechanisms."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

import spile
from spile._impl.api.extension import trace_state_clean
from spile._impl.api.host.callbacks import effects_barrier
from spile._impl.api.placement import backend
from spile._impl.base import dtypes as _dtypes
from spile._impl.base import errors, source
from spile._impl.base.absent import absent_name, new_module
from spile._impl.base.pytrees import nodes, paths
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import stop_gradient_p
from spile._impl.trace.core import to_array
from spile._native import ArrayImpl
from spile.experimental import checkify

_CORES = spile.core, spile.extend.core


def _physical_aval(aval: ShapedArray) -> ShapedArray:
    """The type of the plain array that holds a value: for keys, that of `key_data`."""
    return aval.update((*aval.shape, 2), _dtypes.uint32) if aval.dtype is _dtypes.key else aval


def _supports_inf(dtype: Any) -> bool:
    return (
        bool(np.isinf(np.array(np.inf).astype(dtype)))
        if _dtypes.canonicalize(dtype) in _dtypes.INEXACT
        else False
    )


def _reconstruct_array(
    make: Any, arguments: Any, numpy_state: Any, type_state: dict[str, Any]
) -> Any:
    """What the pickle of one of JAX's arrays calls."""
    value = make(*arguments)
    value.__setstate__(numpy_state)
    array = to_array(value)
    return convert_element_type(array, array.aval.dtype, type_state.get("weak_type", False))


class _DistributedState:
    client = None  # Processes meet through MPI, so there is no coordination service.
    process_id = property(lambda self: spile.process_index())
    num_processes = property(lambda self: spile.process_count())


_MODULES: dict[str, dict[str, Any]] = {
    "ad_util": {"stop_gradient_p": stop_gradient_p},
    "array": {"ArrayImpl": ArrayImpl, "_reconstruct_array": _reconstruct_array},
    "checkify": {
        name: getattr(checkify, name) for name in (*checkify.__all__, "JaxException", "Out")
    },
    "core": {
        **{name: getattr(core, name) for core in _CORES for name in core.__all__},
        "physical_aval": _physical_aval,
        "trace_state_clean": trace_state_clean,
    },
    "dispatch": {"wait_for_tokens": effects_barrier},
    "distributed": {"global_state": _DistributedState()},
    "dtypes": {
        "DType": spile.numpy.dtype,
        "ExtendedDType": _dtypes.ExtendedDType,
        "TypePromotionError": errors.TypePromotionError,
        "extended": _dtypes.extended,
        "finfo": spile.numpy.finfo,
        "supports_inf": _supports_inf,
    },
    "flatten_util": {"ravel_pytree": spile.flatten_util.ravel_pytree},
    "literals": {},
    "state": {},
    "state.types": {},
    "traceback_util": {
        "_exclude_paths": source.library_paths,
        "api_boundary": lambda function, **_: function,
        "include_frame": source.is_users_frame,
        "register_exclusion": source.library_paths.append,
    },
    "tree_util": {
        **{name: getattr(spile.tree_util, name) for name in spile.tree_util.__all__},
        "_registry": nodes._registry,
        "prefix_errors": paths.prefix_errors,
    },
    # The back ends whose number of devices can no longer change. That is never so here.
    "xla_bridge": {"_backends": {}, "get_backend": backend.get_backend},
}

for _name, _attribute in {
    "_device_assignment": property(lambda self: tuple(self._mesh.flat_devices)),
    "_addressable_device_assignment": property(lambda self: tuple(self._mesh.local_devices)),
}.items():
    setattr(spile.sharding.Sharding, _name, _attribute)

# The module itself, because libraries replace its function to watch compilations.
compiler = sys.modules[f"{__name__}.compiler"] = backend
__getattr__ = functools.partial(absent_name, __name__)

for _path, _names in _MODULES.items():
    _spec = ModuleSpec(f"{__name__}.{_path}", None, is_package=True)
    _module = sys.modules[_spec.name] = new_module(_spec)
    vars(_module).update(_names, __spec__=_spec, __path__=[])
    _parent, _, _name = _module.__name__.rpartition(".")
    setattr(sys.modules[_parent], _name, _module)
