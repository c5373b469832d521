"""The first-order statements of random programs. Each function adds one, or a few."""

import numpy as np

from spile._impl.base.dtypes import (
    ALL,
    COMPLEXES,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    UNSIGNED,
    bool_,
    complex64,
    complex128,
    float32,
    float64,
    int32,
    uint32,
)
from spile._impl.ir.sizes import is_static
from tests.fuzz.builder import Kind, require

EXACT, ROUNDED, KINKED, JUMPS, INVARIANT = Kind
REALS, BITS, WIDE = INTEGERS | FLOATS, INTEGERS | {bool_}, {float32, float64}
LAPACK = WIDE | {complex64, complex128}

OPERATIONS = {}  # With how often each is chosen.
TEMPLATES = []


def operation(weight):
    def register(function):
        OPERATIONS[function] = weight
        return function

    return register


def from_template(b, among, kind, template, allowed):
    require(allowed(b))
    x = b.pick(among, kind=kind)
    partners = {name: b.partner(x, kind) for name in "yz" if f"{{{name}}}" in template}
    b.let(template.format(x=x, **partners), kind)


def table(weight, *rows, allowed=lambda b: True):
    """Each row has the dtypes of `x`, a kind, and templates in `x` and its partners `y` and `z`."""
    choices = [(among, kind, text, allowed) for among, kind, *texts in rows for text in texts]
    TEMPLATES.extend(choices)
    operation(weight)(lambda b: from_template(b, *b.choice(*choices)))


def calls(names, arguments):
    return [f"lax.{name}({arguments})" for name in names.split()]


table(
    14,
    (NUMBERS, EXACT, "{x} + {y}", "{x} + {y}", "{x} - {y}", "{y} - {x}", "-{x}"),
    (NUMBERS, ROUNDED, "{x} * {y}", "{x} * {y} + {z}", "{z} - {x} * {y}", "{x} * {y} - {z}"),
    (REALS, KINKED, "jnp.maximum({x}, {y})", "jnp.minimum({x}, {y})", "abs({x})"),
    (INEXACT, ROUNDED, "{x} / (2 + abs({y} * {y}))", "{x} * 0.3", "lax.square({x})"),
)
table(  # What the rewrites look for.
    5,
    (
        REALS,
        EXACT,
        "{x} * 1",
        "{x} + 0",
        "{x} - 0",
        "{x} + -{y}",
        "-{x} + {y}",
        "{x} - -{y}",
        "-(-{x})",
    ),
    (
        FLOATS,
        EXACT,
        "{x} + 0.0",
        "{x} * -1",
        "{x} + -0.0",
        "{x} - -0.0",
        "-0.0 - {x}",
        "0 - {x}",
        "{x} * 0",
    ),
    (FLOATS, EXACT, "{x} / 4", "{x} / -0.5", "{x} / 3", "{x} - {x}"),
    (ALL, EXACT, "jnp.where(True, {x}, {y})", "jnp.where(jnp.zeros({x}.shape, bool), {x}, {y})"),
    (ALL, EXACT, "jnp.ones_like({x})", "jnp.zeros_like({x})", "jnp.broadcast_to({y}, {x}.shape)"),
)
table(  # The same, for rewrites that a transformation would hide.
    1,
    (WIDE, ROUNDED, *[f"jnp.resize({{x}}, 300).at[7:9].{f}(3)" for f in ("divide", "power")]),
    (INTEGERS, EXACT, "(lambda s: lax.cond(s > 0, lambda: s + 1, lambda: -s))({x}.sum())"),
    allowed=lambda b: not b.transforms and not b.is_symbolic,
)
table(
    7,
    (FLOATS, ROUNDED, *calls("sin cos tanh logistic atan asinh erf erfc cbrt", "{x}")),
    (FLOATS, ROUNDED, *calls("exp exp2 expm1 sinh cosh", "{x} / (1 + {x} * {x} / 16)")),
    (FLOATS, ROUNDED, *calls("log log1p sqrt rsqrt acosh", "1.5 + {x} * {x}")),
    (FLOATS, ROUNDED, *calls("asin acos atanh tan erf_inv", "{x} / (1 + {x} * {x})")),
    (FLOATS, ROUNDED, "lax.atan2({x}, 0.5 + {y} * {y})", "(1 + {x} * {x}) ** jnp.sin({y})"),
    (FLOATS, ROUNDED, "jnp.logaddexp({x}, {y})", "jax.nn.softplus({x})", "jax.nn.gelu({x})"),
    (FLOATS, ROUNDED, "jax.nn.gelu({x}, False)"),
    (FLOATS, ROUNDED, *calls("bessel_i0e bessel_i1e", "{x}")),
    (FLOATS, ROUNDED, *calls("lgamma digamma", "3 + {x} * {x}"), "lax.polygamma(1, 1 + {x} * {x})"),
    (FLOATS, ROUNDED, "{x} ** 2.0", "(1 + abs({x})) ** 0.5", "(1 + abs({x})) ** -1.0"),
    (NUMBERS, ROUNDED, "{x} ** 2", "{x} ** 3"),
    (
        COMPLEXES,
        ROUNDED,
        *calls("exp sin cosh tanh log1p expm1 atan asinh", "{x} / (2 + abs({x}) ** 2)"),
    ),
    (COMPLEXES, ROUNDED, *calls("log sqrt rsqrt abs", "2 + {x} / (2 + abs({x}) ** 2)")),
    (COMPLEXES, EXACT, *calls("real imag conj", "{x}")),
    (WIDE, EXACT, "lax.complex({x}, {y})"),
)
table(
    7,
    (REALS, JUMPS, "{x} < {y}", "{x} <= {y}", "{x} > 0", "{x} >= {y}", "lax.sign({x})"),
    (ALL, JUMPS, "{x} == {y}", "{x} != {y}"),
    (REALS, JUMPS, "lax.rem({x}, {y})", "jnp.where({x} > {y}, {x}, {z})"),
    (REALS, KINKED, "lax.clamp(jnp.broadcast_to({y}, {x}.shape), {x}, 2 + jnp.zeros_like({x}))"),
    (FLOATS, KINKED, "jax.nn.relu({x})"),
    (FLOATS, JUMPS, *calls("floor ceil round is_finite", "{x} + {x}"), "jnp.round({x})"),
    (FLOATS, JUMPS, "lax.nextafter(*lax.stop_gradient(({x}, {y})))"),
    (INTEGERS, EXACT, "lax.div({x}, {y})", "{x} // 3", "{x} % 5", "{x} // {y}", "{x} // 8"),
    (INTEGERS, EXACT, *calls("shift_left shift_right_logical shift_right_arithmetic", "{x}, {y}")),
    (INTEGERS, EXACT, *calls("population_count clz", "{x}")),
    (BITS, EXACT, "{x} & {y}", "{x} | {y}", "{x} ^ {y}", "~{x}"),
    (ALL, EXACT, "lax.stop_gradient({x})", "lax.optimization_barrier({x})"),
    (ALL, EXACT, "jax.ad_checkpoint.checkpoint_name({x}, 'kept')"),
)


table(  # They expand into loops, which take long to compile.
    0.3,
    (WIDE, ROUNDED, *calls("igamma igammac zeta", "2.5, 1 + {x} * {x}")),
    (WIDE, ROUNDED, "lax.betainc(2.5, 1.5, 1 / (2 + {x} * {x}))"),
)


table(  # Compiled code calls the host. None of these has a derivative, or takes a symbolic size.
    0.7,
    (ALL, EXACT, "jax.pure_callback(np.flip, {x}, {x}, vmap_method='sequential')"),
    (ALL, EXACT, "jax.experimental.io_callback(np.flip, {x}, {x})", "call_host(np.flip, {x})"),
    (REALS, EXACT, "through_collectives({x})"),
    allowed=lambda b: not (b.transforms or b.is_symbolic or b.depth),
)
table(
    1,
    (FLOATS, KINKED, "lax.reduce_window({x}.ravel(), np.inf, lax.min, (2,), (1,), 'SAME')"),
    (ALL, EXACT, "jax.device_put({x}, jax.devices()[0])", "watched({x})"),
    (FLOATS, ROUNDED, "halved_by_solving({x})"),
)
table(
    0.6,
    (FLOATS, ROUNDED, "doubled_linearly({x})", "jax.grad(lambda v: (v * v).sum() / 4)({x})"),
)
table(0.3, (FLOATS, EXACT, "custom_negative({x})"), allowed=lambda b: "grad" not in b.transforms)
table(0.3, (FLOATS, ROUNDED, "custom_sine({x})"), allowed=lambda b: "jvp" not in b.transforms)


@operation(3)
def convert(b):
    b.convert(b.pick(), b.dtype())


@operation(0.7)
def bitcast(b):
    x = b.pick(REALS, kind=JUMPS)
    same_width = {dtype for dtype in INTEGERS if dtype.itemsize == x.dtype.itemsize}
    # NaN has many bit patterns, and arithmetic may give any of them.
    b.let(
        f"lax.bitcast_convert_type(jnp.where({x} == {x}, {x}, 0), '{b.dtype(same_width)}')", JUMPS
    )


@operation(3)
def select(b):
    x = b.pick()
    y = b.of_type(x.shape, x.dtype, other_than=x)
    if b.chance(0.8):
        return b.let(f"jnp.where({b.partner(x, dtype=bool_)}, {x}, {y})")
    which = b.of_type(b.choice((), x.shape), int32)
    return b.let(f"lax.select_n({which} % 3, {x}, {y}, {b.of_type(x.shape, x.dtype)})")


@operation(1.5)
def generate(b):
    x = b.pick(NUMBERS, rank=1)
    axis = b.axis(x)
    table = [b.choice(0, 1, 2, 5) for _ in range(min(b.concrete(x.shape[-1]), 80))]
    options = [
        f"{x} + lax.broadcasted_iota('int32', {x}.shape, {axis}).astype({x}.dtype) % 7"
        if x.dtype in REALS
        else f"{x} + lax.broadcasted_iota({x}.dtype, {x}.shape, {axis})",
        f"{x} + jnp.asarray({x}.shape[{axis}] % 100, {x}.dtype)",
    ]
    if is_static(x.shape[-1]):
        options += [f"{x} + np.resize(np.array({table[:7]}, {x}.dtype), {x}.shape[-1])"] * 2
    b.let(b.choice(*options))


@operation(1)
def draw(b):
    x, key = b.pick(), f"jax.random.key({b.of_type((), uint32)})"
    key = b.choice(key, f"jax.random.split({key}, 3)[1]", f"jax.random.fold_in({key}, 7)")
    if b.chance(0.3):
        return b.let(f"jax.random.bits({key}, {x}.shape, '{b.dtype(UNSIGNED)}')")
    sampler, kind = b.choice(("uniform", EXACT), ("normal", ROUNDED))
    return b.let(f"jax.random.{sampler}({key}, {x}.shape, '{b.dtype(WIDE)}')", kind)


@operation(4)
def transpose(b):
    x = b.pick(rank=2)
    for _ in range(b.choice(1, 1, 2)):
        x = b.let(f"{x}.transpose({b.rng.sample(range(x.ndim), x.ndim)})")


@operation(4)
def reshape(b):
    x = b.pick()
    for _ in range(b.choice(1, 1, 2)):
        axis = b.rng.randint(0, x.ndim)
        before, after = f"*{x}.shape[:{axis}]", f"*{x}.shape[{axis + 1}:]"
        options = [f"{x}.size", f"{x}.shape[::-1]", f"({before}, 1, *{x}.shape[{axis}:])"]
        if axis < x.ndim - 1:
            merged = f"{x}.shape[{axis}] * {x}.shape[{axis + 1}]"
            options += [f"({before}, {merged}, *{x}.shape[{axis + 2}:])"] * 2
        for factor in (2, 3, 4):
            if axis < x.ndim and is_static(x.shape[axis]) and x.shape[axis] % factor == 0:
                parts = b.rng.sample([str(factor), f"{x}.shape[{axis}] // {factor}"], 2)
                options.append(f"({before}, {', '.join(parts)}, {after})")
        x = b.let(f"{x}.reshape({b.choice(*options)})")


@operation(2.5)
def broadcast(b):
    x = b.pick()
    for _ in range(b.choice(1, 1, 2)):
        axis, like = b.rng.randint(0, x.ndim), b.pick(rank=1)
        size = b.choice(2, 3, f"{like}.shape[{b.axis(like)}]")
        shape = f"(*{x}.shape[:{axis}], {size}, *{x}.shape[{axis}:])"
        x = b.let(f"lax.broadcast_in_dim({x}, {shape}, {[d + (d >= axis) for d in range(x.ndim)]})")


def slices(b, x):
    """An index of slices, as source."""
    usual = [":", ":", ":", "1:", ":-1", "::-1"]
    rare = ["1:-1", "::2", "1::3", ":2", "-3:", "::-2", "2:1"]
    parts = [
        b.choice(*usual, *rare * is_static(n), *["0", "-1"] * b.has_elements([n])) for n in x.shape
    ]
    return ", ".join(parts)


@operation(4)
def cut(b):
    x = b.pick(rank=1)
    b.let(f"{x}[{slices(b, x)}]")


@operation(2)
def stencil(b):
    x = b.pick(NUMBERS, rank=1)
    axis = b.axis(x)
    require(is_static(x.shape[axis]))
    lead = ":, " * axis
    rolled = f"jnp.roll({x}, 1, {axis}) - jnp.roll({x}, {b.choice(-1, -2, 5)}, {axis})"
    b.let(b.choice(rolled, f"{x}[{lead}1:] - {x}[{lead}:-1]", f"{x} + jnp.flip({x}, {axis})"))


@operation(1.5)
def stencil_in_stages(b):
    x = b.pick(REALS, rank=1)
    axis = b.choice(0, b.axis(x))
    require(is_static(x.shape[axis]) and x.shape[axis] > 6)
    edge = lambda: b.choice(-1, 0, 0, 1, 1, 2, 5)
    stages = [(edge(), edge(), b.choice(1, 2)) for _ in range(b.choice(1, 2, 3))]
    require(x.shape[axis] > 4 * len(stages))
    b.let(f"stencil_stages({x}, {axis}, {stages})", EXACT if x.dtype in INTEGERS else ROUNDED)


@operation(3)
def join(b):
    x = b.pick(rank=1)
    axis = b.axis(x)
    shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (x.shape[axis], 1, *b.shape(1))]
    parts = [x, *[b.of_type(b.choice(*shapes), x.dtype) for _ in range(b.choice(1, 1, 2, 4))]]
    b.rng.shuffle(parts)
    b.let(f"lax.concatenate([{', '.join(map(str, parts))}], {axis})")


@operation(2)
def pad(b):
    x = b.pick(rank=1)
    edges = [
        (b.choice(0, 0, 1, 3, -crop), b.choice(0, 0, 2, -crop), b.choice(0, 0, 0, 1, 2))
        for crop in [int(is_static(n) and n > 1) for n in x.shape]
    ]
    b.let(f"lax.pad({x}, {b.of_type((), x.dtype)}, {edges})")


def tamed(b, name, x):
    """The operand of a reduction. A product's factors stay near 1, so that it stays in range."""
    if name != "prod" or x.dtype not in INEXACT:
        return x
    require(is_static(*x.shape) or not b.is_differentiated)  # As in JAX, that needs the length.
    return f"1 + lax.sin({x}.real) / 8"


@operation(8)
def reduce(b):
    name, among, kind = b.choice(
        *[("sum", NUMBERS, ROUNDED)] * 5,
        *[(name, REALS, KINKED) for name in ("max", "min")],
        *[(name, BITS, EXACT) for name in ("and", "or", "xor")],
        ("prod", NUMBERS, ROUNDED),
    )
    x = b.pick(among, rank=1, kind=kind)
    operand = tamed(b, name, x)
    for _ in range(b.choice(1, 1, 2)):  # Several reductions of one value may share a loop nest.
        axes = b.axes(x)
        total = b.let(f"lax.reduce_{name}({operand}, {axes})", kind)
    if b.chance(0.4) and total.dtype == x.dtype != bool_:
        b.let(f"{x} - jnp.expand_dims({total}, {axes})")


@operation(1.5)
def locate(b):
    x = b.pick(REALS, rank=1, kind=JUMPS)
    axis = b.axis(x)
    require(b.has_elements([x.shape[axis]]))
    b.let(f"lax.{b.choice('argmax', 'argmin')}({x}, {axis}, 'int32')", JUMPS)


@operation(1)
def same_bits_everywhere(b):
    """However often fusion computes a value, its maximum is among its elements."""
    x = b.pick(FLOATS, rank=1)
    axis = b.axis(x)
    require(b.has_elements([x.shape[axis]]))
    b.let(f"(({x} == {x}.max({axis}, keepdims=True)) | ({x} != {x})).any({axis})", INVARIANT)


@operation(1)
def normalise(b):
    x = b.pick(FLOATS, rank=1)
    b.let(f"jax.nn.{b.choice('softmax', 'log_softmax', 'logsumexp')}({x}, {b.axis(x)})", ROUNDED)


@operation(2)
def cumulate(b):
    name, kind = b.choice(
        *[("sum", ROUNDED)] * 2, ("prod", ROUNDED), ("max", KINKED), ("min", KINKED)
    )
    x = b.pick(NUMBERS if kind is ROUNDED else REALS, rank=1, kind=kind)
    operand = tamed(b, name, x)
    b.let(f"lax.cum{name}({operand}, {b.axis(x)}, reverse={b.chance(0.3)})", kind)


@operation(1)
def sort(b):
    x = b.pick(REALS, rank=1, kind=JUMPS)
    b.let(f"jnp.{b.choice('sort', 'argsort')}({x}, {b.axis(x)}, descending={b.chance(0.3)})", JUMPS)


def computed_index(b, shape, extent):
    """Integers of any type, near and past the ends of an axis, that the compiler knows a part of.

    It sees through iotas, clamps, slices and gathers, and drops the checks that they make needless.
    """
    dtype, extent = b.choice(int32, int32, b.dtype(INTEGERS)), b.concrete(extent)
    data, top = b.of_type(shape, dtype), int(np.iinfo(dtype).max)
    if len(shape) != 1 or not b.has_elements(shape):
        return b.let(f"jnp.clip({data}, 0, {min(max(extent + b.choice(-2, -1, 0), 0), top)})")
    count, length = f"{data}.shape[0]", max(extent + b.choice(-1, 0, 0, 0, 1, 10), 1)
    counting = f"lax.iota('int32', {count}).astype('{dtype}')"
    table = f"jnp.arange({min(length, top)}, dtype='{dtype}')"
    far = f"{data} * {min(b.choice(1, 13, extent // 5 + 1, 10**7), top)}"
    options = [
        f"{counting} + {min(max(extent - b.concrete(shape[0]) + b.choice(-1, 0, 1), 0), top)}",
        f"{counting} * {b.choice(1, 2, 3)} - {b.choice(0, 1, 2)}",
        f"{counting}[::-1]",
        f"{counting} + {b.of_type((), dtype)}",
        f"jnp.clip({far}, 0, {min(length - 1, top)})",
        f"jnp.minimum({counting}, {min(length - 1, top)})",
        f"{table}[{far}]",
        f"{table}[{far}]",
        f"{table}.at[{far}].get(mode='fill', fill_value={min(extent, top)})",
    ]
    if is_static(*shape) and shape[0] <= min(length, top):
        start = f"{b.of_type((), int32)} * {extent // 5 + 1}"
        options += [f"lax.dynamic_slice({table}, [{start}], [{count}])"] * 3
    return b.let(b.choice(*options))


def positions(b, x):
    """An index of integer arrays and slices, as source. Some of the integers are out of range."""
    require(b.has_elements(x.shape))
    shape, chosen = b.choice((), (), b.shape(1), b.shape(1), b.shape(2)), b.axes(x)
    if b.chance(0.4):
        indices = {axis: computed_index(b, shape, x.shape[axis]) for axis in chosen}
        return ", ".join(str(indices.get(axis, ":")) for axis in range(x.ndim))
    indices = [b.of_type(shape, b.choice(int32, int32, b.dtype(INTEGERS))) for _ in chosen]
    spread = [
        f"{i} * 13 % {x}.shape[{axis}]" if i.dtype == int32 and b.chance(0.5) else str(i)
        for i, axis in zip(indices, chosen)
    ]
    return ", ".join(
        spread[chosen.index(axis)] if axis in chosen else ":" for axis in range(x.ndim)
    )


@operation(4)
def gather(b):
    x = b.pick(rank=1)
    options = b.choice("mode='clip'", "mode='fill', fill_value=1")
    b.let(f"{x}.at[{positions(b, x)}].get({options})")


@operation(6)
def scatter(b, x=None):
    """Returns the updated array. `x` itself may be read again, or be the source of the update."""
    x = x or b.pick(rank=1)
    by_slices = b.chance(0.3)
    index = slices(b, x) if by_slices else positions(b, x)
    old = b.let(f"{x}.at[{index}].get(mode='clip')")
    new = b.choice(b.partner(old), b.let(f"jnp.flip({old})"))
    methods = [("set", EXACT)] * 2 + [("add", ROUNDED)] * 2 * (x.dtype in NUMBERS)
    methods += [("min", KINKED), ("max", KINKED)] * (x.dtype in REALS)
    methods += [("mul", ROUNDED)] * (x.dtype in NUMBERS and not b.is_differentiated)
    method, kind = b.choice(*methods)
    updated = b.let(f"{x}.at[{index}].{method}({new}, mode='{b.choice('drop', 'clip')}')", kind)
    if b.chance(0.25):
        cases = b.rng.sample([str(updated), str(x)], 2)
        return b.let(f"jnp.where({b.of_type((), bool_)}, {', '.join(cases)})")
    return updated


@operation(3)
def window(b, x=None):
    """Reads a window at positions that are data, and often writes one. Returns the last value."""
    writes, x = bool(x) or b.chance(0.6), x or b.pick(rank=1)
    require(b.has_elements(x.shape))
    widths = [b.choice("1", f"{x}.shape[{d}]", f"({x}.shape[{d}] + 1) // 2") for d in range(x.ndim)]
    source, target = (", ".join(str(b.of_type((), int32)) for _ in widths) for _ in range(2))
    part = b.let(f"lax.dynamic_slice({x}, [{source}], [{', '.join(widths)}])")
    if not writes:
        return part
    new = b.choice(part, b.of_type(part.shape, x.dtype, other_than=part))
    updated = b.let(f"lax.dynamic_update_slice({x}, {new}, [{target}])")
    return b.let(f"jnp.where({b.of_type((), bool_)}, {updated}, {x})") if b.chance(0.3) else updated


@operation(6)
def contract(b):
    x = b.pick(NUMBERS if b.chance(0.3) else FLOATS, rank=1)
    shared = b.rng.sample(range(x.ndim), b.rng.randint(b.chance(0.9), x.ndim))
    summed = b.choice(len(shared), min(1, len(shared)))
    axes = [*shared, *[None] * b.choice(0, 1, 1, 1, 2)]
    b.rng.shuffle(axes)
    shape = [b.shape(1)[0] if axis is None else x.shape[axis] for axis in axes]
    free = b.size([n for n, axis in zip(shape, axes) if axis is None])
    require(b.size(x.shape) * free <= 200 * b.max_elements)
    y = b.of_type(shape, x.dtype)
    numbers = tuple(
        (part, [axes.index(d) for d in part]) for part in (shared[:summed], shared[summed:])
    )
    b.let(f"lax.dot_general({x}, {y}, {numbers})", ROUNDED)


@operation(2)
def convolve(b):
    x = b.pick(INEXACT if b.chance(0.2) else FLOATS, rank=3)
    layout = "".join(b.rng.sample("NCHW"[: x.ndim], x.ndim)) if x.ndim < 5 else require(False)
    channels, space = x.shape[layout.index("C")], x.ndim - 2
    require(is_static(channels) and 0 < channels <= 40 and b.size(x.shape) <= 20_000)
    groups = b.choice(1, 1, channels)
    widths = [b.choice(1, 2, 3) for _ in range(space)]
    kernel = b.of_type((*widths, channels // groups, groups * b.choice(1, 2, 5, 16)), x.dtype)
    strides, dilation, spread = ([b.choice(1, 1, 1, 2) for _ in widths] for _ in range(3))
    require(is_static(*x.shape) or max(strides) == 1 or not b.is_reversed)
    padding = [(b.choice(0, 1, 2), b.choice(0, 1, 2)) for _ in widths]
    numbers = (layout, "HW"[:space] + "IO", layout)
    geometry = f"{strides}, {padding}, {dilation}, {spread}, {numbers}, {groups}"
    b.let(f"lax.conv_general_dilated({x}, {kernel}, {geometry})", ROUNDED)


@operation(1.5)
def pool(b):
    name, start, kind = b.choice(
        ("add", "0", ROUNDED), ("max", "-np.inf", KINKED), ("min", "np.inf", KINKED)
    )
    x = b.pick(FLOATS, rank=1, kind=kind)
    require(b.size(x.shape) <= 20_000)
    widths, strides = (tuple(b.choice(1, 1, 2, 3) for _ in x.shape) for _ in range(2))
    require(is_static(*x.shape) or max(strides) == 1 or not b.is_reversed)
    start, padding = f"np.array({start}, {x}.dtype)", b.choice("SAME", "VALID")
    b.let(f"lax.reduce_window({x}, {start}, lax.{name}, {widths}, {strides}, '{padding}')", kind)


def positive_definite(b):
    """A value with at least two axes, and a well-conditioned square matrix made from it."""
    x = b.pick(LAPACK, rank=2)
    require(is_static(x.shape[-2]) and x.shape[-2] <= 130 and b.size(x.shape) * x.shape[-2] < 2e7)
    x = b.let(f"jnp.nan_to_num({x}, posinf=1, neginf=-1)")  # How NaN spreads depends on the method.
    tame = b.let(f"{x} / (1 + abs({x}) ** 2)", ROUNDED)
    identity = f"jnp.eye({x}.shape[-2], dtype={x}.dtype)"
    return x, b.let(f"{tame} @ {tame}.conj().mT / ({x}.shape[-1] + 1) + {identity}", ROUNDED)


@operation(1.5)
def factor_and_solve(b):
    x, matrix = positive_definite(b)
    factor = b.let(f"lax.linalg.cholesky({matrix})", ROUNDED)
    left, lower = b.chance(0.5), b.chance(0.5)
    flags = {name: b.chance(0.3) for name in ("transpose_a", "conjugate_a", "unit_diagonal")}
    options = ", ".join(
        f"{k}={v}" for k, v in (flags | {"left_side": left, "lower": lower}).items()
    )
    operands = f"{factor}{'' if lower else '.mT'}, {x}{'' if left else '.mT'}"
    b.let(f"lax.linalg.triangular_solve({operands}, {options})", ROUNDED)


@operation(1.5)
def call_lapack(b):
    """Each answer is unique and well conditioned, so that rounding cannot change it by much."""
    x, a = positive_definite(b)
    require(b.has_elements(a.shape) and b.size(a.shape) <= 2000)
    options = [
        f"jnp.linalg.solve({a}, {x})",
        f"jnp.linalg.slogdet({a})[1]",
        f"abs(jnp.linalg.qr({a})[0].mT.conj() @ {a}) ** 2",
        f"lax.linalg.tridiagonal_solve({a}[..., 0], 6 + {a}[..., 0], {a}[..., -1], {x})",
    ]
    apart = f"jnp.tril(jnp.cumsum(jnp.ones_like({a}), -1))"  # It has no repeated values.
    unrepeatable = [  # Their derivatives cannot be differentiated where eigenvalues repeat.
        f"jnp.linalg.eigvalsh({a}) + jax.jvp(jnp.linalg.eigh, [{apart}], [{a}])[1][0]",
        f"jnp.linalg.svdvals({a}) + jax.jvp(jnp.linalg.svd, [{apart}], [{a}])[1][1]",
        f"jnp.linalg.eigvals({a}).real.max(-1)",
        f"jnp.linalg.norm(lax.linalg.schur({a})[0], axis=(-2, -1))",
        f"jnp.linalg.norm(jnp.triu(lax.linalg.hessenberg({a})[0], -1), axis=(-2, -1))",
        f"lax.linalg.tridiagonal({a})[1].sum(-1)",
        f"jax.jvp(jnp.linalg.pinv, [{a}], [{a}])[1]",
    ]
    for option in b.rng.sample(options, 2) + unrepeatable * (not b.is_differentiated):
        b.let(option, ROUNDED)


@operation(0.7)
def reference(b):
    """A row is written in a loop, under a branch."""
    x = b.pick(WIDE, rank=1, kind=ROUNDED)
    require(is_static(*x.shape) and b.has_elements(x.shape))
    write = f"r.addupdate(r[-1] / 2, i % {x.shape[0]})"
    step = f"lambda i, _: lax.cond(i % 3 > 0, lambda: {write}, lambda: jax.ref.set(r, 0, r[0] / 4))"
    loop = f"lax.fori_loop(0, {b.rng.randint(1, 5)}, {step}, None)"
    b.let(f"(lambda r: [{loop}, r[...]][1])(jax.new_ref({x}))", ROUNDED)


@operation(0.7)
def sparse_product(b):
    """Some of the indices are negative, and some are padding."""
    x = b.pick(LAPACK, rank=1)
    require(is_static(*x.shape))
    rows, inner = b.rng.randint(1, 6), x.shape[0]
    pairs = [[b.rng.randint(-n - 1, n) for n in (rows, inner)] for _ in range(b.rng.randint(1, 9))]
    values = b.of_type((len(pairs),), x.dtype, ROUNDED)
    matrix = f"sparse.BCOO(({values}, np.int32({pairs})), shape={rows, inner})"
    matrix = b.choice(matrix, f"sparse.BCSR.from_bcoo({matrix})")
    b.let(f"sparse.todense(sparse.sparsify(jnp.tensordot)({matrix}, {x}, axes=1))", ROUNDED)


@operation(0.7)
def fourier(b):
    x = b.pick(LAPACK, rank=1)
    require(b.has_elements(x.shape))
    lengths = f"{x}.shape[-{b.rng.randint(1, min(x.ndim, 2))}:]"
    kind = b.choice("fft", "ifft") if x.dtype in COMPLEXES else "rfft"
    spectrum = b.let(f"lax.fft({x}, '{kind}', {lengths})", ROUNDED)
    if kind == "rfft" and b.chance(0.5):
        b.let(f"lax.fft({spectrum} * (1 + 2j), 'irfft', {lengths})", ROUNDED)
