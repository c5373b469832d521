"""`jax._src`: the private names that libraries import, which lead to the real mechanisms."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import spile
from spile._impl.api.callbacks import effects_barrier
from spile._impl.api.extension import trace_state_clean
from spile._impl.base import dtypes as _dtypes
from spile._impl.base import errors, source, tree
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.elementwise import stop_gradient_p
from spile.compat._placeholders import placeholder
from spile.experimental import checkify

_MODULES: dict[str, dict[str, Any]] = {
    "ad_util": {"stop_gradient_p": stop_gradient_p},
    "checkify": {
        name: getattr(checkify, name) for name in (*checkify.__all__, "JaxException", "Out")
    },
    "compiler": {},
    "core": {"ShapedArray": ShapedArray, "trace_state_clean": trace_state_clean},
    "dispatch": {"wait_for_tokens": effects_barrier},
    "dtypes": {
        "DType": spile.numpy.dtype,
        "ExtendedDType": _dtypes.ExtendedDType,
        "TypePromotionError": errors.TypePromotionError,
        "extended": _dtypes.extended,
        "finfo": spile.numpy.finfo,
    },
    "flatten_util": {"ravel_pytree": spile.flatten_util.ravel_pytree},
    "literals": {"TypedNdArray": placeholder("TypedNdArray")},
    "state": {},
    "state.types": {"AbstractRef": placeholder("AbstractRef")},
    "traceback_util": {
        "_exclude_paths": source.library_paths,
        "api_boundary": lambda function, **_: function,
        "include_frame": source.is_users_frame,
        "register_exclusion": source.library_paths.append,
    },
    "tree_util": {"_registry": tree._registry},
}

for _path, _names in _MODULES.items():
    _module = sys.modules[f"{__name__}.{_path}"] = ModuleType(f"{__name__}.{_path}")
    _module.__spec__ = ModuleSpec(_module.__name__, None, is_package=True)
    vars(_module).update(_names, __path__=[])
    _parent, _, _name = _module.__name__.rpartition(".")
    setattr(sys.modules[_parent], _name, _module)
