"""Each row in the dtypes that it does not list: what JAX takes, spile takes, and gives the same.

Without `--full`, a fixed sample runs.
"""

import ast
import re
import zlib

from tests.ops.rows import FIXED
from tests.ops.table import LIBRARY_PARTS, ROWS
from tests.oracle import Raised, assert_same, outcome

KINDS = "bool uint8 int32 bfloat16 float32 complex64 key".split()
ONE_IN = 30

# Patterns of "dtype source", where spile refuses what JAX lets through, or has another answer.
DIFFERENCES = [
    r"key .*jnp\.is(pos|neg)inf",  # Keys are not numbers, as both say for `isinf`.
    r"bool .*rademacher",  # No boolean is -1.
    r"(bool|u?int\d+) .*select_and_\w+_add_p",  # The first operand is a tangent.
    r"bool .*(divide|fmod| / )",  # For False / False JAX has 0, and for True % False, 1.
    r"u?int\d+ jnp\.pow(er)?\(",  # To a negative power: see docs/library.md.
    r"complex64 jnp\.(max|min)\(n",  # JAX drops some of the NaNs.
    r"bool .*(frompyfunc|ragged_dot|dot_product_attention)",  # Both promote, at other places.
    r"(bool|u?int\d+) .*(vector_norm|custom_linear_solve)",  # JAX leaves the result an integer.
    r"bfloat16 .*owens_t|float32 .*BF16_BF16_F32",  # See docs/library.md.
    r"complex64 .*stats\.sem",  # A spread is real, as in SciPy.
    r"key (x\.dtype|lax\.dtype\(x\))$",  # Each library has its own object for that dtype.
]
PRELUDE = """
is_key = lambda a: hasattr(a, "aval") and jax.dtypes.issubdtype(a.dtype, jax.dtypes.prng_key)
as_key = lambda a: jax.random.wrap_key_data(jnp.stack([a, a + 1], -1))
"""


def pytest_generate_tests(metafunc):
    cases = {
        f"{kind} {part.source}": (part, kind)
        for row in ROWS
        for part in row.parts()
        for kind in KINDS
        if kind not in part.dtypes and set(part.names) - set(FIXED) and "z" not in part.names
    }
    known, is_full = re.compile("|".join(DIFFERENCES)), metafunc.config.getoption("full")
    chosen = [
        name
        for name in cases
        if not known.match(name) and (is_full or zlib.crc32(name.encode()) % ONE_IN == 0)
    ]
    metafunc.parametrize("part, kind", [cases[name] for name in chosen], ids=chosen)


def source_for(part, kind):
    """Arrays of keys cannot cross to the other process, so their words do, both ways."""
    if kind != "key":
        return part.source
    *statements, last = map(ast.unparse, ast.parse(part.source).body)
    made = [f"{name} = as_key({name})" for name in part.names if name not in FIXED]
    shown = f"jax.tree.map(lambda a: jax.random.key_data(a) if is_key(a) else a, ({last}))"
    return "\n".join([PRELUDE, *made, *statements, shown])


def types_of(result):
    if hasattr(result, "weak_type"):
        return result.value.shape, result.value.dtype
    items = result.values() if isinstance(result, dict) else result
    return list(map(types_of, items)) if isinstance(result, (tuple, list, dict)) else None


def test_takes_what_jax_takes(part, kind, oracle):
    source, inputs = source_for(part, kind), part.inputs("uint32" if kind == "key" else kind)
    expected = oracle.outcome(source, jit=part.traceable, **inputs)
    if type(expected) is Raised:
        return
    actual = outcome(source, inputs, jit=part.traceable)
    assert type(actual) is not Raised, actual.message
    assert types_of(actual) == types_of(expected)
    # Elsewhere whole numbers are poles and singular matrices, and bfloat16 rounds at other places.
    if kind == "key" or (part in LIBRARY_PARTS and kind != "bfloat16"):
        assert_same(actual, expected, 10 * part.tolerance, weak_types=False)
