"""The names of JAX's that no public module of spile has, and the real mechanisms they lead to."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

import spile
from spile._arrays import _at
from spile._impl.api import extension
from spile._impl.api.arguments import resolve_arguments
from spile._impl.api.extension import trace_state_clean
from spile._impl.api.host.callbacks import effects_barrier
from spile._impl.api.jit import PjitFunction
from spile._impl.api.placement import backend
from spile._impl.api.protocol import calls, source_info, wrapped
from spile._impl.api.vmappable import is_vmappable, register_vmappable
from spile._impl.base import dtypes as _dtypes
from spile._impl.base import source
from spile._impl.base.pytrees import nodes, paths
from spile._impl.ir.avals import ShapedArray, type_handlers, value_handlers
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import stop_gradient_p
from spile._impl.trace.core import to_array
from spile._impl.trace.rules import AxisData, zero_tangent
from spile._impl.transforms.batching import BatchTrace, BatchTracer
from spile._native import ArrayImpl
from spile.compat._src import dtypes, objects, operands, util, vectorize
from spile.experimental import checkify
from spile.lax._dialect import keys
from spile.numpy.linalg import _decompositions, _inverses


def _physical_aval(aval: ShapedArray) -> ShapedArray:
    """The type of the plain array that holds a value: for keys, that of `key_data`."""
    return aval.update((*aval.shape, 2), _dtypes.uint32) if aval.dtype is _dtypes.key else aval


def _reconstruct_array(
    make: Any, arguments: Any, numpy_state: Any, type_state: dict[str, Any]
) -> Any:
    """What the pickle of one of JAX's arrays calls."""
    value = make(*arguments)
    value.__setstate__(numpy_state)
    array = to_array(value)
    return convert_element_type(array, array.aval.dtype, type_state.get("weak_type", False))


def _functions_of(module: ModuleType) -> dict[str, Any]:
    held = vars(module).items()
    return {name: x for name, x in held if getattr(x, "__module__", None) == module.__name__}


def _broadcast_prefix(prefix_tree: Any, full_tree: Any, is_leaf: Any = None) -> list[Any]:
    entries, tree = spile.tree.flatten(prefix_tree, is_leaf)
    pairs = zip(entries, tree.flatten_up_to(full_tree), strict=True)
    return [entry for entry, subtree in pairs for _ in spile.tree.leaves(subtree)]


def _infer_argnums_and_argnames(sig: inspect.Signature, argnums: Any, argnames: Any) -> Any:
    """Whichever of the two is None is filled in from the other."""
    function: Any = lambda: None
    function.__signature__ = sig
    return resolve_arguments(function, "static", argnums, argnames)


_VERSION = {"__version__": spile.__version__, "__version_info__": spile.__version_info__}

# One name of each object is enough: the table knows its others.
NAMES: dict[str, dict[str, Any]] = {
    "jax._src.ad_util": {"stop_gradient_p": stop_gradient_p, "p2tz": zero_tangent},
    "jax._src.api_util": {"infer_argnums_and_argnames": _infer_argnums_and_argnames},
    "jax._src.array": {"ArrayImpl": ArrayImpl, "_reconstruct_array": _reconstruct_array},
    "jax._src.checkify": {"JaxException": checkify.JaxException, "Out": checkify.Out},
    "jax._src.core": {
        "full_lower": extension.full_lower,
        "physical_aval": _physical_aval,
        "pytype_aval_mappings": type_handlers,
        "trace_state_clean": trace_state_clean,
    },
    "jax._src.dispatch": {"wait_for_tokens": effects_barrier},
    "jax._src.distributed": {"global_state": objects.DistributedState()},
    "jax._src.dtypes": {
        **_functions_of(dtypes),
        "DType": spile.numpy.dtype,
        "ExtendedDType": _dtypes.ExtendedDType,
        "register_canonicalize_value_handler": value_handlers.__setitem__,
    },
    "jax._src.interpreters.batching": {
        "AxisData": AxisData,
        "BatchTrace": BatchTrace,
        "BatchTracer": BatchTracer,
        "is_vmappable": is_vmappable,
        "register_vmappable": register_vmappable,
    },
    "jax._src.interpreters.partial_eval": {
        "close_jaxpr": extension.close_jaxpr,
        "convert_constvars_jaxpr": extension.convert_constvars_jaxpr,
    },
    "jax._src.lib": {
        "cuda_path": None,
        "cuda_versions": None,
        "jaxlib_extension_version": 467,  # That of jaxlib 0.10.2. Libraries choose code by it.
        "version": spile.__version_info__,
        "version_str": spile.__version__,
    },
    "jax._src.linear_util": {"Store": wrapped.Store},
    "jax._src.mesh": {"thread_resources": objects.ThreadResources()},
    "jax._src.numpy.array_methods": {
        "_IndexUpdateHelper": _at.Indexer,
        "_IndexUpdateRef": _at.IndexedArray,
    },
    "jax._src.numpy.index_tricks": {"CClass": type(spile.numpy.c_), "RClass": type(spile.numpy.r_)},
    "jax._src.numpy.linalg": {
        name: cls
        for name, cls in (vars(_decompositions) | vars(_inverses)).items()
        if name.endswith("Result")
    },
    "jax._src.numpy.scalar_types": {"_ScalarMeta": type(spile.numpy.float32)},
    "jax._src.numpy.vectorize": _functions_of(vectorize),
    "jax._src.numpy.util": _functions_of(operands),
    "jax._src.random.prng": {
        "KeyTy": _dtypes.KeyDType,
        "PRNGKeyArray": objects.PRNGKeyArray,
        "random_unwrap_p": keys.random_unwrap_p,
        "random_wrap_p": keys.random_wrap_p,
    },
    "jax._src.random.threefry2x32": {
        "threefry_fold_in": lambda key, data: spile.random.fold_in(key, data),
        "threefry_random_bits": lambda key, bit_width, shape: spile.random.bits(
            key, shape, f"uint{bit_width}"
        ),
        "threefry_seed": lambda seed: spile.random.key_data(spile.random.key(seed)),
        "threefry_split": lambda key, shape: spile.random.split(key, shape),
    },
    "jax._src.sharding_impls": {
        "UNSPECIFIED": calls.UNSPECIFIED,
        "UnspecifiedValue": calls.UnspecifiedValue,
    },
    "jax._src.source_info_util": {"user_frame": source_info.user_frame},
    "jax._src.traceback_util": {
        "_exclude_paths": source.library_paths,
        "api_boundary": lambda function, **_: function,
        "include_frame": source.is_users_frame,
        "register_exclusion": source.library_paths.append,
    },
    "jax._src.tree_util": {
        "_registry": nodes._registry,
        "broadcast_prefix": _broadcast_prefix,
        "default_registry": objects.PyTreeRegistry(),
        "prefix_errors": paths.prefix_errors,
    },
    "jax._src.util": _functions_of(util),
    # The back ends whose number of devices can no longer change. That is never so here.
    "jax._src.xla_bridge": {"_backends": {}},
    "jax.numpy": objects.LACKED_SCALAR_TYPES,
    "jaxlib": _VERSION,
    "jaxlib._jax": {"PjitFunction": PjitFunction},
    "jaxlib.version": _VERSION,
}

# Libraries replace this module's function to watch compilations.
SAME_MODULES = {"jax._src.compiler": backend}

for _name, _attribute in {
    "_device_assignment": property(lambda self: tuple(self._mesh.flat_devices)),
    "_addressable_device_assignment": property(lambda self: tuple(self._mesh.local_devices)),
}.items():
    setattr(spile.sharding.Sharding, _name, _attribute)
