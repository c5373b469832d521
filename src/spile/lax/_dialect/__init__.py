"""How the native primitives and operations are written in JAX's dialect. See `trace/dialect.py`."""

from spile._impl.api.protocol import calls, custom_rules
from spile.lax._dialect import arithmetic, indexing, keys, reductions, shapes

__all__ = ["arithmetic", "calls", "custom_rules", "indexing", "keys", "reductions", "shapes"]
