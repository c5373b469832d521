"""`jax.config`: the options, under their public names."""

from __future__ import annotations

from typing import Any

from spile._impl.base.config import Option, options
from spile._impl.base.source import explain


def _option(name: str) -> Option:
    option = options.get(name.removeprefix("jax_"))
    if option is None:
        raise AttributeError(explain(f"Unrecognized config option: {name}", "See config.values."))
    return option


class Config:
    """Reads an option as `config.jax_enable_x64`, and sets it for all threads with `update`."""

    __slots__ = ()

    def update(self, name: str, val: Any) -> None:
        _option(name).set(val)

    def read(self, name: str) -> Any:
        return _option(name).value

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    @property
    def values(self) -> dict[str, Any]:
        return {f"jax_{name}": option.value for name, option in options.items()}

    @property
    def x64_enabled(self) -> bool:
        return bool(self.read("jax_enable_x64"))


config = Config()
