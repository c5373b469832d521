"""Lists the modules and names of the installed JAX, for the tables in `spile/compat/_names/`.

    python tools/list_jax_names.py > reference.txt
    python tools/list_jax_names.py --without reference.txt > later.txt

`make names` runs both. `spile/compat/_table.py` describes the format. Only names and their kinds
are written, and which names stand for one object.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
import sys
import types
import typing
import warnings
from collections import defaultdict
from pathlib import Path

PACKAGES = ("jax", "jaxlib")
WITHOUT_IDENTITY = (type(None), bool, int, float, str, bytes, tuple, frozenset)
# Thousands of classes, of which no program can use a member without MLIR itself.
WITHOUT_MEMBERS = ("jax.extend.mlir", "jaxlib.mlir", "jaxlib.mosaic", "jaxlib.triton")


def is_jax(module):
    return module.partition(".")[0] in PACKAGES


def is_private(module):
    return "._" in module or module.startswith("jaxlib")


def files_of(package):
    """Each module that has a file. Some folders have no `__init__.py`, so pkgutil misses them."""
    root = Path(importlib.import_module(package).__file__).parent
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.so")]):
        parts = path.relative_to(root.parent).with_suffix("").parts
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        if all(part.isidentifier() for part in parts) and parts[-1] != "__main__":
            yield from ((".".join(parts[:n]), None) for n in range(1, len(parts)))
            yield ".".join(parts), path


def contents(module):
    """The names of a module, with those that are deprecated and still work."""
    found = dict(vars(module))
    for name in getattr(module, "_deprecations", ()):
        with contextlib.suppress(AttributeError):
            found[name] = getattr(module, name)
    return {
        name: value
        for name, value in found.items()
        if name.isidentifier() and not name.startswith("__") and name != "annotations"
    }


def declared(path):
    """The names and kinds in a module that needs a package that is not installed."""
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ClassDef):
            yield "class", node.name
        elif isinstance(node, ast.FunctionDef):
            yield "function", node.name
        elif isinstance(node, ast.Assign):
            yield from (("value", x.id) for x in node.targets if isinstance(x, ast.Name))
        elif isinstance(node, ast.ImportFrom):  # `x as x` is how a name is offered again.
            yield from (("value", x.name) for x in node.names if x.asname == x.name)


def kind_of(value):
    if isinstance(value, typing.TypeVar):
        return "typevar"
    if typing.get_origin(value) is not None:
        return "annotation"
    if isinstance(value, type):
        return "exception" if issubclass(value, BaseException) else "class"
    return "function" if callable(value) else "value"


def members_of(cls):
    """Slots are left out: a dataclass that inherits one does not take it for a default."""
    owners = [base for base in cls.__mro__ if is_jax(str(base.__module__))]
    held = {name: value for base in owners for name, value in vars(base).items()}
    return sorted(n for n, x in held.items() if n[0] != "_" and not inspect.ismemberdescriptor(x))


def home_of(value, places):
    """The one `(module, name)` that all other names of an object point to."""
    module, own_name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if isinstance(module, str) and isinstance(own_name, str) and not is_jax(module):
        if getattr(sys.modules.get(module), own_name, None) is value:
            return module, own_name
    return min(places, key=lambda p: (p[0] != module, p[1] != own_name, is_private(p[0]), p))


def load_modules():
    """The contents of each module that can be imported, and the files of the others."""
    loaded, unloadable = {}, {}
    files = {}
    for package in PACKAGES:
        for name, path in files_of(package):
            files[name] = path or files.get(name)
    for name, path in files.items():
        try:
            loaded[name] = importlib.import_module(name)
        except Exception:
            if path is None or path.suffix == ".py":
                unloadable[name] = path
    # Extension modules have submodules without a file.
    loaded |= {name: module for name, module in sys.modules.items() if is_jax(name) and module}
    return {name: contents(module) for name, module in loaded.items()}, unloadable


def table():
    """For each module, the names under each heading."""
    loaded, unloadable = load_modules()
    places = defaultdict(list)
    for module, names in loaded.items():
        for name, value in names.items():
            places[id(value)].append((module, name))
    rows = {module: defaultdict(list) for module in (*loaded, *unloadable)}
    for module, path in unloadable.items():
        for kind, name in set(declared(path)) if path and module not in loaded else ():
            rows[module][kind].append(name)
    for module, names in loaded.items():
        for name, value in names.items():
            if isinstance(value, types.ModuleType):
                if value.__name__ != f"{module}.{name}" or value.__name__ not in rows:
                    rows[module]["module"].append(f"{name}={value.__name__}")
                continue
            is_shared = type(value) not in WITHOUT_IDENTITY
            home, own = home_of(value, places[id(value)]) if is_shared else (module, name)
            if (home, own) != (module, name):
                rows[module][f"from {home}"].append(name if own == name else f"{name}={own}")
                continue
            rows[module][kind_of(value)].append(name)
            if kind_of(value) == "class" and not module.startswith(WITHOUT_MEMBERS):
                rows[module][f"members {name}"] = members_of(value)
    return rows


def names_in(path):
    """The names that a table lists for each module."""
    known = {}
    for line in path.read_text().splitlines():
        if not line.startswith((" ", "#")):
            names = known[line] = set()
        elif line.startswith(" ") and not line.startswith(" members "):
            names.update(word.partition("=")[0] for word in line.partition(":")[2].split())
    return known


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--without", type=Path, metavar="TABLE", help="leave out what this has")
    without = parser.parse_args().without
    known = names_in(without) if without else {}
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(sys.stderr):
        rows = table()
    print(f"# The names of JAX {sys.modules['jax'].__version__}, by tools/list_jax_names.py.")
    for module, headings in sorted(rows.items()):
        old, lines = known.get(module, ()), []
        for heading, names in sorted(headings.items()):
            if heading.startswith("members "):
                new = names if heading.split()[1] not in old else []
            else:
                new = sorted(word for word in names if word.partition("=")[0] not in old)
            lines += [f" {heading}: {' '.join(new)}"] if new else []
        if lines or module not in known:
            print(module, *lines, sep="\n")


if __name__ == "__main__":
    main()
