"""Statements that aim at one kind of fault each, which the general ones reach too seldom."""

from spile._impl.base.dtypes import FLOATS, INTEGERS, float32, int32
from spile._impl.ir.sizes import is_static
from tests.fuzz.builder import Kind, require
from tests.fuzz.inputs import LINKS, STENCILS
from tests.fuzz.operations import REALS, computed_index, gather, operation, scatter, window

RELATIONS = "< <= > >= < >= == !=".split()


@operation(0.5)
def scatter_numbers(b):
    """One number at a time, which is where a branch takes the place of the clamps."""
    x = b.pick(REALS, rank=1)
    require(b.has_elements(x.shape))
    shape = b.shape(1)
    index = ", ".join(str(computed_index(b, shape, n)) for n in x.shape)
    method = b.choice("set", "add")
    kind = Kind.ROUNDED if method == "add" else Kind.EXACT
    b.let(f"{x}.at[{index}].{method}({b.of_type(shape, x.dtype)}, mode='drop')", kind)


@operation(0.5)
def update_each_row(b):
    x = b.pick(REALS, rank=2)
    require(b.has_elements(x.shape))
    index = computed_index(b, x.shape[:1], x.shape[1])
    update = f"lambda row, i: (row + row).at[i].{b.choice('set', 'max')}(1)"
    b.let(f"jax.vmap({update})({x}, {index})", Kind.KINKED)


@operation(1)
def reduce_masked(b):
    """Masks of several comparisons with iotas, which become the bounds of loops."""
    x = b.pick(REALS, rank=1, kind=Kind.KINKED)

    def iota():
        counting = f"lax.broadcasted_iota('int32', {x}.shape, {b.axis(x)})"
        return b.choice(
            counting, counting, f"({counting} + 3)", f"(2 * {counting} - 5)", f"(99 - {counting})"
        )

    def comparison():
        shape = b.choice((), (), tuple(b.choice(1, n) for n in x.shape))
        data = f"{b.of_type(shape, int32)} * {b.choice(1, max(map(b.concrete, x.shape)) // 8)}"
        sides = b.rng.sample([iota(), b.choice(data, data, iota(), "17")], 2)
        return f"{b.choice('', '', '~')}({f' {b.choice(*RELATIONS)} '.join(sides)})"

    mask = b.choice(" & ", " & ", " | ").join(comparison() for _ in range(b.choice(1, 1, 2, 3)))
    mask, axes = b.let(f"jnp.broadcast_to({mask}, {x}.shape)"), b.axes(x)
    kept = f"jnp.where({mask}, {x}, 0)"
    lowest = "-np.inf" if x.dtype in FLOATS else f"np.iinfo({x}.dtype).min"
    options = [
        f"lax.reduce_sum({kept}, {axes})",
        f"lax.reduce_sum(jnp.where({mask}, 0, {x}), {axes})",
        f"lax.reduce_sum({kept} * {b.choice(x, kept, 2)} - {b.choice(kept, kept, x)}, {axes})",
        f"lax.reduce_max(jnp.where({mask}, {x}, np.array({lowest}, {x}.dtype)), {axes})",
        f"{mask}.{b.choice('sum', 'any', 'all')}({axes})",
    ]
    b.let(b.choice(*options), Kind.ROUNDED)


@operation(1)
def shift_by_data(b):
    x = b.pick(rank=1)
    require(b.has_elements(x.shape))
    axis, shift = b.axis(x), f"{b.of_type((), int32)} * {b.choice(1, 7, 16)}"
    padded = f"jnp.concatenate([{x}, jnp.flip({x}), {x}], {axis})"
    window = f"lax.dynamic_slice_in_dim({padded}, {shift}, {x}.shape[{axis}], {axis})"
    b.let(b.choice(f"jnp.roll({x}, {shift}, {axis})", window))


@operation(1.5)
def fill_rows(b):
    """A loop over rows, whose steps may or may not be independent."""
    x = b.pick({float32, int32}, rank=1)
    require(b.has_elements(x.shape))
    rows = [b.choice("i", "i", "i + 1", "i - 1", "i // 2", "-i", "2 * i", "3") for _ in range(2)]
    read = b.choice(f"y[{rows[0]}]", f"y[{rows[0]}]", f"{x}[i]", "y.max(0)")
    step = f"lambda i, y: y.at[{rows[1]}].{b.choice('set', 'set', 'add')}(2 * {read} + 1)"
    b.let(f"lax.fori_loop({b.choice(0, 1, -2)}, {b.choice(3, 6)}, {step}, {x})", Kind.ROUNDED)


@operation(1)
def last_state(b):
    x = b.pick({float32, int32})
    step = f"lambda y, _: (y + {x}, {b.choice(f'y + {x}', f'y + {x}', 'y')})"
    states = f"lax.scan({step}, {x}, length=3, reverse={b.chance(0.2)})[1]"
    b.let(f"{states}[{b.choice(-1, -1, -1, 1)}]", Kind.ROUNDED)


@operation(1)
def march(b):
    x = b.pick({float32}, rank=1)
    require(is_static(*x.shape) and x.shape[0] > 6 and b.has_elements(x.shape))
    b.let(f"march({b.choice(*STENCILS)!r}, {x}, {b.choice(4, 5, 9)})", Kind.ROUNDED)


@operation(1.5)
def loop_of_routines(b):
    """Some axes of its state are a batch to the routine, and some are not."""
    x = b.pick({float32}, rank=2)
    require(is_static(*x.shape) and b.has_elements(x.shape) and x.shape[-1] <= 40)
    require(b.size(x.shape) * x.shape[-1] <= b.max_elements)
    own, shared = (b.choice("y", f"{x}", f"{x}[0]") for _ in range(2))
    matrix = (
        f"({own}[..., None] * {own}[..., None, :] / 99 + 3 * jnp.eye({x.shape[-1]}, dtype='f4'))"
    )
    routines = [
        f"jnp.linalg.solve({matrix}, y[..., None])[..., 0]",
        f"jnp.linalg.cholesky({matrix})[..., -1, :]",
        f"jnp.fft.fft({own}, axis={b.choice(-1, -1, 0)}).real / {b.size(x.shape)}",
    ]
    step = f"lambda _, y: jnp.sin(y + {shared} + {b.choice(*routines)})"
    count = b.choice(2, 3, f"{b.of_type((), int32)} % 4")
    b.let(f"lax.fori_loop(0, {count}, {step}, {x})", Kind.ROUNDED)


def index(b):
    b.choice(scatter_numbers, scatter_numbers, update_each_row, scatter, gather, window)(b)


def accumulate(b):
    """The terms have one sign, and often one value, so that rounding errors add up."""
    length, columns = b.choice(5000, 100_003, 1_000_000, 3_000_017), b.choice(1, 1, 1, 2, 7, 40)
    rows = max(length // columns, 5000)
    source = b.new_input((b.choice(1, 1, 7),), b.dtype())
    x = b.let(f"jnp.resize(0.1 + abs({source}), ({rows}, {columns}))", Kind.ROUNDED)
    x = b.let(f"lax.optimization_barrier({x})") if b.chance(0.7) else x
    bins = b.choice(1, 4, 100)
    by_scatter = [
        f"jax.ops.segment_sum({x}, jnp.arange({rows}) % {bins}, {bins})",
        f"jnp.bincount(jnp.arange({x}.size) % {bins}, {x}.ravel(), length={bins})",
    ]
    options = [
        f"lax.cumsum({x}, 0, reverse={b.chance(0.3)})",
        f"jnp.cumsum({x})",
        f"jnp.cumsum({x}.T, 1)",
        f"jnp.vdot({x}, {x})",
        f"{x}[:, 0] @ {x}",
        f"{x}.T @ {x}",
        f"{x}.sum(0), {x}.sum(1), {x}.sum()",
        f"lax.reduce_window({x}, 0.0, lax.add, ({rows // 3}, 1), ({rows // 7}, 1), 'VALID')",
        f"jnp.convolve({x}.ravel(), {x}.ravel()[20:], 'valid')",
        *by_scatter * (source.dtype == float32),  # No wider float is at hand for a float64.
    ]
    b.let(b.choice(*options), Kind.ROUNDED)


def idle_batch_elements(b):
    """A mapped loop in which some batch elements, or all, are idle and outside of its domain."""
    shape = b.choice((2,), (3,), (5,), (2, 3), (3, 1))
    x, own = (b.new_input(shape, float32) for _ in range(2))
    shared = b.new_input((), float32)
    bend = b.choice("jnp.sqrt", "jnp.log", "lambda y: y ** -0.5")
    options = f"{bend}, {b.choice(0, 0, 1, 9)}, branches={b.chance(0.3)}, taps={b.chance(0.2)}"
    b.let(f"shrink_each({x}, {own}, {shared}, {options})", Kind.ROUNDED)


def long_chain(b):
    x = b.pick({float32, int32}, rank=1)
    require(is_static(*x.shape) and x.shape[0] > 6 and b.size(x.shape) <= 20_000)
    if x.dtype in FLOATS and b.chance(0.4):
        count = b.choice(40, 300, 400)
        flat = f"jnp.resize({x}, {count * b.choice(3, 100, 1000, 1000)})"
        return b.let(f"sum((part * part).sum() for part in pieces({flat}, {count}))", Kind.ROUNDED)
    links = b.rng.sample(LINKS, b.choice(1, 2, 6))
    call = f"chain({x}, {b.of_type((), int32)}, {links}, {b.choice(12, 40, 150)})"
    return b.let(call, Kind.EXACT if x.dtype in INTEGERS else Kind.ROUNDED)


def foreign_primitive(b):
    x = b.pick(FLOATS)
    body = "lambda _, v: jnp.sin(foreign_half(v))"
    b.let(f"lax.fori_loop(0, {b.of_type((), int32)} % 5, {body}, {x})", Kind.ROUNDED)
