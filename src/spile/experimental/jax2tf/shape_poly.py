"""Another name for `jax.experimental.export.shape_poly`."""

import sys

from spile.experimental.export import shape_poly

sys.modules[__name__] = shape_poly
