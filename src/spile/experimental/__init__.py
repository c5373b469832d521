"""Features that JAX keeps, or once kept, under this name."""

from spile._impl.api.host.callbacks import io_callback
from spile._impl.trace.mutable import cur_qdd
from spile._loading import submodule_loader as _submodule_loader

__all__ = ["cur_qdd", "io_callback"]

__getattr__ = _submodule_loader(
    __name__,
    "checkify hijax layout mesh_utils multihost_utils sparse "
    "compilation_cache export host_callback jax2tf maps ode pjit shard_map",
)
