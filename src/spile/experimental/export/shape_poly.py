"""Where the functions for symbolic shapes used to be."""

from spile.errors import InconclusiveDimensionOperation
from spile.export import SymbolicScope, is_symbolic_dim, symbolic_args_specs, symbolic_shape
from spile.export import is_symbolic_dim as is_poly_dim

__all__ = [
    "InconclusiveDimensionOperation",
    "SymbolicScope",
    "is_poly_dim",
    "is_symbolic_dim",
    "symbolic_args_specs",
    "symbolic_shape",
]
