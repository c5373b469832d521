"""Finds what spile has for a name of JAX's that its own modules do not define.

JAX offers most objects under several names, and the table knows which. If spile has the object
under any of them, that is the answer. Otherwise a placeholder is.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import os
from types import ModuleType
from typing import Any

from spile._impl.base.inert_options import find_option
from spile._impl.base.source import PACKAGE_FOLDER
from spile._impl.trace.declare import builtin_primitives
from spile._loading import MISSING, asking_frame, jax_name, spile_name
from spile.compat import _table
from spile.compat._placeholders import placeholder
from spile.compat._table import Place

_PLAIN_USES = {"IMPORT_NAME", "IMPORT_FROM", "LOAD_ATTR", "LOAD_METHOD"}
# Elsewhere, as in Pallas, a primitive may have the name of one of these and be another.
_OF_BUILT_IN_PRIMITIVES = (
    "jax.extend.core.primitives",
    *(f"jax._src.{x}" for x in "callback checkify custom_ debugging shard_map".split()),
)
# Names that JAX has removed, by the module that had them.
_OLD_SPELLINGS = {
    "jax": ("mask", "xla_computation"),
    "jax.config": ("FLAGS", "config_with_absl", "parse_flags_with_absl"),
    "jax.experimental": ("PartitionSpec",),
}
_placeholders: dict[Place, Any] = {}


def _is_probe() -> bool:
    """Whether the asker is prepared for a no: it calls `hasattr` or the like, or is in a `try`.

    Libraries tell JAX's releases apart in this way, so to a probe spile has no later name.
    """
    frame = asking_frame()
    code, offset = frame.f_code, frame.f_lasti
    handled = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    is_handled = any(entry.start <= offset < entry.end for entry in handled)
    return is_handled or dis.opname[code.co_code[offset]] not in _PLAIN_USES


def has_module(name: str) -> bool:
    """Whether to make a module, which spile has no file for, out of the table."""
    module = jax_name(name)
    return _table.has_module(module) and not (_table.is_later_module(module) and _is_probe())


@functools.cache
def has_file(module: str) -> bool:
    """Whether spile implements this public module of JAX's."""
    path = os.path.join(PACKAGE_FOLDER, *module.split(".")[1:])
    is_public = module.partition(".")[0] == "jax" and "._" not in module
    return is_public and any(os.path.isfile(path + end) for end in (".py", "/__init__.py"))


def _private() -> Any:
    return importlib.import_module("spile.compat._src")


def replacement(name: str) -> ModuleType | None:
    """The module of spile's that is one of JAX's private ones, where a copy would not do."""
    return _private().SAME_MODULES.get(jax_name(name)) if "._" in name else None


def _defined(module: str, name: str) -> Any:
    if not has_file(module):
        return MISSING
    if has_file(f"{module}.{name}") and name not in vars(_module(module)):
        return _module(f"{module}.{name}")
    return vars(_module(module)).get(name, MISSING)


def _module(module: str) -> ModuleType:
    is_jax = module.partition(".")[0] in ("jax", "jaxlib")
    return importlib.import_module(spile_name(module) if is_jax else module)


def _counterparts(module: str, name: str) -> list[Place]:
    """A private module's public faces, which in spile may hold more names than in JAX."""
    path = module.removeprefix("jax._src.")
    packages = ("jax", "jax.extend", "jax.experimental") if path != module else ()
    return [(f"{package}.{path}", name) for package in packages]


def _real(place: Place, home: Place) -> Any:
    places = _table.places(home)
    for module, name in (*places, *_counterparts(*place), *_counterparts(*home)):
        if (found := _defined(module, name)) is not MISSING:
            return found
    for module, name in places:
        if (found := _private().NAMES.get(module, {}).get(name, MISSING)) is not MISSING:
            return found
    if home[1].endswith("_p") and home[0].startswith(_OF_BUILT_IN_PRIMITIVES):
        return builtin_primitives.get(home[1].removesuffix("_p"), MISSING)
    return (home[0] == "jax._src.config" and find_option(home[1])) or MISSING


def look_up(module: str, name: str) -> Any:
    """The real object or the placeholder for a name that is in the table."""
    kind, home, _ = _table.entries(module)[name]
    if kind == "module" or not _table.has_module(home[0]):
        with contextlib.suppress(ImportError, AttributeError):  # Of a package that is not there.
            return getattr(_module(home[0]), home[1]) if home[1] else _module(home[0])
    elif (found := _real((module, name), home)) is not MISSING:
        return found
    if home not in _placeholders:
        if at_home := _table.entries(home[0]).get(home[1]):
            kind = at_home.kind
        _placeholders.setdefault(home, placeholder(f"{module}.{name}", kind, _table.members(home)))
    return _placeholders[home]


def find(owner: str, name: str) -> Any:
    """What the module `owner` of spile's answers for an attribute that it does not define."""
    module = jax_name(owner)
    if name in _OLD_SPELLINGS.get(module, ()):
        return getattr(importlib.import_module("spile.compat._old_spellings"), name)
    entry = _table.entries(module).get(name)
    if entry is not None and not (entry.is_later and _is_probe()):
        return look_up(module, name)
    if has_module(f"{owner}.{name}"):
        return importlib.import_module(f"{owner}.{name}")
    if has_file(module):
        return MISSING
    if name == "__all__":
        return [n for n, x in _table.entries(module).items() if n[0] != "_" and not x.is_later]
    return _private().NAMES.get(module, {}).get(name, MISSING)
