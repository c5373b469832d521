"""Functions traced once for symbolic shapes, which serve every size and can be stored."""

from spile.export._c import CLibrary, to_c
from spile.export._exported import Exported, default_export_platform, deserialize, export
from spile.export._shapes import (
    SymbolicScope,
    is_symbolic_dim,
    symbolic_args_specs,
    symbolic_dim_bounds,
    symbolic_shape,
)
from spile.export._trees import (
    register_namedtuple_serialization,
    register_pytree_node_serialization,
)

__all__ = [
    "CLibrary",
    "Exported",
    "SymbolicScope",
    "default_export_platform",
    "deserialize",
    "export",
    "is_symbolic_dim",
    "register_namedtuple_serialization",
    "register_pytree_node_serialization",
    "symbolic_args_specs",
    "symbolic_dim_bounds",
    "symbolic_shape",
    "to_c",
]
