"""The older name of `jit` with shardings."""

from spile._impl.base.lazy import old_spelling as _old_spelling

pjit = _old_spelling("pjit")
with_sharding_constraint = _old_spelling("with_sharding_constraint")
