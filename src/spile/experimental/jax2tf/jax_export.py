"""Another name for `jax.experimental.export.export`."""

import sys

from spile.experimental.export import export

sys.modules[__name__] = export
