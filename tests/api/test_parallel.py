"""shard_map, pmap and the collectives, on four devices."""

import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import P, lax
from spile.experimental import host_callback as hcb
from spile.experimental import io_callback, maps, pjit
from spile.experimental.shard_map import shard_map as old_shard_map
from spile.sharding import Mesh
from tests.backend.test_plans import checked, data
from tests.backend.test_threads import relax
from tests.oracle import Oracle

pytestmark = pytest.mark.usefixtures("devices")

eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])

SETUP = """
if jax.config.jax_num_cpu_devices != 4:
    jax.config.update("jax_num_cpu_devices", 4)
P = jax.sharding.PartitionSpec
mesh = jax.sharding.Mesh(np.array(jax.devices()).reshape(2, 2), ("i", "j"))
x = np.sin(np.arange(32, dtype="f4")).reshape(4, 4, 2)
def derivatives(f, *args):
    loss = lambda *args: sum(jnp.sin(y).sum() for y in jax.tree.leaves(f(*args)))
    gradient = jax.grad(loss, range(len(args)))
    second = jax.grad(lambda *args: sum((g * g).sum() for g in gradient(*args)))
    return f(*args), jax.jvp(f, args, args)[1], gradient(*args), second(*args)
"""


@pytest.fixture(scope="module")
def agree(pytestconfig):
    cache = getattr(pytestconfig, "cache", None)
    with Oracle(cache and cache.mkdir("oracle")) as oracle:
        yield lambda source: oracle.compare(SETUP + source, tolerance=4)


@pytest.fixture
def mesh(devices):
    return Mesh(np.reshape(devices, (2, 2)), ("i", "j"))


LINEAR = [
    "lax.psum(v, NAME), lax.pmean(v, NAME) * v, lax.psum(2, NAME) * v * lax.axis_index(NAME)",
    "lax.all_gather(v, NAME, axis=1), lax.all_gather(v, NAME, axis=1, tiled=True)",
    "lax.psum_scatter(v, NAME), lax.psum_scatter(v.T, NAME, scatter_dimension=1, tiled=True)",
    "lax.all_to_all(v, NAME, 0, 0), lax.all_to_all(v, NAME, 0, 1, tiled=True)",
    "lax.ppermute(v, NAME, [(0, 1), (1, 2), (2, 0), (3, 3)]), lax.pshuffle(v, NAME, [2, 3, 1, 0])",
]


@pytest.mark.parametrize("body", LINEAR)
@pytest.mark.parametrize("mapping", ["pmap", "vmap"])
def test_collectives_and_their_derivatives(agree, mapping, body):
    function = f"jax.{mapping}(lambda v: ({body.replace('NAME', repr('n'))}), axis_name='n')"
    agree(f"jax.jit(lambda x: derivatives({function}, x))(x)")


@pytest.mark.parametrize("body", LINEAR)
def test_collectives_over_two_axes(agree, body):
    agree(f"""
NAME = ("i", "j")
def block(v):
    v = v[0]
    return jax.tree.map(lambda y: y[None], ({body}))
f = jax.shard_map(block, mesh=mesh, in_specs=P(NAME), out_specs=P(NAME))
jax.jit(lambda x: derivatives(f, x))(x)
""")


def test_groups_extremes_and_other_dtypes(agree):
    agree("""
groups = {"axis_index_groups": [[0, 3], [2, 1]]}
def member(v):
    return (
        lax.psum(v, "n", **groups), lax.pmean(v, "n", **groups), lax.pmax(v, "n", **groups),
        lax.all_gather(v, "n", **groups), lax.all_to_all(v, "n", 1, 0, **groups),
        lax.psum_scatter(v, "n", tiled=True, **groups), lax.pswapaxes(v, "n", 0),
        lax.pmin(v, "n"), lax.psum(v > 0, "n"), lax.psum(v + 2j * v, "n"), lax.psum(v[:0], "n"),
        lax.ppermute(v, "n", [(0, 2)]), lax.psum(jnp.tile(v, (2051, 1)), "n")[-5:],
        lax.all_to_all(v, "n", 0, 1),
    )
jax.pmap(member, "n")(x)
""")


def test_pmap_options(agree):
    agree("""
f = lambda a, mode, b, c: {"y": a * b[0] + len(mode) + c, "z": lax.psum(a, "n")}
options = {"in_axes": (1, None, (None,)), "out_axes": {"y": 2, "z": None}}
jax.pmap(f, "n", static_broadcasted_argnums=1, **options)(x, "abc", (np.float32(2),), c=x[:, 0])
""")


BODIES = {
    "product": (
        "lambda w, v: lax.psum(jnp.tanh(v * w), 'i')",
        "P(None, 'j')",
        "P('i', 'j')",
        "P(None, 'j')",
    ),
    "shared": (
        "lambda w, v: (jnp.sin(w), jnp.cos(w).sum() * v)",
        "P()",
        "P('j', 'i')",
        "(P(), P('j', 'i'))",
    ),
    "all": (
        "lambda w, v: lax.pmean((v * w).sum() ** 2, ('i', 'j'))",
        "P()",
        "P(('j', 'i'))",
        "P()",
    ),
    "scan": (
        (
            "lambda w, v: lax.scan(lambda c, r: (jnp.sin(c * w[0] + r), lax.psum(c * r, 'i')), "
            "v[0], v)"
        ),
        "P()",
        "P('i')",
        "(P('i'), P())",
    ),
    "calls": (
        "lambda w, v: jax.checkpoint(jax.jit(lambda u: jax.nn.softplus(u * v)))(w)",
        "P()",
        "P('i')",
        "P('i')",
    ),
    "inner_grad": (
        "lambda w, v: jax.grad(lambda u: lax.psum(jnp.sin(u * v).sum(), 'i'))(w) * v",
        "P()",
        "P('i')",
        "P('i')",
    ),
}


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("name", BODIES)
def test_shard_map_to_second_order(agree, name, checked):
    body, w_spec, v_spec, out_specs = BODIES[name]
    agree(f"""
specs = dict(in_specs=({w_spec}, {v_spec}), out_specs={out_specs})
f = jax.shard_map({body}, mesh=mesh, **specs, check_vma={checked})
jax.jit(lambda w, x: derivatives(f, w, x))(x[:1] + 1, x)
""")


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize(
    "outer",
    [
        lambda f: f,
        jax.checkpoint,
        lambda f: lambda w, x: jax.vmap(f, (None, 1))(w, jnp.stack([x, 2 * x], 1)),
        lambda f: (
            lambda w, x: lax.fori_loop(0, 2, lambda i, v: lax.cond(i > 0, f, jnp.multiply, w, v), x)
        ),
    ],
    ids=["eager", "checkpoint", "vmap", "control_flow"],
)
def test_transformations_around_shard_map(mesh, outer, checked):
    def sharded(w, x):
        body = lambda v: jnp.sin(v * w) * lax.psum(v.sum(), "i")
        return old_shard_map(body, mesh, P("i"), P("i"), check_rep=checked)(x)

    def gradient(f):
        return jax.grad(lambda w, x: (outer(f)(w, x) ** 2).sum(), (0, 1))(0.7, jnp.arange(4.0) / 4)

    expected = gradient(lambda w, x: jnp.sin(x * w) * x.sum())
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5), gradient(sharded), expected)


def test_a_carry_and_a_custom_rule_may_come_to_vary(mesh):
    scale = jax.custom_vjp(lambda w, v: w * v)
    scale.defvjp(
        lambda w, v: (w * v, (w, v)), lambda saved, g: ((g * saved[1]).sum(), g * saved[0])
    )

    def total(w, v):
        return lax.scan(lambda c, r: (c + scale(w, r), None), 0.0, v)[0][None]

    f = jax.shard_map(total, mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"))
    assert jax.grad(lambda w: f(w, jnp.arange(4.0)) @ jnp.array([1.0, 10.0]))(2.0) == 51


@pytest.mark.parametrize("checked", [True, False])
def test_devices_may_take_different_branches_around_a_shared_parameter(mesh, checked):
    def member(w, v):
        return lax.cond(v[0] > 0, lambda: jnp.sin(w * v), lambda: v * v)

    f = jax.shard_map(
        member, mesh=mesh, in_specs=(P(), P("i")), out_specs=P("i"), check_vma=checked
    )
    second = jax.grad(jax.grad(lambda w: f(w, jnp.array([2.0, -1.0])).sum()))
    np.testing.assert_allclose(second(0.5), -4 * np.sin(1), 1e-6)


def test_keys_pass_between_devices():
    keys = jax.random.split(jax.random.key(0), 4)
    assert (jax.pmap(lambda key: lax.all_gather(key, "n"), "n")(keys)[3] == keys).all()


def test_the_two_transposes(mesh):
    def transposed(checked):
        f = jax.shard_map(
            lambda v: lax.psum(v, "i"),
            mesh=mesh,
            in_specs=P("i", "j"),
            out_specs=P(None, "j"),
            check_vma=checked,
        )
        return str(jax.make_jaxpr(jax.linear_transpose(f, np.ones((2, 2))))(np.ones((1, 2))))

    assert "psum" not in transposed(True) and "div" not in transposed(True)
    assert "psum" in transposed(False) and "div" in transposed(False)


@eager_and_compiled
def test_nested_maps(run, mesh):
    def inner(v):
        return lax.psum(v, "b") + 100 * lax.psum(v, "a") + 10_000 * lax.pmax(v, ("a", "b"))

    x = np.array([[1, 2], [3, 4]])
    expected = jax.vmap(jax.vmap(inner, axis_name="b"), axis_name="a")(x)
    for maps_ in [(jax.pmap, jax.pmap), (jax.pmap, jax.vmap), (jax.vmap, jax.pmap)]:
        assert (run(maps_[0](maps_[1](inner, axis_name="b"), axis_name="a"))(x) == expected).all()

    def repeated(row):
        step = lambda _, v: lax.cond(
            v[0] > 2, jax.pmap(lambda u: lax.psum(u, "b"), "b"), lambda u: u + 1, v
        )
        return lax.fori_loop(0, 3, step, row)

    assert run(jax.pmap(repeated))(x).tolist() == [[7, 7], [28, 28]]
    columns = jax.shard_map(lambda v: lax.psum(v, "j"), in_specs=P(None, "j"), out_specs=P())
    rows = jax.shard_map(columns, mesh=mesh, in_specs=P("i"), out_specs=P("i"), axis_names={"i"})
    assert run(rows)(x).tolist() == [[3], [7]]


def test_each_device_is_a_thread_and_they_run_at_once():
    everyone, threads = threading.Barrier(4, timeout=20), set()

    def meet():
        threads.add(threading.get_ident())
        everyone.wait()

    jax.pmap(lambda _: jax.debug.callback(meet))(np.zeros(4))
    assert len(threads) == 4


def test_many_collectives_in_a_loop():
    def ring(v):
        return lax.fori_loop(
            0, 2001, lambda _, u: lax.ppermute(u + 1, "n", [(k, k + 1) for k in range(4)]), v
        )

    assert jax.pmap(ring, "n")(np.arange(4)).tolist() == [2004, 2001, 2002, 2003]


def test_devices_that_miss_a_collective_are_an_error():
    f = jax.pmap(lambda v: lax.cond(v > 0, lambda: lax.psum(v, "n"), lambda: v), "n")
    with pytest.raises(RuntimeError, match="same collective"):
        f(np.array([1, 0, 1, 1]))
    assert f(np.ones(4, int)).tolist() == [4] * 4


def test_a_failure_stops_a_device_that_would_never_finish():
    def member(v):
        v = io_callback(lambda u: np.int32(1 // int(u)), v, v)
        return lax.while_loop(lambda u: u > 0, lambda u: u % 5 + 1, v)

    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.pmap(member)(np.array([1, 0]))


@pytest.mark.parametrize(
    ("body", "in_specs", "out_specs", "error", "phrase"),
    [
        (
            lambda v: v,
            P("i"),
            P(),
            ValueError,
            "require replication of result over the mesh axes ..i",
        ),
        (lambda v: lax.all_gather(v, "i"), P("i"), P(), ValueError, "require replication"),
        (lambda v: lax.axis_index("j"), P(), P(), ValueError, "require replication"),
        (
            lambda v: lax.while_loop(lambda n: n < v.sum(), lambda n: n + 1, 0),
            P("i"),
            P(),
            ValueError,
            "require replication",
        ),
        (lambda v: v, P(None, "j"), P(), ValueError, "Axis 1 of the argument v has size 3.*'j'"),
        (lambda v: v, P("k"), P(), ValueError, "at most once"),
        (lambda v: v.sum(), P(), P("i"), ValueError, "too long"),
        (lambda v: v, "i", P(), TypeError, "PartitionSpec"),
        (lambda v: lax.psum(v, "k"), P(), P(), NameError, "unbound axis name: k"),
        (lambda v: lax.ppermute(v, "i", [(0, 1), (1, 1)]), P(), P(), ValueError, "unique"),
        (lambda v: lax.psum_scatter(v, "i", scatter_dimension=1), P(), P(), ValueError, "equal to"),
        (jax.pmap(jnp.sin, in_axes=1), P(), P(), ValueError, "needs 12 devices"),
    ],
)
def test_mistakes(mesh, body, in_specs, out_specs, error, phrase):
    with pytest.raises(error, match=phrase):
        jax.shard_map(body, mesh=mesh, in_specs=in_specs, out_specs=out_specs)(np.ones((2, 3)))


def test_pmap_can_be_lowered_and_takes_donations():
    scale = jax.pmap(lambda v, n: v * n, static_broadcasted_argnums=1, donate_argnums=0)
    x = jnp.arange(2)
    assert scale.lower(x, 3).compile()(x).tolist() == scale(x, 3).tolist() == [0, 3]
    assert x.is_deleted()


def test_too_few_devices():
    with pytest.raises(ValueError, match="requires 6 logical devices, but 4"):
        jax.pmap(jax.pmap(jnp.sin))(np.ones((2, 3)))


# host_callback


class Log(dict):
    """What each device's taps saw, by its id."""

    def __call__(self, arg):
        def record(value, transforms, device):
            entry = jax.tree.map(np.ndarray.tolist, value), *[name for name, _ in transforms]
            self.setdefault(device.id, []).append(entry if transforms else entry[0])

        return hcb.id_tap(record, arg, tap_with_device=True)


@pytest.fixture
def tap():
    return Log()


@eager_and_compiled
def test_taps_and_calls_under_pmap(run, tap, devices):
    def member(v):
        return tap(
            hcb.call(lambda u, device: u + device.id, tap(v), result_shape=v, call_with_device=True)
        )

    assert run(jax.pmap(member, devices=devices[2:]))(np.array([10, 20])).tolist() == [12, 23]
    assert tap == {2: [10, 12], 3: [20, 23]}


def test_taps_under_pmap_and_other_transformations(tap):
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    jax.pmap(jax.vmap(tap))(x)
    jax.vmap(jax.pmap(tap))(x)
    assert tap == {
        0: [([1, 2], "batch"), ([1, 3], "batch")],
        1: [([3, 4], "batch"), ([2, 4], "batch")],
    }
    tap.clear()
    for flag in (True, False):
        jax.config.update("jax_host_callback_ad_transforms", flag)
        jax.jvp(jax.pmap(jax.vmap(tap)), (x,), (-x,))
    assert tap[1] == [(([3, 4], [-3, -4]), "batch", "jvp"), ([3, 4], "batch")]


def test_taps_in_nested_pmaps(tap, devices):
    x = np.array([[1, 2], [3, 4]])
    jax.pmap(lambda row: jax.pmap(tap)(tap(row)), devices=devices[::-1])(x)
    assert tap == {3: [[1, 2], 1], 2: [[1, 2], 2], 1: [[3, 4], 3], 0: [[3, 4], 4]}
    tap.clear()
    jax.pmap(lambda row: jax.pmap(tap)(tap(row)))(x[:, :1])
    assert tap == {0: [[1], 1], 1: [[3], 3]}


def test_jit_around_pmap_repeats_the_taps_on_each_device(tap):
    result = jax.jit(lambda v: tap(jax.pmap(lambda u: tap(u) * 10)(tap(v))))(np.array([1, 2]))
    assert result.tolist() == [10, 20]
    assert tap == {0: [[1, 2], 1, [10, 20]], 1: [[1, 2], 2, [10, 20]]}


def test_pjit_taps_once_with_the_whole_array(tap, devices):
    def f(v):
        return hcb.call(np.negative, tap(v), result_shape=v)

    sharded = pjit.pjit(
        f, in_axis_resources=(jax.experimental.PartitionSpec("d"),), out_axis_resources=P("d")
    )
    with maps.mesh(devices[1:3], ["d"]):
        assert "host_call" in jax.xla_computation(sharded)(np.arange(4)).as_hlo_text()
        result = sharded(np.arange(4))
    assert tap == {1: [[0, 1, 2, 3]]}
    assert [shard.data.tolist() for shard in result.addressable_shards] == [[0, -1], [-2, -3]]


def test_taps_see_the_device_of_jit_of_arguments_and_of_the_default(tap, devices):
    for _ in range(2):
        jax.jit(lambda mode, v: tap(v), device=devices[1], static_argnums=0)("a", 1)
        jax.jit(tap, backend="cpu")(jax.device_put(2, devices[2]))
        tap(jax.device_put(2, devices[2]))
        with jax.default_device(devices[3]):
            lax.fori_loop(0, 1, lambda _, v: tap(v), 3)
    assert tap == {1: [1, 1], 2: [2] * 4, 3: [3, 3]}


def test_a_callback_may_use_a_busy_device(devices):
    def host(v):
        return jax.device_put(jax.pmap(jnp.negative)(np.full(4, v))[0], devices[0])

    assert jax.pmap(lambda v: hcb.call(host, v, result_shape=v))(np.arange(4)).tolist() == [
        0,
        -1,
        -2,
        -3,
    ]


def test_data_parallel_training_gives_the_weights_of_one_device(devices):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "data_parallel.py")
    one, four = map(example["train_on"], (devices[:1], devices[:4]))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), one, four)


def test_a_shard_map_is_native_code():
    mesh = jax.make_mesh((2, 2), ("a", "b"))

    @jax.shard_map(mesh=mesh, in_specs=jax.P(("b", "a")), out_specs=(jax.P("a", "b"), jax.P()))
    def train(x):
        def step(w, _):
            return w + lax.pmean(relax(x * w / 99), ("a", "b")).sum() / 99, None

        return x * lax.axis_index("b"), lax.scan(step, 1.0, length=3)[0]

    x = data(4, 200) / 9
    program = checked(train, x, tolerance=1e-3)
    assert not program.code.slots
    assert program.step_counts["Task"] == 2
    expected = np.block([[0 * x[:1], x[2:3]], [0 * x[1:2], x[3:]]])
    np.testing.assert_array_equal(train(x)[0], expected)
