"""Builds the source distribution and the wheels, and uses them as a stranger would.

    python tools/check_packages.py [3.11 3.12 3.13 3.14]

Each Python gets a wheel that is built from the source distribution. It is tried with the oldest
release of each dependency that we declare and that has a wheel, and then with the newest. The last
Python also installs the last commit from git. uv must be on the path, and finds or fetches each
Python.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = """
import importlib.resources, sys
import jax, jax.numpy as jnp, jax.scipy.special, numpy
assert jax.__file__.startswith(sys.prefix), jax.__file__
assert importlib.resources.files("spile").joinpath("py.typed").is_file()
def f(x):
    factor = jnp.linalg.cholesky(jnp.einsum("ij,jk,kl->il", *[x * jnp.eye(100)] * 3))
    return factor.trace() + jax.scipy.special.erf(x).astype(jnp.bfloat16) * 0
assert abs(jax.jit(jax.grad(f))(4.0) - 300) < 0.01 and abs(f(4.0) - 800) < 0.01
print("NumPy", numpy.__version__)
"""
EXPORT = """
import ctypes, spile
library = spile.export.to_c(spile.export.export(spile.jit(lambda: 7))(), "c", "seven")
result = ctypes.c_int32()
assert ctypes.CDLL(library.shared.absolute()).seven_run(ctypes.byref(result)) == 0
assert result.value == 7
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def use(environment, label):
    """Outside the checkout, and with no compiler on the path until C export asks for one."""
    python, console = environment / "bin" / "python", environment / "bin" / "spile"
    alone = {"cwd": environment.parent, "env": {"PATH": str(python.parent)}}
    (environment.parent / "program.py").write_text(PROGRAM)
    assert "The order fell" in run(python, "-m", "spile", "demo", "300", **alone)
    numpy = run(python, "-m", "spile", "run", "program.py", **alone)
    assert run(console, "run", "-c", "import jax; print(jax.__spec__.name)", **alone) == "spile\n"
    assert "vector width" in run(console, "info", **alone)
    run(python, "-c", EXPORT, cwd=environment.parent, env={"PATH": os.environ["PATH"]})
    print(f"{label}, {numpy.strip()}: works", flush=True)


def main(versions):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run("uv", "build", "--sdist", "--out-dir", folder, ROOT)
        (source,) = folder.glob("*.tar.gz")
        for version in versions:
            environment, wheels = folder / version, folder / f"wheels-{version}"
            run("uv", "build", "--wheel", "--python", version, "--out-dir", wheels, source)
            repair = ["--with", "auditwheel", "--with", "patchelf", "auditwheel", "repair", "-w"]
            run("uv", "run", "--no-project", *repair, wheels / "many", *wheels.glob("*.whl"))
            (wheel,) = wheels.glob("many/*manylinux*.whl")
            run("uv", "venv", "--python", version, environment)
            install = ["uv", "pip", "install", "--python", environment]
            for age, resolution in [("oldest", "lowest-direct"), ("newest", "highest")]:
                options = ["--upgrade", "--only-binary", ":all:", "--resolution", resolution]
                run(*install, *options, wheel, *dependencies)
                use(environment, f"Python {version}, the wheel, the {age} dependencies")
        run(*install, "--reinstall-package", "spile", f"git+{ROOT.as_uri()}")
        use(environment, f"Python {version}, from git")


if __name__ == "__main__":
    main(sys.argv[1:] or ["3.11", "3.12", "3.13", "3.14"])
