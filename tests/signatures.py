"""The snapshot of the public API. `python -m tests.signatures` adds what is new to it.

A line is a name, with its parameters if it has a signature. A default shows as `=` alone.
"""

import enum
import importlib
import inspect
import sys
from inspect import Parameter
from pathlib import Path

import numpy as np

from spile.compat._placeholders import is_placeholder
from tests.public import PATHS

SNAPSHOT = Path(__file__).with_name("signatures.txt")
HEADER = "# The public API. Do not edit: `python -m tests.signatures` extends it.\n"
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def is_ours(x):
    return str(getattr(x, "__module__", "")).startswith("spile")


def is_constant(x):
    """Such as `pi`, `newaxis` or a type of NumPy's."""
    is_numpys = str(getattr(x, "__module__", "")).startswith(("numpy", "ml_dtypes"))
    return is_numpys or isinstance(x, int | float | str | tuple | np.dtype | None)


def members(cls):
    own = {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}
    return sorted(name for name in own if not name.startswith("_") and hasattr(cls, name))


def public():
    """Every public name and its value. A class's members are under the first of its names."""
    seen = set()
    for path in sorted(PATHS):
        module = importlib.import_module(f"spile{path}")
        listed = getattr(module, "__all__", None)
        for name in sorted(listed or [n for n in vars(module) if not n.startswith("_")]):
            value = getattr(module, name)
            if inspect.ismodule(value) or not (listed or is_ours(value) or is_constant(value)):
                continue
            yield f"{path}.{name}"[1:], value
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from ((f"{path}.{name}.{m}"[1:], getattr(value, m)) for m in members(value))


def find(name):
    """Raises AttributeError for a placeholder too, which a name of JAX's becomes if it is lost."""
    path = max((p for p in PATHS if f".{name}".startswith(f"{p}.")), key=len)
    value = importlib.import_module(f"spile{path}")
    for part in name[len(path) :].split("."):
        value = getattr(value, part)
        if is_placeholder(value):
            raise AttributeError(name)
    return value


def signatures(value):
    """The one that is shown, then those that it wraps: `renamed` keeps earlier names working."""
    if is_constant(value) or isinstance(value, enum.EnumMeta):
        return  # Their signatures are NumPy's or Python's, and change with those.
    if hasattr(type(value).__call__, "__wrapped__"):
        methods = signatures(type(value).__call__)
        yield from (s.replace(parameters=[*s.parameters.values()][1:]) for s in methods)
        return
    while callable(value):
        try:
            yield inspect.signature(value)
        except (TypeError, ValueError):
            return
        attributes = getattr(value, "__dict__", {})
        value = attributes.get("__wrapped__")
        if "__signature__" in attributes and not is_renaming(attributes["__signature__"], value):
            return


def is_renaming(signature, wrapped):
    return callable(wrapped) and len(signature.parameters) == len(
        inspect.signature(wrapped).parameters
    )


def spell(signature):
    bare = [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else ...)
        for p in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def parse(text):
    return inspect.signature(eval(f"lambda {text[1:-1].replace('=', '=...')}: None"))


def fault(old, new):
    """Why some call that fits the signature `old` does not mean the same to `new`, or None."""
    before, after = old.parameters.values(), new.parameters.values()
    kinds = {p.kind for p in after}
    slots = [p for p in after if p.kind in POSITIONAL]
    required = set()
    for k, p in enumerate(before):
        named = new.parameters.get(p.name)
        named = named if named and named.kind in NAMED else None
        now = named
        if p.kind in POSITIONAL:
            now = slots[k] if k < len(slots) else None
            if now is None and Parameter.VAR_POSITIONAL not in kinds:
                return f"{p.name} is no longer taken by position"
            if p.kind in NAMED and now is not named:
                return f"{p.name} is no longer at position {k} under that name"
        if p.kind in NAMED and named is None and Parameter.VAR_KEYWORD not in kinds:
            return f"{p.name} is no longer taken by name"
        if p.kind not in POSITIONAL + NAMED and p.kind not in kinds:
            return f"{p} is gone"
        if now and p.default is p.empty:
            required.add(now.name)
    for p in after:
        if p.kind in POSITIONAL + NAMED and p.default is p.empty and p.name not in required:
            return f"{p.name} is now required"
    return None


def split(line):
    name, bracket, rest = line.partition("(")
    return name, parse(bracket + rest) if bracket else None


def broken(line):
    """Why today's API no longer serves a line of the snapshot, or None."""
    name, old = split(line)
    try:
        value = find(name)
    except AttributeError:
        return "it is gone"
    if old is None:
        return None
    faults = [fault(old, new) for new in signatures(value)] or ["it has no signature"]
    return faults[0] if all(faults) else None


def recorded():
    return SNAPSHOT.read_text().splitlines()[1:] if SNAPSHOT.exists() else []


def breaks():
    return [f"{line}: {why}" for line in recorded() if (why := broken(line))]


def extend():
    if found := breaks():
        sys.exit("\n".join(["The snapshot only grows. Restore these first:", *found]))
    today = {name: next(signatures(value), None) for name, value in public()}
    lines = {name if new is None else name + spell(new) for name, new in today.items()}
    for line in recorded():
        name, old = split(line)
        if name not in today or (old is not None and fault(old, today[name])):
            lines.add(line)  # An earlier spelling, which must go on working.
    SNAPSHOT.write_text(HEADER + "".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    extend()
