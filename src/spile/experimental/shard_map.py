"""`shard_map` with its older signature."""

from spile._impl.base.lazy import old_spelling as _old_spelling

shard_map = _old_spelling("shard_map")
