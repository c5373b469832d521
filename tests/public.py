"""The public modules of spile, and what each of them offers."""

import importlib
import inspect
from pathlib import Path

import spile

SOURCE = Path(spile.__file__).parent


def _paths():
    for file in sorted(SOURCE.rglob("*.py")):
        parts = file.relative_to(SOURCE).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if not any(part.startswith("_") for part in parts):
            yield "".join(f".{part}" for part in parts)


# What follows the package's name: "", ".numpy", ".scipy.stats.norm".
PATHS = list(_paths())


def offered(path):
    """The callables of a module by name, without those that it imports for its own use."""
    module = importlib.import_module(f"spile{path}")
    names = getattr(module, "__all__", None) or [n for n in vars(module) if not n.startswith("_")]
    values = {name: getattr(module, name) for name in names}
    return {name: x for name, x in values.items() if callable(x) and not inspect.ismodule(x)}
