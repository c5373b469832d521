"""Options. Read one as `config.jax_enable_x64`, and set it for all threads with `update`."""

from __future__ import annotations

import sys as _sys
from typing import Any as _Any

from spile._impl.base import config as _config
from spile._impl.base.inert_options import find_option as _find_option
from spile._impl.base.source import explain as _explain
from spile._loading import absent_name as _absent_name

__all__ = ["config", "read", "update"]

config = _sys.modules[__name__]  # For `from jax.config import config`.

# Accepted, and without effect: callbacks always run inline.
_config.define_flag("host_callback_inline", False)
_config.define_flag("host_callback_outfeed", False)
_config.define("host_callback_max_queue_byte_size", 256_000_000, int)
# So are these: the CPU is the only platform, and the others steer XLA.
for _name, _default in {
    "platforms": None,
    "platform_name": "",
    "optimization_level": "UNKNOWN",
    "persistent_cache_enable_xla_caches": None,
}.items():
    _config.define(_name, _default, lambda text: text and str(text))
_config.define_flag("cpu_enable_async_dispatch", True)
_config.define_flag("disable_most_optimizations", False)
_config.define_flag("softmax_custom_jvp", False)
_config.define_flag("use_shardy_partitioner", True)


def _option(name: str) -> _config.Option:
    option = _find_option(name.removeprefix("jax_"))
    if option is None:
        fix = "spile lacks it, and has those in config.values. docs/options.md describes them."
        raise AttributeError(_explain(f"Unrecognized config option: {name}", fix))
    return option


def update(name: str, val: _Any) -> None:
    """Set an option."""
    _option(name).set(val)


def read(name: str) -> _Any:
    """The value that an option has on this thread."""
    return _option(name).value


def __getattr__(name: str) -> _Any:
    if name == "values":
        return {f"jax_{key}": option.value for key, option in _config.options.items()}
    if name in ("FLAGS", "parse_flags_with_absl", "config_with_absl"):
        return _absent_name("spile.config", name)
    return read("jax_enable_x64" if name == "x64_enabled" else name)
