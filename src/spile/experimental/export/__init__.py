"""Where `jax.export` used to be. The name `export` here is a module that can also be called."""

from spile.experimental.export import export, shape_poly
from spile.experimental.export.export import call_exported
from spile.export import Exported, deserialize, is_symbolic_dim, symbolic_args_specs, symbolic_shape

__all__ = [
    "Exported",
    "call_exported",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "shape_poly",
    "symbolic_args_specs",
    "symbolic_shape",
]
