"""Elementwise functions and operators of `numpy`, and its dtypes."""

# ruff: noqa: E501

from tests.ops.rows import (
    ALL,
    BITS,
    F32,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    ORDERED,
    REALS,
    SINGLE_AND_DOUBLE,
    WEAK,
    each,
    rows,
)

ANALYTIC = "exp expm1 sin cos tan sinh cosh tanh arctan arcsinh square"
ON_POSITIVES = "sqrt log log2 log10 log1p reciprocal"
ON_FRACTIONS = "arcsin arccos arctanh"
PARTS = "abs absolute positive real imag conj conjugate angle"
ON_REALS = "cbrt fabs floor ceil trunc rint deg2rad rad2deg signbit"
TESTS = "isfinite isinf isnan isreal iscomplex logical_not"
COMPARISONS = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)
OF_TWO_REALS = "maximum minimum fmax fmin arctan2 hypot logaddexp logaddexp2 copysign heaviside"
DIVISIONS = "floor_divide remainder fmod divmod"

ROWS = [
    *each(ALL + WEAK, f"{ANALYTIC} exp2 sinc {PARTS} {TESTS}", "jnp.{}(x)"),
    *each(ALL + WEAK, ON_POSITIVES, "jnp.{}(p)"),
    *each(INEXACT, ON_FRACTIONS, "jnp.{}(f)"),
    *each(ORDERED + WEAK, f"{ON_REALS} isposinf isneginf modf frexp", "jnp.{}(x)"),
    *each(NUMBERS + WEAK, "negative sign round", "jnp.{}(x)"),
    *each(ALL + WEAK, f"add multiply {COMPARISONS}", "jnp.{}(x, v)"),
    *rows(NUMBERS + WEAK, "jnp.divide(x, v)"),
    *each(ORDERED + WEAK, OF_TWO_REALS, "jnp.{}(x, v)"),
    *each(REALS + WEAK, DIVISIONS, "jnp.{}(x, v)"),
    *each(BITS, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", "jnp.{}(x, p)"),
    *each(BITS, "invert bitwise_count", "jnp.{}(z)"),
    *each(INTEGERS, "gcd lcm", "jnp.{}(x * 3, y * 2)"),
    *each(FLOATS, f"{ANALYTIC} {ON_POSITIVES} {ON_FRACTIONS} arccosh", "jnp.{}(z)"),
    *rows(
        SINGLE_AND_DOUBLE, "jnp.exp2(z)\njnp.logaddexp(z[:, None], z)\njnp.spacing(x)", smooth=False
    ),
    *each(REALS, f"abs sign negative {ON_REALS} {TESTS} isposinf isneginf nan_to_num", "jnp.{}(z)"),
    *each(
        REALS,
        f"add subtract multiply {COMPARISONS} maximum minimum fmax fmin",
        "jnp.{}(z[:, None], z)",
    ),
    *each(
        FLOATS,
        "arctan2 hypot copysign heaviside nextafter isclose",
        "jnp.{}(z[:, None], z)",
    ),
    *each(INTEGERS, f"{DIVISIONS} left_shift right_shift", "jnp.{}(z[:, None], z)"),
    *each(SINGLE_AND_DOUBLE, "power remainder fmod", "jnp.{}(z[:, None], z)"),
    *each(
        REALS, "bool int8 uint8 int32 uint32 float16 bfloat16 float32 complex64", "z.astype('{}')"
    ),
    *each(
        NUMBERS + WEAK, "+ - * / == != < <= > >=", "x {} v, x {} 2, 2.5 {} x, np.float32(2) {} x"
    ),
    *each(REALS + WEAK, "// %", "x {} v, x {} 2, 7 {} p"),
    *each(INTEGERS, "& | ^ << >>", "x {} p, x {} 2, 2 {} p"),
    *rows(
        NUMBERS + WEAK,
        """
        jnp.subtract(s, t), -x, +x, abs(x)
        jnp.arccosh(p + 1)
        jnp.power(p, q), p ** 2, 2 ** p, p ** 0.5, x ** 0, jnp.float_power(p, q)
        jnp.round(x, 1), jnp.around(x), x.round()
        jnp.angle(x, deg=True)
        jnp.isclose(x, y, rtol=0.5), jnp.allclose(x, y, atol=20), jnp.allclose(n, n, equal_nan=True)
        jnp.array_equal(x, x), jnp.array_equal(x, v), jnp.array_equal(n, n, equal_nan=True)
        jnp.array_equiv(v, v[None]), jnp.array_equiv(x, u)
        jnp.nan_to_num(n, nan=2)
        jnp.exp(e), e + 1
        x / x.shape[0], x * (2.5 / x.shape[0]), x * x.shape[0] ** 0.5, x + (1.5 - x.shape[0] * 0.5)
        """,
    ),
    *rows(
        REALS + WEAK,
        """
        jnp.clip(x, 1, 2), jnp.clip(x, max=v), x.clip(y), jnp.clip(x, 2.5, 0.5)
        divmod(x, p), divmod(7, p), round(x, 1)
        jnp.ldexp(x, j - 1)
        jnp.i0(x)
        """,
    ),
    *rows(
        INEXACT,
        """
        x ** -2, x ** k, p ** j, 2.0 ** j
        jnp.logaddexp(x, y)
        jnp.maximum(x, y), jnp.minimum(x, v)
        """,
    ),
    *rows(FLOATS, "jnp.nextafter(x, y), jnp.spacing(p)\njnp.frexp(z)", smooth=False),
    *rows(SINGLE_AND_DOUBLE, "jnp.ldexp(z[:, None], jnp.array([-3000, -100, -1, 0, 100, 3000]))"),
    *rows(
        SINGLE_AND_DOUBLE,
        "n * b, b * n, b * np.inf, n * b[0], b * v\nz ** 0.5, z ** 2.0, z ** -1.0",
        smooth=False,
    ),
    *rows(BITS, "~x\njnp.packbits(x), jnp.packbits(t, -1, 'little'), jnp.packbits(x, 0)"),
    *rows(
        ("uint8",),
        """
        jnp.unpackbits(x), jnp.unpackbits(x, 0, 5, 'little')
        jnp.unpackbits(x, 1, -3), jnp.unpackbits(v, count=40)
        """,
    ),
    *rows(
        F32,
        """
        jnp.acos(f), jnp.asin(f), jnp.atan(f), jnp.atanh(f), jnp.asinh(f), jnp.acosh(p + 1)
        jnp.atan2(x, y), jnp.degrees(x), jnp.radians(x), jnp.mod(x, y), jnp.pow(p, y), jnp.true_divide(x, y)
        jnp.bitwise_invert(j), jnp.bitwise_not(j), jnp.bitwise_left_shift(j, k), jnp.bitwise_right_shift(j, k)
        x.view('int32'), x.view('uint8'), x.view('complex64'), j.view('int16').view('int32'), b.view('int8')
        jnp.astype(x, None), jnp.astype(j, 'float16', copy=True), jnp.copy(x), x.copy(), x.byteswap().view('uint32')
        jnp.float32(1), jnp.int8(x), jnp.bfloat16([1, 2]), jnp.bool_(0), jnp.complex64(j), jnp.uint16(3)
        jax.numpy_dtype_promotion('strict')(lambda: (x + 1, j / j, jnp.tri(3) * s, jnp.median(x)))()
        jax.numpy_rank_promotion('raise')(lambda: (x + s, x + v[None], jnp.linspace(v, w, 3)))()
        j * 2.5, b + 1, b * 1.0, j / k, x.astype('bfloat16') * x.astype('float16'), j.astype('uint8') + j.astype('int8')
        """,
    ),
    *rows(
        F32,
        """
        jnp.result_type(x, 1), jnp.result_type(1, 2.0), jnp.result_type('int8', 'uint8'), jnp.result_type(float), jnp.result_type(None)
        jnp.promote_types('int32', 'float16'), jnp.promote_types('uint64', 'int8'), jnp.promote_types(int, 'int8')
        jnp.issubdtype(jnp.bfloat16, jnp.floating), jnp.issubdtype(x.dtype, jnp.integer), jnp.issubdtype(bool, jnp.number)
        jnp.isdtype(x.dtype, 'real floating'), jnp.isdtype(j.dtype, ('bool', jnp.int32)), jnp.isdtype(b.dtype, 'numeric')
        jnp.iscomplexobj(x), jnp.isrealobj(1j), jnp.isscalar(s), jnp.isscalar(x), jnp.isscalar(1)
        jnp.finfo(jnp.bfloat16).eps, jnp.finfo(x).max, jnp.iinfo(jnp.int8).min, jnp.iinfo(j.dtype).max
        jnp.shape(x), jnp.ndim(1.0), jnp.size(t), jnp.size(t, -1), jnp.broadcast_shapes((3, 1), 4)
        x.shape, x.dtype, x.ndim, x.size, x.itemsize, x.nbytes, len(x), 2 in i, 5 in i
        x.tolist(), s.item(), x.item(3), j.tobytes(), float(s), int(k), complex(s), bool(k), [0, 7][k]
        repr(x), str(x), repr(e), repr(k), repr(jnp.array(1.0)), f"{s:.2f} {k} {j}", repr(jnp.arange(2000))
        """,
        traceable=False,
    ),
    *rows(
        REALS,
        """
        jnp.add.reduce(x), jnp.multiply.reduce(x, 1, keepdims=True), jnp.add.reduce(x, None, where=b, initial=1)
        jnp.maximum.reduce(x, 1), jnp.minimum.reduce(x, initial=1), jnp.subtract.reduce(x, 1)
        jnp.add.accumulate(x, 1), jnp.multiply.accumulate(v), jnp.maximum.accumulate(x), jnp.subtract.accumulate(v)
        jnp.add.outer(x, v), jnp.minimum.outer(v, w)
        jnp.add.at(v, i, 1, inplace=False), jnp.multiply.at(v, i, 2, inplace=False), jnp.maximum.at(v, i, s, inplace=False)
        jnp.logical_and.reduce(x), jnp.logical_or.reduce(x, 1), jnp.logical_xor.reduce(x, None)
        jnp.frompyfunc(lambda a, c: 2 * a - c, 2, 1).reduce(x, 1, initial=0, where=b)
        jnp.frompyfunc(lambda a, c: 2 * a - c, 2, 1).at(v, i, u[:5], inplace=False)
        jnp.frompyfunc(lambda a, c: (a + c, a * c), 2, 2)(x, v)
        """,
    ),
    *rows(
        REALS,
        "jnp.add.reduceat(u, jnp.array([0, 3, 2, 5]))\njnp.negative.at(v, i, inplace=False)",
        smooth=False,
    ),
    *rows(
        FLOATS,
        """
        jnp.logaddexp.reduce(x, 1), jnp.logaddexp2.accumulate(v)
        jnp.logaddexp2.reduce(t, 1, keepdims=True), jnp.logaddexp.reduce(x, 0, where=b)
        """,
    ),
    *rows(
        BITS,
        "jnp.bitwise_and.reduce(x), jnp.bitwise_or.reduce(x, 1), jnp.bitwise_xor.reduce(x, None)",
    ),
]
