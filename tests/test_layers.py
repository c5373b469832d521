"""Each package imports only those before it, and no modules import one another in a ring."""

import ast
import functools
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import spile

SOURCE = Path(spile.__file__).parent
INTERNAL = "collector base ir trace transforms ops model passes loops backends api".split()
LIBRARY = "._old_homes", "._loading", "._arrays", ".lax", "", ".compat"
LAYERS = [f"spile{name}" for name in ("._native", *[f"._impl.{x}" for x in INTERNAL], *LIBRARY)]


# Each is made late, inside a function. docs/architecture.md says why it is needed.
BACKWARD_IMPORTS = {
    ("spile._loading", "spile.compat._resolve"),
    ("spile._impl.ir.jaxpr", "spile._impl.ir.printer"),
    ("spile._impl.trace.core", "spile.lax"),
    ("spile.lax._special", "spile.lax._series"),
    ("spile", "spile.compat._run"),
}


def layer_of(module):
    if module == "spile.__main__":
        return len(LAYERS)
    name = max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)
    assert name != "spile" or not module.startswith("spile._impl."), f"{module} has no layer"
    return LAYERS.index(name)


@functools.cache
def syntax_trees():
    return {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): ast.parse(path.read_text())
        for path in sorted(SOURCE.rglob("*.py"))
    }


def imports():
    """Every `(importer, imported)` pair in the source."""
    for importer, tree in syntax_trees().items():
        yield from ((importer, name) for name in imported_by(importer, tree))


def imported_by(importer, tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{importer} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_package_imports_a_later_one():
    upward = [
        (importer, imported)
        for importer, imported in imports()
        if imported.partition(".")[0] == "spile" and layer_of(imported) > layer_of(importer)
    ]
    assert upward == []


def module_of(name):
    """The module that a dotted name is, or is defined in."""
    path = SOURCE.parent.joinpath(*name.split("."))
    is_module = path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()
    return name if is_module or name == "spile._native" else module_of(name.rpartition(".")[0])


def needed_by(importer, tree):
    """All that a module imports: in functions, for type checkers and by `import_module` too.

    A package that tells type checkers of its lazy submodules does not need them.
    """
    for statement in tree.body:
        names = list(imported_by(importer, statement))
        if isinstance(statement, ast.If) and "TYPE_CHECKING" in ast.unparse(statement.test):
            names = [name for name in names if not name.startswith(f"{importer}.")]
        yield from names
    for node in ast.walk(tree):
        is_import = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "import_module"
        if is_import and isinstance(node.args[0], ast.Constant):
            yield node.args[0].value


@functools.cache
def import_graph():
    graph = {}
    for file, tree in syntax_trees().items():
        importer = file.removesuffix(".__init__")
        names = [x for x in needed_by(importer, tree) if x.partition(".")[0] == "spile"]
        graph[importer] = set(map(module_of, names)) - {importer}
    return graph


def cycle_without(removed):
    graph = {name: x - {b for a, b in removed if a == name} for name, x in import_graph().items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None


def test_no_modules_import_one_another():
    assert cycle_without(BACKWARD_IMPORTS) is None


def test_each_import_that_is_allowed_to_point_back_needs_that():
    assert [x for x in BACKWARD_IMPORTS if not cycle_without(BACKWARD_IMPORTS - {x})] == []


def test_no_pass_compares_the_name_of_a_primitive():
    comparisons = [
        (file, ast.unparse(node))
        for file, tree in syntax_trees().items()
        if file.startswith(("spile._impl.passes.", "spile._impl.loops."))
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith("primitive.name")
    ]
    # A back end names the built-in primitives that it lowers itself.
    assert comparisons == [("spile._impl.passes.rewrite", "primitive.name in self.kept")]


def test_nothing_imports_jax():
    assert [pair for pair in imports() if pair[1].partition(".")[0] in ("jax", "jaxlib")] == []


def test_the_compiler_and_slow_libraries_load_on_first_use():
    program = "import sys, spile, spile.numpy, spile.nn, spile.scipy.stats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    late = {"scipy", "llvmlite", "opt_einsum", "scipy_openblas32"}
    late |= {f"spile._impl.{name}" for name in ("model", "passes", "loops", "backends")}
    assert late.isdisjoint(loaded)


@pytest.mark.parametrize("sign", ["spile.jit(lambda x: x)", "time.sleep(0.2)"])
def test_the_compiler_loads_while_a_program_gets_ready_and_a_fork_finds_it_whole(sign):
    program = f"""if True:
        import os, sys, time, spile
        {sign}
        for _ in range(2000):
            if "spile._impl.backends" in sys.modules:
                break
            time.sleep(0.01)
        else:
            sys.exit("not loaded")
        if os.fork() == 0:
            os._exit(int(spile.jit(lambda x: x + 1)(6)))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=100) == b"7\n"


@pytest.mark.parametrize("before", ["pass", "gc.disable()", "gc.freeze()"])
def test_an_import_collects_little_and_leaves_the_collector_as_it_was(before):
    program = f"""if True:
        import gc
        {before}
        def state():
            return gc.isenabled(), gc.get_freeze_count() > 1000
        was, collections = state(), []
        gc.callbacks.append(lambda phase, _: collections.append(phase))
        import spile
        print(state() == was, collections.count("start"))
    """
    is_same, count = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert is_same == "True"
    assert int(count) < 30
