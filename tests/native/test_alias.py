"""`python -m spile run` and `spile.compat.install()`. The real JAX is installed, and must lose."""

import os
import subprocess
import sys

import pytest

REPORT = """
import sys
print(sys.argv, sys.path, __name__, sys.flags.optimize)
raise SystemExit(7)
"""


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def output_of(*arguments, **options):
    child = python(*arguments, **options)
    assert child.returncode == 0, child.stderr
    return child.stdout.split()


@pytest.mark.parametrize("program", [["report.py"], ["-m", "report"], ["-c", REPORT], ["none.py"]])
def test_run_behaves_as_python_does(program, tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    plain = python("-O", *program, "a b", "-m", cwd=tmp_path)
    aliased = python("-Om", "spile", "run", *program, "a b", "-m", cwd=tmp_path)
    assert plain.returncode in (2, 7)
    assert (aliased.returncode, aliased.stdout) == (plain.returncode, plain.stdout)
    assert aliased.stderr == plain.stderr


def test_modules_are_shared_and_nothing_falls_through_to_jax():
    program = """
import importlib.util, os
os.environ["JAX_ENABLE_X64"] = "1"
import jax.scipy.linalg, spile.scipy.linalg
print(jax.scipy.linalg is spile.scipy.linalg, jax.scipy.linalg.__name__, jax.numpy.ones(1).dtype)
print(importlib.util.find_spec("jax.no_such_module"))
"""
    expected = ["True", "jax.scipy.linalg", "float64", "None"]
    assert output_of("-m", "spile", "run", "-c", program) == expected


@pytest.mark.parametrize("installed_by", ["run", "install"])
def test_children_get_the_alias(installed_by, tmp_path):
    script = tmp_path / "parent.py"
    script.write_text(f"""
import multiprocessing, subprocess, sys

def name():
    import jax
    return jax.__spec__.name

if __name__ == "__main__":
    {"import spile.compat; spile.compat.install()" if installed_by == "install" else ""}
    subprocess.run([sys.executable, "-c", "import jax; print(jax.__spec__.name)"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(name(), pool.apply(name))
""")
    launcher = ["-m", "spile", "run"] if installed_by == "run" else []
    assert output_of(*launcher, script) == ["spile"] * 3


def test_another_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'theirs'")
    program = "import sys; print(sys.modules['sitecustomize'].mark)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert output_of("-m", "spile", "run", "-c", program, env=environment) == ["theirs"]


def test_importing_spile_leaves_jax_alone_and_a_late_install_is_refused():
    child = python("-c", "import spile.compat, jax; print(jax.__name__); spile.compat.install()")
    assert child.stdout == "jax\n"
    assert "imported already" in child.stderr


@pytest.mark.parametrize("arguments", [[], ["run"], ["walk", "x.py"], ["run", "-I", "x.py"]])
def test_a_wrong_command_line_is_explained(arguments):
    child = python("-m", "spile", *arguments)
    assert child.returncode == 2 and "spile" in child.stderr


def test_the_launcher_does_not_load_the_package_only_to_replace_itself():
    imports = python("-X", "importtime", "-m", "spile", "run", "-c", "pass").stderr
    assert "spile.compat._alias" in imports and "numpy" not in imports


def test_another_program_may_have_a_command_called_run(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "__init__.py").write_text("import spile")
    (tmp_path / "other" / "__main__.py").write_text("print('theirs')")
    assert output_of("-m", "other", "run", "-c", "pass", cwd=tmp_path) == ["theirs"]
