"""Options: global values, overridden per thread inside `with` blocks.

`settings()` is a snapshot of all of them. Equal snapshots are one object, so caches key on it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from spile import _native
from spile._impl.base.pickling import Block, Constant
from spile._impl.base.renaming import renamed

settings = _native.settings


class Settings(SimpleNamespace):
    """The value of every option, by its name without the `jax_` prefix."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__  # type: ignore[assignment]


@dataclass(frozen=True)
class Option(Constant):
    """A setting. Call it to change it for a `with` block, or use `jax.config.update`."""

    name: str
    check: Callable[[Any], Hashable]

    @renamed("self", "new_val")
    def __call__(self, value: Any = True) -> Block:
        """Override the option on this thread, for a block or a decorated function."""
        return self._block(self.check(value))

    def described(self, summary: str) -> Option:
        """Give a public option a docstring of its own."""
        usage = (
            f'Call it in a `with` statement, or use `jax.config.update("jax_{self.name}", ...)`.'
        )
        vars(self)["__doc__"] = f"{summary}\n\n{usage}"
        return self

    def _block(self, value: Hashable) -> Block:
        return Block(overriding, {self.name: value})

    @property
    def value(self) -> Any:
        return getattr(settings(), self.name)

    def set(self, value: Any) -> None:
        _global_values[self.name] = self.check(value)
        _native.set_global_settings(_snapshot(_global_values))
        _set_overrides(_thread.overrides)


class Switch(Option):
    """An option that changes no result. It is outside the settings, so it causes no tracing."""

    def _block(self, value: Hashable) -> Block:
        return Block(_switching, self.name, value)

    @property
    def value(self) -> Any:
        return _thread.switches.get(self.name, _global_switches[self.name])

    def set(self, value: Any) -> None:
        _global_switches[self.name] = self.check(value)


@contextlib.contextmanager
def _switching(name: str, value: Hashable) -> Iterator[None]:
    outer = _thread.switches
    _thread.switches = outer | {name: value}
    try:
        yield
    finally:
        _thread.switches = outer


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.overrides: dict[str, Hashable] = {}
        self.switches: dict[str, Hashable] = {}


options: dict[str, Option] = {}
_global_values: dict[str, Hashable] = {}
_global_switches: dict[str, Hashable] = {}
_snapshots: dict[tuple[Hashable, ...], Settings] = {}
_thread = _ThreadState()


def _snapshot(values: dict[str, Hashable]) -> Settings:
    key = tuple(values.values())
    return _snapshots.get(key) or _snapshots.setdefault(key, Settings(**values))


def _set_overrides(values: dict[str, Hashable]) -> None:
    _thread.overrides = values
    _native.set_thread_settings(_snapshot(_global_values | values) if values else None)


def overrides() -> dict[str, Hashable]:
    """The options that this thread has values of its own for."""
    return _thread.overrides


def override(**values: Hashable) -> None:
    """Override options on this thread, until the enclosing `overriding` block ends."""
    _set_overrides(_thread.overrides | values)


@contextlib.contextmanager
def overriding(values: dict[str, Hashable]) -> Iterator[None]:
    outer = _thread.overrides
    _set_overrides(outer | values)
    try:
        yield
    finally:
        _set_overrides(outer)


def define(
    name: str, default: Hashable, check: Callable[[Any], Hashable], kind: type[Option] = Option
) -> Option:
    """Add an option. It starts from the environment variable `JAX_<NAME>`, if that is set."""
    option = options[name] = kind(name, check)
    variable = f"JAX_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    if text:
        with reading(variable):
            option.set(text)
    else:
        option.set(default)
    return option


@contextlib.contextmanager
def reading(variable: str) -> Iterator[None]:
    """A value that is refused in this block came from that environment variable."""
    try:
        yield
    except (ValueError, TypeError) as error:
        reasons = [line for line in str(error).splitlines() if not line.startswith("  ")]
        problem = f"The environment variable {variable} cannot be {os.environ[variable]!r:.200}."
        raise ValueError(" ".join([problem, *reasons])) from None


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if value.strip().lower() in ("1", "true", "t", "yes", "y", "on"):
        return True
    if value.strip().lower() in ("0", "false", "f", "no", "n", "off", ""):
        return False
    raise ValueError(f"{name} is a switch, and got {value!r}. Use true or false.")


_as_flag = as_flag  # Pickles of the first release name it so.


def define_flag(name: str, default: bool, kind: type[Option] = Option) -> Option:
    return define(name, default, functools.partial(as_flag, f"jax_{name}"), kind)


def define_switch(name: str) -> Option:
    return define_flag(name, False, Switch)


def define_choice(
    name: str, default: str | None, choices: tuple[str | None, ...], kind: type[Option] = Option
) -> Option:
    def check(value: Any) -> str | None:
        if isinstance(value, str) and value not in choices and value.lower() in choices:
            return value.lower()
        if value not in choices:
            raise ValueError(f"jax_{name} must be one of {choices}, and got {value!r}.")
        return value

    return define(name, default, check, kind)


def _option_list(value: str | dict[str, Any] | None) -> str:
    return (
        ";".join(f"{k}:{x}" for k, x in value.items()) if isinstance(value, dict) else value or ""
    )


def xla_flag(name: str, check: Callable[[str], Any], default: Any) -> Any:
    """The last value that `XLA_FLAGS` gives a flag. It may be quoted. Without one it is true."""
    text = os.environ.get("XLA_FLAGS", "")
    if name not in text:
        return default

    value = r"""(?:"([^"]*)"|'([^']*)'|(\S*))"""
    found = re.findall(rf"(?:^|\s)--{name}(?:(=){value}|(?=\s|$))", text)
    if not found:
        return default
    has_value, *spellings = found[-1]
    with reading("XLA_FLAGS"):
        return check("".join(spellings) if has_value else "true")


def _check_thread_count() -> None:
    """The runtime reads this variable itself, and takes what it cannot read for 0: every core."""
    text = os.environ.get("SPILE_NUM_THREADS", "").strip()
    if text and not (text.isascii() and text.isdigit()):
        with reading("SPILE_NUM_THREADS"):
            raise ValueError("Give a whole number, or 0 for every core.")


_check_thread_count()


enable_x64 = define_flag("enable_x64", False).described(
    "Whether 64-bit dtypes are kept, and are the defaults."
)
define_choice("explicit_x64_dtypes", "warn", ("warn", "error", "allow"))
disable_jit = define_flag("disable_jit", False)
enable_checks = define_flag("enable_checks", False).described(
    "Whether the compiler verifies each of its passes, and each address. This is slow."
)
enable_passes = define_flag("spile_enable_passes", True)
define("spile_dump_to", xla_flag("xla_dump_to", str, ""), os.fspath)
fast_math = define_flag(
    "spile_fast_math",
    xla_flag("xla_cpu_enable_fast_math", functools.partial(as_flag, "Fast math"), False),
)
max_isa = define_choice("spile_max_isa", None, (None, "avx2"))
enable_custom_prng = define_flag("enable_custom_prng", False).described(
    "Whether `random.PRNGKey` makes typed keys, as `random.key` does."
)
threefry_partitionable = define_flag("threefry_partitionable", True).described(
    "Whether to use the current random streams. False gives those from before JAX 0.5."
)
default_prng_impl = define("default_prng_impl", "threefry2x32", str).described(
    'The random generator. "threefry2x32" is the only one.'
)
progress = define_flag("spile_progress", False)
profiling = define_flag("spile_profile", False)
recording = define_flag("spile_recording", False)

pjrt_options = define("pjrt_client_create_options", "", _option_list, Switch)
log_compiles = define_switch("log_compiles").described(
    "Whether to log each compilation, with its types and its time."
)
legacy_prng_key = define_choice("legacy_prng_key", "allow", ("allow", "warn", "error")).described(
    'How a raw `uint32` key is treated: "allow", "warn" or "error".'
)

cache_dir = define("compilation_cache_dir", None, lambda path: os.fspath(path) if path else None)
CACHE_OPTIONS = [
    cache_dir.name,
    define_flag("enable_compilation_cache", True).name,
    define("persistent_cache_min_compile_time_secs", 0, float).name,
    define("persistent_cache_min_entry_size_bytes", 0, int).name,
    define("compilation_cache_max_size", -1, int).name,
]
