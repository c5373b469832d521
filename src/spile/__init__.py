"""spile: an array compiler with the API of JAX."""

import importlib as _importlib
import sys as _sys
import typing as _typing

if _sys.argv[1:2] == ["run"]:  # `spile run` would throw away all that is imported below.
    _importlib.import_module("spile.compat._run").run_if_asked()

from spile._impl.collector import collector_skipped as _collector_skipped

with _collector_skipped():  # This is most of the import.
    from spile import _loading  # First, since the public modules load through it.

    # isort: split
    from spile import numpy

from spile._impl.base import budget as _budget  # noqa: F401  It defines an option.
from spile._impl.base import tracebacks as _tracebacks

# isort: split
from spile import config, errors, tree, tree_util
from spile._arrays._strictness import numpy_dtype_promotion, numpy_rank_promotion
from spile._impl.api import preload as _preload
from spile._impl.api.differentiation.checkpoint import checkpoint
from spile._impl.api.differentiation.checkpoint import checkpoint as remat
from spile._impl.api.differentiation.custom import (
    closure_convert,
    custom_gradient,
    custom_jvp,
    custom_vjp,
)
from spile._impl.api.differentiation.derivatives import jvp, linear_transpose, linearize, vjp
from spile._impl.api.differentiation.gradients import (
    fwd_and_bwd,
    grad,
    hessian,
    jacfwd,
    jacrev,
    value_and_grad,
)
from spile._impl.api.differentiation.gradients import jacrev as jacobian
from spile._impl.api.environment import checking_leaks, make_user_context, print_environment_info
from spile._impl.api.host.callbacks import effects_barrier, pure_callback
from spile._impl.api.jit import Inline, clear_caches, disable_jit, jit
from spile._impl.api.placement.counts import (
    default_backend,
    device_count,
    local_device_count,
    local_devices,
    process_count,
    process_index,
    process_indices,
)
from spile._impl.api.placement.counts import process_count as host_count
from spile._impl.api.placement.counts import process_index as host_id
from spile._impl.api.placement.counts import process_indices as host_ids
from spile._impl.api.placement.global_arrays import (
    Shard,
    make_array_from_callback,
    make_array_from_process_local_data,
    make_array_from_single_device_arrays,
)
from spile._impl.api.placement.transfers import (
    block_until_ready,
    copy_to_host_async,
    device_get,
    device_put,
    reshard,
)
from spile._impl.api.references import Ref, ds, empty_ref, free_ref, freeze, new_ref
from spile._impl.api.scopes import named_call, named_scope
from spile._impl.api.shapes import ShapeDtypeStruct, eval_shape, make_jaxpr, typeof
from spile._impl.api.spmd.pmap import pmap
from spile._impl.api.spmd.shard_map import shard_map, smap
from spile._impl.api.vmap import vmap
from spile._impl.base.config import (
    default_prng_impl,
    enable_checks,
    enable_custom_prng,
    enable_x64,
    legacy_prng_key,
    log_compiles,
    threefry_partitionable,
)
from spile._impl.base.dtypes import float0
from spile._impl.base.faults import debug_infs, debug_nans
from spile._impl.base.placement.devices import Device, default_device, devices
from spile._impl.base.placement.meshes import PartitionSpec as P
from spile._impl.base.placement.meshes import get_abstract_mesh, get_mesh, make_mesh, set_mesh
from spile._impl.base.placement.shardings import NamedSharding
from spile._impl.base.placement.transfer import device_to_device as transfer_guard_device_to_device
from spile._impl.base.placement.transfer import device_to_host as transfer_guard_device_to_host
from spile._impl.base.placement.transfer import host_to_device as transfer_guard_host_to_device
from spile._impl.base.placement.transfer import transfer_guard
from spile._impl.ops.precision import default_matmul_precision
from spile._impl.trace.eager import ensure_compile_time_eval
from spile._impl.transforms.diagnostics import check_tracer_leaks, explain_cache_misses, no_tracing
from spile._native import Array

__all__ = [
    "Array",
    "Device",
    "Inline",
    "NamedSharding",
    "P",
    "Ref",
    "ShapeDtypeStruct",
    "Shard",
    "block_until_ready",
    "check_tracer_leaks",
    "checking_leaks",
    "checkpoint",
    "clear_caches",
    "closure_convert",
    "config",
    "copy_to_host_async",
    "custom_gradient",
    "custom_jvp",
    "custom_vjp",
    "debug_infs",
    "debug_nans",
    "default_backend",
    "default_device",
    "default_matmul_precision",
    "default_prng_impl",
    "device_count",
    "device_get",
    "device_put",
    "devices",
    "disable_jit",
    "ds",
    "effects_barrier",
    "empty_ref",
    "enable_checks",
    "enable_custom_prng",
    "enable_x64",
    "ensure_compile_time_eval",
    "errors",
    "eval_shape",
    "explain_cache_misses",
    "float0",
    "free_ref",
    "freeze",
    "fwd_and_bwd",
    "get_abstract_mesh",
    "get_mesh",
    "grad",
    "hessian",
    "host_count",
    "host_id",
    "host_ids",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "legacy_prng_key",
    "linear_transpose",
    "linearize",
    "local_device_count",
    "local_devices",
    "log_compiles",
    "make_array_from_callback",
    "make_array_from_process_local_data",
    "make_array_from_single_device_arrays",
    "make_jaxpr",
    "make_mesh",
    "make_user_context",
    "named_call",
    "named_scope",
    "new_ref",
    "no_tracing",
    "numpy",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "pmap",
    "print_environment_info",
    "process_count",
    "process_index",
    "process_indices",
    "pure_callback",
    "remat",
    "reshard",
    "set_mesh",
    "shard_map",
    "smap",
    "threefry_partitionable",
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

if _typing.TYPE_CHECKING:  # A type checker cannot see what loads on first use.
    from spile import debug as debug
    from spile import dtypes as dtypes
    from spile import experimental as experimental
    from spile import export as export
    from spile import flatten_util as flatten_util
    from spile import image as image
    from spile import lax as lax
    from spile import nn as nn
    from spile import ops as ops
    from spile import random as random
    from spile import scipy as scipy
    from spile import sharding as sharding
    from spile import stages as stages
    from spile import typing as typing
    from spile import watch as watch

__getattr__ = _loading.submodule_loader(
    __name__,
    "memory api_util distributed extend interpreters test_util typing version "
    "ad_checkpoint checkpoint_policies core custom_batching custom_derivatives "
    "debug dtypes experimental "
    "export ffi flatten_util image lax monitoring profiler watch "
    "nn ops random ref scipy sharding stages",
)

_tracebacks.install(_loading.load_hooks)
_preload.start()

if config.read("spile_profile"):
    from spile.watch import _whole_run  # noqa: F401
