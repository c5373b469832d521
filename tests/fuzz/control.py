"""The statements of random programs that hold other statements: loops, branches and calls."""

import contextlib

from spile._impl.base import dtypes
from spile._impl.base.dtypes import bool_, int32
from tests.fuzz.builder import Kind, Rejected, require
from tests.fuzz.operations import OPERATIONS, operation, scatter, window

MAX_DEPTH = 2
MAX_STEPS = 40


def listed(values):
    return "".join(f"{x}, " for x in values)


def some(b, most):
    require(b.depth < MAX_DEPTH)
    return [b.pick() for _ in range(b.rng.randint(1, most))]


def parameters_like(b, values, exact=False):
    return [b.variable(x.shape, x.dtype, exact and x.exact) for x in values]


def fill(b):
    b.grow(OPERATIONS, b.rng.randint(1, 5))


def successor(b, old):
    """A value of the type of `old`: an update of it, a mixture with it, or any other."""
    with contextlib.suppress(Rejected):
        if old.ndim and b.chance(0.35):
            return b.choice(scatter, window)(b, old)
    new = b.existing(lambda x: (x.shape, x.dtype) == (old.shape, old.dtype) and x != old)
    if new and b.chance(0.7):
        return (
            b.let(f"lax.sin({new})", Kind.ROUNDED)
            if new.dtype in dtypes.FLOATS and b.chance(0.5)
            else new
        )
    with contextlib.suppress(Rejected):
        if old.dtype in dtypes.NUMBERS and b.chance(0.85):
            total = b.convert(b.let(f"{b.pick(dtypes.NUMBERS)}.sum()", Kind.ROUNDED), old.dtype)
            term = f"lax.sin({total}.real)" if old.is_inexact_type else total
            return b.let(f"{b.choice(old, f'jnp.flip({old})')} + {term}", Kind.ROUNDED)
    return old


@operation(4)
def scan(b):
    carried, rows = some(b, 3), []
    if b.chance(0.7):
        rows = [b.pick(rank=1)]
        require(b.concrete(rows[0].shape[0]) <= MAX_STEPS // 4**b.depth)
        require(b.has_elements(rows[0].shape[:1]))  # Without `jit`, a scan needs a step.
    length = f"{rows[0]}.shape[0]" if rows else b.choice(1, 2, 3, 5)
    carry = parameters_like(b, carried)
    row = [b.variable(x.shape[1:], x.dtype, x.exact) for x in rows]
    stacked = []

    def write():
        fill(b)
        new = [successor(b, x) for x in carry]
        stacked.extend(b.pick() for _ in range(b.choice(0, 1, 1, 2)))
        return f"({listed(new)}), ({listed(stacked)})"

    body = b.function([*carry, *row], write)
    options = f"{length}, reverse={b.chance(0.3)}, unroll={b.choice(1, 1, 1, 2)}"
    operands = f"({listed(carried)}), ({listed(rows)})"
    call = f"lax.scan(lambda c, x: {body.name}(*c, *x), {operands}, {options})"
    b.let(f"sum({call}, ()){'[0]' * (len(carry + stacked) == 1)}", Kind.ROUNDED, [body])


@operation(2.5)
def loop(b):
    """A count that is data makes a `while`, whose batch elements end at different steps."""
    carried = some(b, 3)
    carried += carried[:1] * b.choice(0, 0, 1, 2)  # Carries of one type can pass their values on.
    count = b.choice(0, 1, 3, 4) if b.chance(0.3) else f"{b.of_type((), int32)} % 5"
    step, carry = b.variable((), int32), parameters_like(b, carried)

    def write():
        fill(b)
        return f"({listed([successor(b, x) for x in carry])})"

    body = b.function([step, *carry], write)
    adapted = f"lambda i, c: {body.name}(jnp.int32(i), *c)"
    call = f"lax.fori_loop(0, {count}, {adapted}, ({listed(carried)}))"
    b.let(call + "[0]" * (len(carry) == 1), Kind.ROUNDED, [body])


@operation(3)
def branch(b):
    operands, count = some(b, 2), b.choice(2, 2, 3)
    known = b.chance(0.15)
    which = (
        f"jnp.int32({b.choice(0, 1, 7)})" if known else b.of_type((), int32 if count > 2 else bool_)
    )

    def one_branch():
        given = parameters_like(b, operands, exact=True)

        def write():
            if b.chance(0.8):
                fill(b)
            return listed([successor(b, x) for x in given]).rstrip(", ")

        return b.function(given, write)

    branches = [one_branch() for _ in range(count)]
    names = listed(function.name for function in branches)
    call = f"lax.switch({which}, [{names}], " if count > 2 else f"lax.cond({which}, {names}"
    b.let(f"{call}{listed(operands)})", Kind.ROUNDED, branches)


@operation(1.5)
def call(b):
    operands = some(b, 2)

    def write():
        fill(b)
        return str(b.locals[-1])

    body = b.function(parameters_like(b, operands, exact=True), write)
    b.let(
        f"jax.{b.choice('jit', 'checkpoint')}({body.name})({listed(operands)})",
        Kind.ROUNDED,
        [body],
    )


@operation(1.5)
def mutate(b):
    """A reference that a loop and a branch write to, and whose earlier value is read afterwards."""
    x = b.pick(dtypes.FLOATS | {int32}, rank=1)
    require(b.has_elements(x.shape))
    count = b.choice(2, f"{b.of_type((), int32)} % 4")
    b.let(f"mutated({x}, {b.of_type((), int32)}, {count}, {b.of_type((), bool_)})", Kind.ROUNDED)


@operation(1.5)
def map_rows(b):
    """An inner `vmap`, which makes batched loops and branches beside unbatched code, or a `map`."""
    require(b.depth < MAX_DEPTH)
    x = b.pick(rank=1)
    axis = b.axis(x)
    require(b.has_elements([x.shape[axis]]))
    row = b.variable(x.shape[:axis] + x.shape[axis + 1 :], x.dtype, x.exact)
    limit = b.max_elements

    def write():
        b.max_elements = max(limit // b.concrete(x.shape[axis]), 1)
        try:
            fill(b)
        finally:
            b.max_elements = limit
        return str(b.locals[-1])

    body = b.function([row], write)
    is_short = b.concrete(x.shape[axis]) <= MAX_STEPS // 4**b.depth
    if is_short and b.chance(0.5):
        b.let(f"lax.map({body.name}, jnp.moveaxis({x}, {axis}, 0))", Kind.ROUNDED, [body])
    else:
        b.let(f"jax.vmap({body.name}, {axis})({x})", Kind.ROUNDED, [body])
