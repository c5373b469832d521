"""Mutable references give JAX's numbers, and are updated in place."""

import dataclasses
import pickle

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile._impl.api.jit import _Jitted
from spile._impl.base import config
from spile.experimental import cur_qdd, hijax

HELPERS = """
def add(r, x):
    r[...] += x
    return (r[...] ** 2).sum()
def local(x):
    r = jax.new_ref(x)
    r[1] = r[0] * r[2]
    lax.scan(lambda c, y: (c + jax.jit(add)(r, y), None), 0.0, x)
    lax.cond(x[0] > 0, add, lambda r, y: r[1], r, x[1])
    jax.ref.addupdate(r, jnp.array([0, 0]), x[1:])
    return jax.ref.swap(r, jax.ds(1, 2), x[:2]).sum() * (jax.freeze(r) ** 2).sum()
@jax.custom_vjp
def stash(r, x):
    return x
stash.defvjp(lambda r, x: (x, r), lambda r, g: (jax.ref.set(r, ..., g), g))
r, t = jax.new_ref(x), jax.new_ref(x[::-1])
"""
PROGRAMS = """
jax.jit(add)(r, 1.0), jax.jit(lambda y: add(r, y) * add(t, r[0]))(2.0)
local(x), jax.grad(local)(x)
jax.vmap(add)(r, x), jax.vmap(lambda i: t[i])(jnp.array([2, 0]))
jax.jvp(add, [r, 1.0], [t, 2.0])
jax.grad(lambda y: y * jax.jit(add)(r, lax.stop_gradient(y)))(1.0)
jax.grad(lambda y: (stash(r, y) ** 2).sum())(x)
lax.scan(lambda c, row: (c + add(row, t[0]), add(t, 1.0)), jnp.float32(0), r, reverse=True)
lax.while_loop(lambda y: t[0] + y < 90, lambda y: add(r, y), jnp.float32(1))
lax.switch(1, [lambda: add(r, 1.0), lambda: add(t, r[2])]), jax.checkpoint(add)(r, 1.0)
jax.jit(add).lower(r, 1.0).compile()(t, 1.0), jax.eval_shape(add, r, 1.0).shape"""


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_programs_give_what_jax_gives(oracle, program):
    source, x = f"{HELPERS}({program}), r[...], t[...]", np.float32([1, 2, 3])
    oracle.compare(source, x=x)
    oracle.compare(source.replace(".lower(r, 1.0).compile()", ""), jit=True, x=x)


def test_the_test_of_a_while_runs_once_more_than_its_body():
    def count(limit):
        r = jax.new_ref(0)
        lax.while_loop(lambda _: jax.ref.swap(r, ..., r[...] + 1) < limit, lambda x: x, 0)
        return r[...]

    assert jax.vmap(count)(jnp.array([0, 3])).tolist() == [1, 4]


def test_repeated_calls_are_in_place_and_do_not_enter_python(monkeypatch):
    closed, passed = jax.new_ref(jnp.zeros((300, 100))), jax.new_ref(jnp.zeros((300, 100)))

    @jax.jit
    def write(i, ref):
        closed[i] += 1
        lax.fori_loop(0, 2, lambda k, _: ref.addupdate(closed[i], i + k), None)

    write(0, passed)
    addresses = [r.unsafe_buffer_pointer() for r in (closed, passed)]
    monkeypatch.setattr(_Jitted, "trace", None)
    for i in (0, 5, 5):
        write(i, passed)
        assert [r.unsafe_buffer_pointer() for r in (closed, passed)] == addresses
    monkeypatch.undo()
    assert passed[:7, 0].tolist() == [3, 3, 0, 0, 0, 3, 3]
    with pytest.raises(ValueError, match="Only one reference"):
        write(0, closed)


@pytest.mark.parametrize(
    "index",
    "3; -1; 2:9; ..., 4; ::2; jnp.array([1, 7]), 5:; jnp.int32(8), -4:; [3, 4], 1".split("; "),
)
def test_eager_writes_are_in_place(index):
    ref, want = jax.new_ref(jnp.zeros((300, 100))), np.zeros((300, 100))
    index = eval(f"np.s_[{index}]")
    ref[index] = 1.0
    ref[index] = 2.0
    address = ref.unsafe_buffer_pointer()
    ref[index] = want[index] = 3.0
    assert ref.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(ref[...], want)


def test_arrays_that_a_reference_has_met_never_change():
    start = jax.jit(jnp.ones, static_argnums=0)(30_000)
    ref, seen = jax.new_ref(start), []
    for k in range(3):
        ref[0] = k
        seen.append(ref[...])
    jax.jit(jnp.sin, donate_argnums=0)(ref[...])
    assert [x[0] for x in (start, *seen, ref)] == [1, 0, 1, 2, 2]
    assert pickle.loads(pickle.dumps(ref))[0] == 2


def test_a_callback_that_raises_leaves_the_reference_as_it_was():
    ref = jax.new_ref(jnp.zeros(1000))

    @jax.jit
    def write(x):
        ref[0] = x
        jax.debug.callback(lambda x: 1 / int(x), x)

    write(1.0)
    with pytest.raises(jax.errors.JaxRuntimeError):
        write(0.0)
    assert ref[0] == 1


def test_a_mapped_branch_may_write_to_a_reference():
    """JAX refuses this."""
    scope = {"jax": jax, "jnp": jnp, "lax": lax, "x": jnp.array([1.0, 2, 3])}
    exec(HELPERS, scope)
    slope, batch = jax.grad(scope["local"]), jnp.stack([scope["x"], -scope["x"]])
    np.testing.assert_allclose(jax.vmap(slope)(batch), list(map(slope, batch)), 1e-6)


@config.options["num_cpu_devices"](2)
def test_shard_map_takes_a_reference():
    mesh, ref = jax.make_mesh((2,), ("i",)), jax.new_ref(jnp.zeros(4))
    number = jax.shard_map(
        lambda r: r.addupdate(lax.axis_index("i") + 1.0),
        mesh=mesh,
        in_specs=jax.P("i"),
        out_specs=None,
    )
    number(ref)
    jax.jit(number)(ref)
    assert ref[...].tolist() == [2, 2, 4, 4]


def escaped():
    made = []
    jax.jit(lambda: made.append(jax.new_ref(1.0)))()
    return made[0]


@pytest.mark.parametrize(
    ("source", "error", "text"),
    [
        ("r[3]", ValueError, "Out of bound"),
        ("r[jax.ds(2, 2)]", ValueError, "Out of bound"),
        ("jax.ref.set(r, 0, jnp.int32(1))", ValueError, "Invalid dtype"),
        ("jax.ref.set(r, ..., jnp.ones(2))", ValueError, "Invalid shape"),
        ("jnp.sin(r)", TypeError, r"ref\[...\]"),
        ("jax.jit(lambda r: r)(r)", ValueError, "returned a mutable"),
        ("jax.jit(lambda a, b: 0)(r, r)", ValueError, "Only one reference"),
        ("jax.jit(lambda: jax.freeze(r))()", ValueError, "only in the function that made it"),
        ("jax.freeze(r), r[0]", ValueError, "frozen"),
        ("escaped()[...]", jax.errors.UnexpectedTracerError, "escaped"),
        ("jax.vmap(r.addupdate)(jnp.ones(2))", ValueError, "unbatched reference"),
        ("jax.grad(lambda x: jax.ref.swap(r, 0, x))(1.0)", ValueError, "stop_gradient"),
        ("jax.pmap(r.addupdate)(jnp.ones(1))", NotImplementedError, "write to one"),
        ("jax.export.export(jax.jit(lambda: r[0]))()", NotImplementedError, "reference"),
        ("jax.grad(jax.jit(reads_late))(1.0)", NotImplementedError, "custom rule"),
    ],
)
def test_misuse(source, error, text):
    r = jax.new_ref(jnp.zeros(3))
    reads_late = jax.custom_jvp(lambda x: x)
    reads_late.defjvps(lambda t, *_: t * r[0])
    with pytest.raises(error, match=text):
        eval(source, globals() | locals())


class Stack:
    """A mutable value of hijax, whose type changes as it grows."""

    def __init__(self, *items):
        self.items = items

    def cur_qdd(self):
        return tuple(map(jax.typeof, self.items))


@dataclasses.dataclass(frozen=True)
class StackType(hijax.MutableHiType):
    def lo_ty_qdd(self, state):
        return state

    def new_from_loval(self, state, *items):
        return Stack(*items)

    def read_loval(self, state, stack):
        return stack.items

    def update_from_loval(self, state, stack, *items):
        stack.items = items


class Change(hijax.HiPrimitive):
    def to_lojax(self, stack, *, function):
        stack.items = function(*stack.items)
        return stack.items[-1]


hijax.register_hitype(Stack, lambda _: StackType())
change = Change("change").bind


def test_a_mutable_type_of_hijax():
    stack = Stack(jnp.float32(1))
    push = jax.jit(lambda: change(stack, function=lambda *xs: (*xs, sum(xs))))
    double = jax.jit(lambda s: change(s, function=lambda *xs: tuple(2 * x for x in xs)))
    assert [push(), push(), double(stack)] == [1, 2, 4]
    lax.fori_loop(0, 2, lambda _, x: double(stack), 0.0)
    assert stack.items == (8, 8, 16) and len(cur_qdd(stack)) == 3
    assert jax.typeof(stack) == StackType() and jax.jit(Stack)(3.0).items == (3,)
    with pytest.raises(TypeError, match="Keep its structure"):
        lax.fori_loop(0, 2, lambda _, x: push(), 0.0)


def test_a_primitive_of_hijax_on_arrays_keeps_its_own_derivative():
    class Round(hijax.HiPrimitive):
        def to_lojax(self, x):
            return jnp.round(x)

        def jvp(self, primals, tangents):
            return self.bind(*primals), tangents[0]

    assert jax.jit(jax.value_and_grad(Round("round").bind))(1.2) == (1, 1)
