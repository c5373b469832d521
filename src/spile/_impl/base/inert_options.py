"""JAX's options that steer nothing here, with their defaults. Each is defined on first use."""

from __future__ import annotations

from typing import Any

from spile._impl.base import config
from spile._impl.base.source import explain

# These steer XLA, its logs and its caches, or choose between ways to the same result.
_IGNORED: dict[str, Any] = {
    **dict.fromkeys(
        """bcoo_cusparse_lowering compilation_cache_check_contents compilation_cache_expect_pgle
        compilation_cache_include_metadata_in_key custom_vjp3 disable_bwd_checks distributed_debug
        disable_vmap_shmap_error eager_constant_folding enable_pgle enable_recoverability
        experimental_unsafe_xla_runtime_errors log_checkpoint_residuals remat3 scan3
        raise_persistent_cache_errors remove_custom_partitioning_ptr_from_cache_key
        share_binary_between_hosts threefry_gpu_kernel_lowering use_simplified_jaxpr_constants
        jax2tf_associative_scan_reductions""".split(),
        False,
    ),
    **dict.fromkeys(
        """compiler_enable_remat_pass enable_preemption_service include_debug_info_in_dumps
        include_full_tracebacks_in_locations mutable_array_checks pprint_use_color
        use_direct_linearize""".split(),
        True,
    ),
    **dict.fromkeys(["backend_target", "debug_log_modules", "dump_ir_to", "xla_backend"], ""),
    **dict.fromkeys(["cuda_visible_devices", "rocm_visible_devices"], "all"),
    **dict.fromkeys(["exec_time_optimization_effort", "memory_fitting_effort"], 0.0),
    "captured_constants_report_frames": 0,
    "captured_constants_warn_bytes": 2 * 10**9,
    "cpu_collectives_implementation": "gloo",
    "hlo_source_file_canonicalization_regex": None,
    "logging_level": "NOTSET",
    "memory_fitting_level": "O2",
    "traceback_in_locations_limit": 100,
    "tracer_error_num_traceback_frames": 5,
    "use_magma": "auto",
}
# Another value would change results or add checks, so it is refused.
_FIXED: dict[str, Any] = {
    **dict.fromkeys(
        """check_static_indices debug_key_reuse disallow_mesh_context_manager no_execution
        high_dynamic_range_gumbel remove_size_one_mesh_axis_from_type thread_guard""".split(),
        False,
    ),
    **{f"error_checking_behavior_{kind}": "ignore" for kind in ("divide", "nan", "oob")},
    "allow_f16_reductions": True,
    "array_garbage_collection_guard": None,
    "auto_pcast": True,
    "random_seed_offset": 0,
}
_defined: dict[str, config.Option] = {}


def find_option(name: str) -> config.Option | None:
    """Any option, by its name without `jax_`."""
    option = config.options.get(name) or _defined.get(name)
    if option is not None or not (name in _IGNORED or name in _FIXED):
        return option

    def check(value: Any) -> Any:
        if name in _FIXED and value != _FIXED[name]:
            problem = f"spile lacks jax_{name}={value!r}."
            raise NotImplementedError(explain(problem, f"Leave it at {_FIXED[name]}."))
        return value

    option = _defined[name] = config.Switch(name, check)
    option.set((_IGNORED | _FIXED)[name])
    return option
