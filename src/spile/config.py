"""Options. Read one as `config.jax_enable_x64`, and set it for all threads with `update`."""

from __future__ import annotations

import sys as _sys
from typing import Any as _Any

from spile._impl.base import config as _config
from spile._impl.base.lazy import old_spelling as _old_spelling
from spile._impl.base.source import explain as _explain

__all__ = ["config", "read", "update"]

config = _sys.modules[__name__]  # For `from jax.config import config`.

# Accepted, and without effect: callbacks always run inline.
_config.define_flag("host_callback_inline", False)
_config.define_flag("host_callback_outfeed", False)
_config.define("host_callback_max_queue_byte_size", 256_000_000, int)


def _option(name: str) -> _config.Option:
    option = _config.options.get(name.removeprefix("jax_"))
    if option is None:
        raise AttributeError(_explain(f"Unrecognized config option: {name}", "See config.values."))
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
    if name in ("FLAGS", "parse_flags_with_absl"):
        return _old_spelling(name)
    return read("jax_enable_x64" if name == "x64_enabled" else name)
