"""The vector math, built into small loops of its own and compared with wider arithmetic."""

import ctypes
import ctypes.util
import dataclasses
import functools

import mpmath
import numpy as np
import pytest
import scipy.special

from spile._impl.backends.cpu import llvm, loader
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math import FORMULAS, FUNCTIONS, rare
from spile._impl.backends.cpu.ssa import POINTER, Module, type_name
from spile._impl.backends.cpu.target import current_target
from spile._impl.base import config
from spile._impl.base.dtypes import float32, float64, int64

BINARY = ("pow", "atan2", "fmod")
LANES = (1, 2, 4, 8, 16, 32)
NUMPY_NAMES = {"pow": "power"} | {
    name: "arc" + name[1:] for name in ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
}
SPECIAL = {"erf": "erf", "erfc": "erfc", "erf_inv": "erfinv"}

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_dtype = pytest.mark.parametrize("dtype", [float32, float64], ids=str)
each_isa = pytest.mark.parametrize("isa", [None, "avx2"])


def target_for(isa):
    with config.max_isa(isa):
        return current_target()


@functools.cache
def compiled(name, dtype, lanes, target):
    build = loader.Build(target, verify=True)
    module = Module(build)
    b = Builder(module)
    count, out, *inputs = b.parameter(int64), *[b.parameter(POINTER) for _ in range(3)]
    vector = type_name(dtype, lanes)

    def step(i, _):
        def at(base):
            return b.impure(f"getelementptr {vector}, {base}, {i}", POINTER)

        used = inputs[: 1 + (name in BINARY)]
        operands = [b.impure(f"load {vector}, {at(p)}, align 4", dtype, lanes) for p in used]
        b.statement(f"store {FUNCTIONS[name](b, *operands)}, {at(out)}, align 4")
        return []

    b.repeat(count, [], step)
    module.define(b, name="run")
    library = llvm.Library(build.finish(), "run")
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)(library.address), library


def run(name, operands, lanes, target):
    size = len(operands[0])
    padded = [np.resize(x, size + -size % lanes) for x in operands]
    out = np.empty_like(padded[0])
    function, _ = compiled(name, out.dtype, lanes, target)
    function(len(out) // lanes, out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
    return out[:size]


def exact(name, operands):
    """The function in a wider type: float64 for float32, and long double for float64."""
    wide = np.float64 if operands[0].dtype == float32 else np.longdouble
    if name not in SPECIAL:
        if np.finfo(wide).nmant < operands[0].itemsize * 8 - 1:
            pytest.skip("long double is no wider than float64 here")
        return getattr(np, NUMPY_NAMES.get(name, name))(*[x.astype(wide) for x in operands])
    (x,) = operands
    result = getattr(scipy.special, SPECIAL[name])(x.astype(np.float64)).astype(wide)
    if x.dtype == float64:
        with mpmath.workprec(80):
            for k in np.flatnonzero((x != 0) & (abs(x) < (1 if name == "erf_inv" else 30))):
                result[k] = wide(str(getattr(mpmath, SPECIAL[name])(float(x[k]))))
    return result if name == "erfc" else np.copysign(result, x)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 0.75, 1, 1.5, 2, 3]
    sizes += [np.pi / 2, np.pi, 27, info.maxexp, np.log(info.max), -np.log(info.smallest_subnormal)]
    sizes = np.array([*sizes, 2.0**17, 2.0**36, 2.0**60, info.max, np.inf, np.nan], dtype)
    sizes = np.concatenate([sizes, *[np.nextafter(sizes, dtype.type(to)) for to in (0, np.inf)]])
    return np.concatenate([sizes, -sizes])


def samples(name, dtype, count, seed=0):
    """Edges, every magnitude, the ranges where formulas change, and the neighbourhoods of roots."""
    rng = np.random.default_rng(seed)

    def mixture():
        signs = rng.choice([-1, 1], count)
        parts = [rng.uniform(-limit, limit, count) for limit in (1, 2, 6, 30, 110, 750)]
        parts += [signs * 2 ** rng.uniform(-30, 40, count)]
        parts += [signs + rng.normal(size=count) * 2 ** rng.uniform(-53, 0, count)]
        parts += [np.round(2 ** rng.uniform(0, 36, count)) * (np.pi / 2)]
        parts += [np.frombuffer(rng.bytes(count * dtype.itemsize), dtype) * 1]  # Quiet NaNs.
        return np.concatenate([part.astype(dtype) for part in parts])

    if name not in BINARY:
        return [np.concatenate([edges(dtype), mixture()])]
    x, y = mixture(), rng.permutation(mixture())
    exponents = rng.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))
    grid = [z.ravel() for z in np.meshgrid(edges(dtype), edges(dtype))]
    return [
        np.concatenate([grid[0], x, abs(x)]),
        np.concatenate([grid[1], y, exponents], dtype=dtype),
    ]


def errors_in_ulps(result, expected):
    info, rounded = np.finfo(result.dtype), expected.astype(result.dtype)
    _, exponent = np.frexp(np.maximum(abs(expected), info.smallest_normal))
    ulps = np.ldexp(abs(result - expected), info.nmant + 1 - exponent)
    ulps[~np.isfinite(rounded) | ~np.isfinite(result)] = np.inf
    ulps[(np.isinf(result) & (result == rounded)) | (np.isnan(result) & np.isnan(rounded))] = 0
    ulps[(expected == 0) & (result != 0)] = np.inf
    ulps[(np.signbit(result) != np.signbit(expected)) & ~np.isnan(expected)] = np.inf
    return ulps


@functools.cache
def cases(name, dtype):
    operands = samples(name, dtype, 150 if name in SPECIAL and dtype == float64 else 5000)
    return operands, exact(name, operands)


def assert_within_bound(name, dtype, target):
    operands, expected = cases(name, dtype)
    ulps = errors_in_ulps(run(name, operands, 8, target), expected)
    worst = ulps.argmax()
    assert ulps[worst] <= FORMULAS[name][1], [x[worst] for x in operands]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@each_function
@each_dtype
@each_isa
def test_error_is_within_the_stated_bound(name, dtype, isa):
    assert_within_bound(name, dtype, target_for(isa))


@pytest.mark.parametrize("name", ["exp", "pow", "erf_inv"])
@each_dtype
def test_processors_without_fused_multiply_add(name, dtype):
    assert_within_bound(name, dtype, dataclasses.replace(target_for("avx2"), has_fma=False))


@each_function
@each_dtype
@each_isa
def test_bits_do_not_depend_on_lanes_or_neighbours(name, dtype, isa):
    operands = samples(name, dtype, 300)
    order = np.random.default_rng(1).permutation(len(operands[0]))
    results = [run(name, [x[order] for x in operands], n, target_for(isa)) for n in LANES]
    first, *others = [np.where(np.isnan(x), np.nan, x).view(f"u{dtype.itemsize}") for x in results]
    for other in others:
        np.testing.assert_array_equal(other, first)


@each_dtype
@each_isa
def test_exact_cases(dtype, isa):
    def value(name, *operands):
        arrays = np.broadcast_arrays(*[np.array(x, dtype, ndmin=1) for x in operands])
        return run(name, arrays, 8, target_for(isa)).tolist()

    whole = np.arange(-100.0, 101.0)
    for name in ("exp", "cos", "cosh", "erfc"):
        assert value(name, 0) == [1]
    assert value("tanh", [25, np.inf]) == value("erf", [6, np.inf]) == [1, 1]
    assert value("expm1", [-50, -np.inf]) == [-1, -1]
    assert value("exp2", whole) == value("pow", 2, whole) == (2**whole).tolist()
    assert value("cbrt", whole**3) == whole.tolist()
    assert set(value("pow", whole, 0) + value("pow", 1, whole)) == {1}
    assert value("pow", whole, 1) == whole.tolist()
    assert value("pow", whole, 2) == (whole**2).tolist()
    assert value("pow", 10, np.arange(11)) == (10.0 ** np.arange(11)).tolist()


@pytest.mark.parametrize(
    "name, operands",
    [
        ("pow", ([-2.5, -2.5, -2.5, 0, -0.0, np.nan, 2], [3, -2, 0.5, 1.5, 3, 2, 2])),
        ("log1p", ([-2, np.nan, 1],)),
        ("acosh", ([0.5, -3, 2],)),
        ("atanh", ([-2, 2, 0.5],)),
        ("sinh", ([-800, 800, 1],)),
        ("cosh", ([-800, np.inf, 1],)),
        ("sin", ([np.nan, 1],)),
    ],
)
@each_dtype
def test_common_exceptions_do_not_reach_the_c_library(name, operands, dtype, monkeypatch):
    """Another function takes its place, so a lane that asked it would be wrong."""
    real, other = rare.libm, "atan2" if name in BINARY else "fabs"
    monkeypatch.setattr(rare, "libm", lambda _, *args, **options: real(other, *args, **options))
    monkeypatch.setitem(globals(), "compiled", functools.cache(compiled.__wrapped__))
    operands, target = [np.array(x, dtype) for x in operands], target_for(None)
    assert errors_in_ulps(run(name, operands, 8, target), exact(name, operands)).max() <= 2.5


@pytest.mark.parametrize("name, argument", [("exp", -np.inf), ("exp2", -1e9), ("erfc", 30)])
@each_dtype
@each_isa
def test_a_result_of_zero_takes_no_slow_underflow(name, argument, dtype, isa):
    operand, target = np.full(8, argument, dtype), target_for(isa)
    function, _ = compiled(name, dtype, 8, target)
    c, out = ctypes.CDLL(ctypes.util.find_library("m")), np.ones_like(operand)
    underflow = 0x10 if target.triple.startswith("x86_64") else 0x8
    c.feclearexcept(underflow)
    function(1, out.ctypes.data, operand.ctypes.data, operand.ctypes.data)
    assert not c.fetestexcept(underflow) and not out.any()


@pytest.mark.parametrize("name, inverse", [("exp", np.log), ("exp2", np.log2)])
@each_dtype
def test_a_subnormal_result_takes_no_slow_underflow_without_avx512(name, inverse, dtype):
    info, target = np.finfo(dtype), target_for("avx2")
    operand = inverse(np.geomspace(3 * info.smallest_subnormal, info.smallest_normal / 3, 8))
    operand = operand.astype(dtype)
    function, _ = compiled(name, dtype, 8, target)
    c, out = ctypes.CDLL(ctypes.util.find_library("m")), np.ones_like(operand)
    underflow = 0x10 if target.triple.startswith("x86_64") else 0x8
    c.feclearexcept(underflow)
    function(1, out.ctypes.data, operand.ctypes.data, operand.ctypes.data)
    assert not c.fetestexcept(underflow)
    assert errors_in_ulps(out, exact(name, [operand])).max() <= 1
