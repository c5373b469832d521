"""Has the real CUDA plug-in compile our StableHLO for an H100. It needs no GPU, and runs nothing.

python tools/platforms/check_cuda.py [part of a name ...]
"""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.backends.pjrt import abi, executable, plugins
from spile._impl.backends.pjrt.options import named_values
from spile._impl.backends.stablehlo.transfers import to_runnable
from spile.experimental import io_callback
from tests import workloads

H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_core: 233472
  shared_memory_per_block_optin: 232448 core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 patch: 0 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""

# Only this check compiles for a described machine, so the client itself lacks these two calls.
abi.STRUCTS["TopologyDescription_Create_Args"] = (
    abi._HEAD + "topology_name topology_name_size:size create_options num_options:size topology"
)
abi.STRUCTS["Compile_Args"] = (
    abi._HEAD + "topology program compile_options compile_options_size:size client executable"
)


def summed_on_host(total, row):
    return total + io_callback(np.sum, jax.ShapeDtypeStruct((), "f4"), row), total


def grow(x):
    return lax.while_loop(lambda x: x < 9, lambda x: 1.5 * x, x)


CALLBACKS = {
    "debug.print": lambda a: jax.debug.print("{}", a),
    "pure_callback": lambda a: jax.pure_callback(np.sin, a, a.T) + 1,
    "io_callback in scan": lambda a: lax.scan(summed_on_host, 0.0, a),
    "callback in cond": lambda a: lax.cond(a[0, 0] > 0, lambda: jax.debug.print("x"), lambda: None),
    "gradient of while": lambda a: jax.grad(grow)(jnp.sum(a)),
}


def modules(is_wanted):
    if is_wanted("donation"):
        closed = jax.make_jaxpr(lambda a, b: (b.at[0].add(1), a @ b))(*np.ones((2, 64, 64), "f4"))
        yield "donation", to_runnable(closed.original(), "f", {0: 1, 1: 0})[0]
    for name, closed in jaxprs(is_wanted):
        yield name, to_runnable(closed.original(), "f")[0]


def jaxprs(is_wanted):
    for name in filter(is_wanted, CALLBACKS):
        yield name, jax.make_jaxpr(CALLBACKS[name])(np.eye(64, dtype="f4"))
    for name in filter(is_wanted, ("cholesky", "inv", "qr", "eigh", "svd")):  # `inv` is by LU.
        yield name, jax.make_jaxpr(getattr(jnp.linalg, name))(np.ones((3, 33, 33), "f4"))
    for path in workloads.PROGRAMS:
        if path.parent.name == "programs" and is_wanted(path.stem):
            program = workloads.load(path, jax)
            with jax.enable_x64(program.get("X64", False)):
                function, args = program["build"]()
                yield path.stem, jax.make_jaxpr(function)(*args)


def main(parts):
    plugin = plugins.Plugin("cuda", plugins.library_paths()["cuda"])
    described = named_values({"target_config": H100, "topology": "1x1x1"})
    topology = plugin.call(
        "TopologyDescription_Create", create_options=ctypes.addressof(described), num_options=2
    ).topology
    client = SimpleNamespace(runs_on="cuda", plugin=plugin)
    options = executable._compile_options(SimpleNamespace(id=0, local_hardware_id=0, client=client))
    failures = 0
    for name, module in modules(lambda name: any(part in name for part in parts or [""])):
        text, dialect = module.encode(), b"mlir"
        program = abi.struct(
            "Program",
            code=plugins.address_of(text),
            code_size=len(text),
            format=plugins.address_of(dialect),
            format_size=len(dialect),
        )
        try:
            made = plugin.call(
                "Compile",
                topology=topology,
                program=ctypes.addressof(program),
                compile_options=plugins.address_of(options),
                compile_options_size=len(options),
            )
        except plugins.PluginError as error:
            failures += 1
            print(f"{name}: {error}", flush=True)
        else:
            sizes = plugin.call("Executable_GetCompiledMemoryStats", executable=made.executable)
            plugin.call("Executable_Destroy", executable=made.executable)
            print(f"{name}: compiles, reusing {sizes.alias_size_in_bytes} bytes", flush=True)
    sys.exit(failures)


if __name__ == "__main__":
    main(sys.argv[1:])
