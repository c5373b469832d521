"""Export to C. The libraries are called from C programs, and through ctypes."""

import collections
import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import export, lax
from spile.experimental import io_callback
from tests import workloads

pytestmark = pytest.mark.uninstrumented

ROOT = Path(__file__).parent.parent.parent
OK, OUT_OF_MEMORY, CALLBACK_FAILED, NO_BLAS, BAD_BUFFER, BAD_SIZE, MISSING_CALLBACK = range(7)
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

# Reads each argument from a file, and writes each result to one.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void) {
  const size_t bytes[] = {%(bytes)s};
  void* p[%(count)d];
  FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
  for (int k = 0; k < %(count)d; ++k) p[k] = malloc(bytes[k]);
  for (int k = 0; k < %(inputs)d; ++k) if (fread(p[k], 1, bytes[k], in) != bytes[k]) return 99;
  const int status = model_run(%(pointers)s);
  for (int k = %(inputs)d; k < %(count)d; ++k) fwrite(p[k], 1, bytes[k], out);
  return fclose(out) + status;
}
"""


def spec(shape, dtype=np.float32, **options):
    return jax.ShapeDtypeStruct(export.symbolic_shape(shape, **options), dtype)


def exported(function, *args, **kwargs):
    return export.export(jax.jit(function))(*args, **kwargs)


def stored(x):
    return np.asarray(jax.device_put(x)._value)


def build(folder, source, *flags, compiler="cc"):
    (folder / "main.c").write_text(source)
    subprocess.run([compiler, *STRICT, "main.c", "-o", "main", *flags], cwd=folder, check=True)
    return folder / "main"


def run_in_c(served, args, folder, linking="static", **options):
    library = export.to_c(served, folder, "model", **options)
    inputs = [stored(x) for x in jax.tree.leaves(args)]
    outputs = [np.empty(x.shape, x.storage_dtype) for x in served.out_avals]
    count = len(inputs) + len(outputs)
    source = DRIVER % {
        "bytes": ", ".join(str(x.nbytes) for x in inputs + outputs),
        "count": count,
        "inputs": len(inputs),
        "pointers": ", ".join(f"p[{k}]" for k in range(count)),
    }
    static = [library.static, *library.static_flags]
    flags = static if linking == "static" else ["-L.", "-lmodel", "-Wl,-rpath,$ORIGIN"]
    (folder / "in").write_bytes(b"".join(x.tobytes() for x in inputs))
    subprocess.run([build(folder, source, *flags)], cwd=folder, env={}, check=True)
    with open(folder / "out", "rb") as file:
        return [np.frombuffer(file.read(x.nbytes), x.dtype).reshape(x.shape) for x in outputs]


def loaded(served, folder, **options):
    """The C function, for integers, arrays and pointers."""
    run = ctypes.CDLL(export.to_c(served, folder, "model", **options).shared).model_run

    def convert(x):
        if isinstance(x, np.ndarray):
            return ctypes.c_void_p(x.ctypes.data)
        return ctypes.c_int64(x) if isinstance(x, int) else x

    return lambda *args: run(*map(convert, args))


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames:
        sample = [x for x in workloads.PROGRAMS if x.stem in ("gp_likelihood", "particle_filter")]
        paths = workloads.PROGRAMS if metafunc.config.getoption("--full") else sample
        metafunc.parametrize("path", paths, ids=lambda path: path.stem)


def test_workload_in_a_process_without_python(path, tmp_path):
    program = workloads.load(path, jax)
    with jax.enable_x64(program.get("X64", False)):
        function, args = program["build"]()
        expected = [stored(x) for x in jax.tree.leaves(jax.jit(function)(*args))]
        linking = ("static", "shared")[workloads.PROGRAMS.index(path) % 2]
        results = run_in_c(exported(function, *args), args, tmp_path, linking)
    workloads.assert_agree(results, expected, program)
    needed = subprocess.check_output(["ldd", tmp_path / "main"], text=True).lower()
    assert "libpython" not in needed and "llvm" not in needed


def assorted(key, x, z, flags):
    half = x.astype(jnp.bfloat16) * 3, x.astype(jnp.float16) + 1
    rounded = jnp.floor(x), jnp.round(x), jnp.exp(x) * np.linspace(0, 1, 100, dtype=np.float32)
    return jax.random.split(key), half, rounded, z * z, ~flags, jnp.sort(x), jnp.fft.rfft(x).real


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_each_cpu_and_each_kind_of_element(cpu, tmp_path):
    x = np.random.default_rng(0).normal(size=100).astype(np.float32)
    args = jax.random.key(3), x, np.complex64([1 + 2j, -3j]), np.array([True, False])
    try:
        results = run_in_c(exported(assorted, *args), args, tmp_path, cpu=cpu)
    except subprocess.CalledProcessError as error:
        needs = {"x86-64-v3": "avx2", "x86-64-v4": "avx512dq"}[cpu]
        assert error.returncode == 7 and needs not in Path("/proc/cpuinfo").read_text()
    else:
        for got, want in zip(results, jax.tree.leaves(jax.jit(assorted)(*args)), strict=True):
            if got.dtype == np.float32:
                np.testing.assert_allclose(got, want, rtol=1e-6)
            else:
                np.testing.assert_array_equal(got, stored(want))
    if shutil.which("objdump"):
        members = subprocess.check_output(["objdump", "-d", tmp_path / "libmodel.a"], text=True)
        generated = members[members.index("spile_5model_0.o") :]
        assert ("%zmm" in generated) == (cpu == "x86-64-v4")
        assert ("%ymm" in generated) <= (cpu >= "x86-64-v3")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.slice(x, (0,), (3,)) + lax.dynamic_slice(x, (1,), (4,))[:3],
        lambda x: jnp.zeros(x.shape[0] - 5).at[:].add(x[0]),
        lambda x: x[0] * jnp.ones(x.shape[0] // 2 + x.shape[0] % 3 - 3),
        lambda x: lax.pad(x[1:], 0.0, [(2, -4, 1)]),
        lambda x: lax.pad(x, 0.0, [(-2, -2, 0)]),
    ],
)
def test_c_accepts_the_sizes_that_python_does(function, tmp_path):
    served = exported(function, spec("b", constraints=["b <= 8"]))
    run, statuses = loaded(served, tmp_path), set()
    for b in range(-1, 10):
        x, out = np.arange(1, b + 1, dtype=np.float32), np.full(50, np.nan, np.float32)
        try:
            expected, status = np.asarray(served.call(x)), OK
        except (TypeError, ValueError):
            expected, status = out[:0], BAD_SIZE
        assert run(b, x, out) == status, b
        assert out[~np.isnan(out)].tolist() == expected.tolist()
        statuses.add(status if 1 <= b <= 8 else None)
    assert statuses == {None, OK, BAD_SIZE}


def test_sizes_and_pointers_that_cannot_be_are_return_codes(tmp_path):
    def function(x):
        wide = jnp.sort(jnp.arange(x.shape[1] ** 2).reshape(-1, x.shape[1]) * x[0, 0])
        return x[::-1] + 1, wide[0, 0]

    run = loaded(exported(function, spec("a, b")), tmp_path)
    x, y, z = np.arange(600, dtype=np.float32), np.zeros(601, np.float32), np.zeros(1, np.float32)
    assert run(2**40, 2**40, x, y, z) == run(2**62, 4, x, y, z) == BAD_SIZE
    assert run(20, 30, None, y, z) == run(20, 30, x, y, None) == BAD_BUFFER
    assert run(20, 30, x, y.view(np.uint8)[1:], z) == run(20, 30, x, y, y[599:]) == BAD_BUFFER
    row = np.zeros(2**23 + 1, np.float32)
    assert run(1, 2**23, row, row, row[-1:]) == OUT_OF_MEMORY
    expected = x.reshape(20, 30)[::-1].ravel() + 1
    assert run(20, 30, x, x, z) == OK
    np.testing.assert_array_equal(x, expected)


def test_a_size_whose_positions_pass_int32_is_a_return_code(tmp_path):
    last = lambda x: jnp.argmax(lax.iota(np.uint32, x.shape[0] * 2**10))
    run = loaded(exported(last, spec("b")), tmp_path)
    x, out = np.zeros(2**21 + 1, np.float32), np.zeros(1, np.int32)
    assert run(3, x, out) == OK and out[0] == 3 * 2**10 - 1
    assert run(len(x), x, out) == BAD_SIZE


CALLBACKS = r"""
#include <stdio.h>
#include "model.h"

static int sense(void* user, const int32_t* step, float* reading) {
  reading[0] = reading[1] = (float)*step;
  return *step == *(int*)user;
}

static int report(void* user, const float* total) {
  (void)user;
  return printf("%g ", *total) < 0;
}

int main(void) {
  int failing = -1;
  float total;
  model_callbacks callbacks = {&failing, sense, report};
  printf("%d, ", model_run(&total, &callbacks));
  callbacks.on_report = NULL;
  printf("%d, ", model_run(&total, &callbacks));
  printf("%g, ", total);
  failing = 2;
  printf("%s, ", model_describe(model_run(&total, &callbacks)));
  printf("%d", model_run(&total, NULL) == MODEL_MISSING_CALLBACK);
}
"""


def test_a_callback_is_a_function_pointer(tmp_path):
    def sense(step):
        raise AssertionError

    def report(total):
        raise AssertionError

    def function():
        def step(i, total):
            total += io_callback(sense, spec("2"), i).sum()
            jax.debug.callback(report, total)
            return total

        return step(np.int32(7), lax.fori_loop(0, 3, step, jnp.float32(0)))

    library = export.to_c(exported(function), tmp_path, "model")
    expected = "0 2 6 20 0, 0, 20, a callback returned something other than 0, 1"
    for compiler in ("cc", "c++"):
        program = build(
            tmp_path, CALLBACKS, library.static, *library.static_flags, compiler=compiler
        )
        assert subprocess.check_output([program], text=True) == expected


def test_a_gradient_through_while_loop(tmp_path):
    def root(a):
        is_far = lambda x: jnp.abs(x * x - a).max() > 1e-4
        return lax.while_loop(is_far, lambda x: (x + a / x) / 2, a).sum()

    run = loaded(exported(jax.grad(root), spec("n")), tmp_path)
    for a in (np.float32([4, 9, 2500]), np.float32([2])):
        out = np.empty_like(a)
        assert run(len(a), a, out) == OK
        np.testing.assert_allclose(out, 0.5 / np.sqrt(a), rtol=1e-4)


def test_two_static_libraries_share_a_program(tmp_path):
    x = np.ones(5000, np.float32)
    one = export.to_c(exported(lambda: jnp.sort(x * 2).sum()), tmp_path, "exp")
    two = export.to_c(exported(lambda: jnp.sort(x * 3).sum()), tmp_path, "exp_0")
    source = """
        #include "exp.h"
        #include "exp_0.h"
        int main(void) {
          float a, b;
          exp_set_threads(1);
          return exp_run(&a) || exp_0_run(&b) || a != 10000 || b != 15000;
        }"""
    subprocess.run([build(tmp_path, source, one.static, two.static, *one.static_flags)], check=True)


def test_openblas_is_copied_only_if_it_is_needed_and_missed_with_a_code(tmp_path):
    export.to_c(exported(jnp.sin, spec("3")), tmp_path / "plain", "model")
    assert sorted(os.listdir(tmp_path / "plain")) == ["libmodel.a", "libmodel.so", "model.h"]
    x = np.eye(100, dtype=np.float32) * 4
    (factor,) = run_in_c(exported(jnp.linalg.cholesky, x), [x], tmp_path, "shared")
    np.testing.assert_array_equal(factor, x / 2)
    next(tmp_path.glob("libscipy_openblas*")).unlink()
    assert subprocess.run(["./main"], cwd=tmp_path).returncode == NO_BLAS


def test_names_stay_text(tmp_path):
    keys = ["*/ int x; /*", "a\n#error no", "a b", "a_b", "a_b_2", "??/", "\\", "é", "", "int"]
    Pair = collections.namedtuple("Pair", "NULL bool")

    def function(tree, **named):
        return {key: x + k for k, (key, x) in enumerate(tree.items())}, Pair(*named.values())

    function.__name__ = "f */\n#error no\\"
    served = exported(function, dict.fromkeys(keys, spec("größe")), **{"*/": 1.0, "for": 2.0})
    folder = tmp_path / "-a 'b' $(c), d"
    run = loaded(served, folder)
    build(folder, '#include "model.h"\nint main(void) { return 0; }\n', "-std=c99")
    inputs, outputs = np.zeros((12, 1), np.float32), np.ones((12, 1), np.float32)
    assert run(1, *inputs, *outputs) == OK
    assert outputs.ravel().tolist() == [*range(10), 0, 0]


def test_what_cannot_be_exported_is_explained_and_nothing_is_lost(tmp_path, monkeypatch):
    served = exported(jnp.sin, spec("3"))
    for name in ("", "a-b", "../a", "1a", "a\n", None):
        with pytest.raises(ValueError, match="name of a C library"):
            export.to_c(served, tmp_path, name)
    with pytest.raises(ValueError, match="Choose from x86-64, "):
        export.to_c(served, tmp_path, "f", cpu="z80")
    with pytest.raises(TypeError, match="takes an Exported"):
        export.to_c(jnp.sin, tmp_path, "f")
    with pytest.raises(NotImplementedError, match="pmap"):
        export.to_c(exported(jax.pmap(jnp.sin), spec("1")), tmp_path, "f")
    (tmp_path / "f.h").write_text("old")
    monkeypatch.setenv("CC", "false")
    with pytest.raises(RuntimeError, match=r"\$CC"):
        export.to_c(served, tmp_path, "f")
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"(?s)'cc', which was not found.*apt install gcc"):
        export.to_c(served, tmp_path, "f")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_from_a_shell(tmp_path):
    with jax.enable_x64(True):
        served = exported(lambda x: jnp.tanh(x).cumsum() / x.shape[0], spec("b", np.float64))
    (tmp_path / "my-model.spile").write_bytes(served.serialize())
    (tmp_path / "cut.spile").write_bytes(served.serialize()[:-9])

    def shell(*arguments):
        command = [sys.executable, "-m", "spile", "export-c", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert shell("my-model.spile", "--out", "c").stdout.split()[0] == "c/my_model.h"
    x, out = np.arange(3.0), np.zeros(3)
    run = ctypes.CDLL(tmp_path / "c" / "libmy_model.so").my_model_run
    assert run(ctypes.c_int64(3), x.ctypes, out.ctypes) == OK
    np.testing.assert_allclose(out, np.tanh(x).cumsum() / 3, rtol=1e-14)
    failed = shell("cut.spile", "--out", "c")
    assert failed.returncode == 1 and "not an exported function" in failed.stderr
    assert "Traceback" not in failed.stderr and "runpy" not in failed.stderr


def test_the_example_swings_its_pendulum_up(tmp_path):
    command = ["make", "-s", "run", f"PYTHON={sys.executable}", f"BUILD={tmp_path}"]
    lines = subprocess.check_output(command, cwd=ROOT / "examples" / "c_export", text=True)
    heights = [float(line.split()[3]) for line in lines.splitlines()[1:]]
    assert heights[0] < -0.9 and min(heights[-3:]) > 0.98


def test_packed_weights_and_a_parallel_map_of_routines(tmp_path):
    weights = np.random.default_rng(0).normal(size=(600, 700)).astype(np.float32) / 25

    def model(x):
        blocks = (x @ weights).reshape(4, 100, 70)
        return lax.map(lambda a: jnp.linalg.cholesky(a @ a.T + jnp.eye(100)), blocks)

    x = weights[:40, :600] * 5
    (result,) = run_in_c(exported(model, x), [x], tmp_path)
    np.testing.assert_allclose(result, model(jnp.asarray(x)), atol=1e-4)
