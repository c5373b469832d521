"""Each package imports only those before it, inside functions too."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import spile

SOURCE = Path(spile.__file__).parent
INTERNAL = "base ir trace transforms ops passes loops backends api".split()
LAYERS = ["spile._native", *(f"spile._impl.{name}" for name in INTERNAL), "spile", "spile.compat"]


def layer_of(module):
    if module == "spile.__main__":
        return len(LAYERS)
    name = max((name for name in LAYERS if f"{module}.".startswith(f"{name}.")), key=len)
    assert name != "spile" or not module.startswith("spile._impl."), f"{module} has no layer"
    return LAYERS.index(name)


def imports():
    """Every `(importer, imported)` pair in the source."""
    for path in sorted(SOURCE.rglob("*.py")):
        importer = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((importer, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{importer} has a relative import"
                yield from ((importer, f"{node.module}.{alias.name}") for alias in node.names)


def test_no_package_imports_a_later_one():
    upward = [
        (importer, imported)
        for importer, imported in imports()
        if imported.partition(".")[0] == "spile" and layer_of(imported) > layer_of(importer)
    ]
    assert upward == []


def test_nothing_imports_jax():
    assert [pair for pair in imports() if pair[1].partition(".")[0] in ("jax", "jaxlib")] == []


def test_the_compiler_and_slow_libraries_load_on_first_use():
    program = "import sys, spile, spile.numpy, spile.nn, spile.scipy.stats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    late = {"scipy", "llvmlite", "opt_einsum", "scipy_openblas32"}
    late |= {f"spile._impl.{name}" for name in ("passes", "loops", "backends")}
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
