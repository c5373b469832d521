"""The table of operations. A new operation is one line in one of these modules."""

from tests.ops import (
    table_composites,
    table_elementwise,
    table_lax,
    table_learning,
    table_linalg,
    table_numerics,
    table_scipy,
    table_shapes,
)
from tests.ops.table_errors import REJECTED

__all__ = ["LIBRARY_PARTS", "LIBRARY_ROWS", "REJECTED", "ROWS"]

LIBRARY_ROWS = [*table_elementwise.ROWS, *table_shapes.ROWS, *table_numerics.ROWS, *table_lax.ROWS]
LIBRARY_PARTS = [part for row in LIBRARY_ROWS for part in row.parts()]
ROWS = [
    *LIBRARY_ROWS,
    *table_linalg.ROWS,
    *table_learning.ROWS,
    *table_scipy.ROWS,
    *table_composites.ROWS,
]
