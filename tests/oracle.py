"""Running the same source text under spile here, and under JAX in a process of its own.

    def test_sum(oracle):
        oracle.compare("jnp.sum(x, axis=0)", x=np.eye(3, dtype=np.float32))

The text may be several statements, of which the last is an expression. It sees `jax`, `jnp`, `lax`,
`np`, and the given values, with NumPy arrays converted to the library's own. With `jit` it is
compiled as one function of them, which takes JAX a fraction of the time.
"""

import ast
import functools
import hashlib
import importlib
import importlib.metadata
import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

ROOT = Path(__file__).parent.parent
# Relative errors. Each leaves room for a short sum in another order.
TOLERANCES = {"bfloat16": 4e-2, "float16": 6e-3, "float32": 1e-5, "float64": 1e-12}

# Nearly all of JAX's time here would otherwise go to optimising tiny programs.
QUICK_COMPILATION = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
]


class Weak(NamedTuple):
    """An input that is to be weakly typed."""

    value: np.ndarray


class Leaf(NamedTuple):
    """An array that a library returned."""

    value: np.ndarray
    weak_type: bool


class Raised(NamedTuple):
    """An exception: the names of its class and of all its bases, and its text."""

    classes: tuple
    message: str


@functools.cache
def namespace(library):
    modules = {"jax": library, "jnp": f"{library}.numpy", "lax": f"{library}.lax", "np": "numpy"}
    for submodule in ("flatten_util", "image"):
        importlib.import_module(f"{library}.{submodule}")
    return {name: importlib.import_module(module) for name, module in modules.items()}


def function_of(source, library="spile"):
    """The source text as a function of the values that it names."""
    *statements, last = ast.parse(source).body
    setup = compile(ast.Module(statements, []), "<source>", "exec")
    expression = compile(ast.Expression(last.value), "<source>", "eval")

    def function(**values):
        scope = namespace(library) | values
        exec(setup, scope)
        return eval(expression, scope)

    return function


def to_library(value, library="spile"):
    jnp = namespace(library)["jnp"]
    if isinstance(value, Weak):
        zeros = jnp.full(value.value.shape, value.value.dtype.type(0).item())
        return zeros.at[...].set(value.value)
    return jnp.asarray(value) if isinstance(value, np.ndarray) else value


def describe(result):
    """A result with its arrays as `Leaf`, and its containers as plain ones."""
    if hasattr(result, "aval"):
        return Leaf(np.asarray(result), result.weak_type)
    if isinstance(result, (tuple, list)):
        return (tuple if isinstance(result, tuple) else list)(map(describe, result))
    if isinstance(result, dict):
        return {key: describe(value) for key, value in result.items()}
    return int(result) if isinstance(result, np.integer) else result


def run(source, values, x64=False, jit=False, library="spile"):
    jax, function = namespace(library)["jax"], function_of(source, library)
    with jax.enable_x64(x64), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arrays = {name: to_library(value, library) for name, value in values.items()}
        return describe((jax.jit(function) if jit else function)(**arrays))


def outcome(source, values, x64=False, jit=False, library="spile"):
    try:
        return run(source, values, x64, jit, library)
    except Exception as error:
        return Raised(tuple(kind.__name__ for kind in type(error).__mro__), str(error))


def assert_same(actual, expected, tolerance=1, elementwise=False, weak_types=True):
    """Compare two descriptions: structure, shapes, dtypes, weak types and values.

    Floats may differ by `tolerance` times their dtype's allowance, relative to the array's largest
    finite element, or with `elementwise` to each element itself.
    """
    assert type(actual) is type(expected), f"{actual!r} is not like {expected!r}"
    if type(expected) is dict:
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if type(expected) in (tuple, list):
        assert len(actual) == len(expected)
        for position, pair in enumerate(zip(actual, expected)):
            try:
                assert_same(*pair, tolerance, elementwise, weak_types)
            except AssertionError as error:
                raise AssertionError(f"[{position}] {error}") from None
    elif type(expected) is Leaf:
        (got, got_weak), (want, want_weak) = actual, expected
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (
            f"{got.dtype}{got.shape} is not {want.dtype}{want.shape}"
        )
        _assert_close(got, want, tolerance, elementwise)
        if weak_types and want.dtype != bool:
            assert got_weak == want_weak, f"weak_type is {got_weak}"
    else:
        np.testing.assert_equal(actual, expected)


def _assert_close(got, want, tolerance, elementwise):
    if want.dtype.kind in "biu" or want.dtype.itemsize == 0:
        np.testing.assert_array_equal(got, want)
        return
    limits = ml_dtypes.finfo(want.dtype)
    allowed = tolerance * TOLERANCES[limits.dtype.name]
    got, want = (x.astype(np.result_type(x.dtype.kind == "c" and 1j, 1.0)) for x in (got, want))
    scale = 0 if elementwise else np.abs(want[np.isfinite(want)]).max(initial=0)
    # JAX flushes subnormal numbers to zero.
    np.testing.assert_allclose(got, want, allowed, allowed * scale + float(limits.tiny))


class Oracle:
    """A process with JAX in it, started when first needed. Answers may be kept in a folder."""

    def __init__(self, folder=None):
        self.folder, self.process = folder, None
        self.version = importlib.metadata.version("jax").encode() + Path(__file__).read_bytes()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process is not None:
            self.process.communicate()

    def outcome(self, source, x64=False, jit=False, **values):
        """The description of what the source gives under JAX, or a `Raised`."""
        request = pickle.dumps((source, values, x64, jit))
        path = self.folder and self.folder / hashlib.sha256(self.version + request).hexdigest()
        if path and path.exists():
            return pickle.loads(path.read_bytes())
        answer = self._ask(request)
        if path:
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(pickle.dumps(answer))
            draft.replace(path)
        return answer

    def run(self, source, x64=False, jit=False, **values):
        """The description of what the source gives under JAX, which must accept it."""
        answer = self.outcome(source, x64, jit, **values)
        assert type(answer) is not Raised, f"JAX raised {answer.classes[0]}: {answer.message}"
        return answer

    def compare(self, source, x64=False, jit=False, tolerance=1, **values):
        """Assert that both libraries give the same result."""
        assert_same(run(source, values, x64, jit), self.run(source, x64, jit, **values), tolerance)

    def _ask(self, request):
        if self.process is None:
            settings = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": " ".join(QUICK_COMPILATION)}
            self.process = subprocess.Popen(
                [sys.executable, "-c", "from tests.oracle import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=ROOT,
                env=os.environ | settings,
            )
        self.process.stdin.write(request)
        self.process.stdin.flush()
        try:
            return pickle.load(self.process.stdout)
        except EOFError:
            self.process.communicate()
            self.process = None
            raise RuntimeError("JAX's process ended without an answer.") from None


def serve():
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    assert importlib.import_module("jax").jit.__module__.startswith("jax."), "this is not JAX"
    while sys.stdin.buffer.peek(1):
        answers.write(pickle.dumps(outcome(*pickle.load(sys.stdin.buffer), library="jax")))
        answers.flush()
