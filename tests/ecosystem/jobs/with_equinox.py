import io

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

KEY = jax.random.key(0)


def data(*shape):
    return jnp.asarray(np.random.default_rng(0).normal(size=shape))


def arrays(tree):
    return eqx.filter(tree, eqx.is_array)


def job_training_under_equinox():
    model, optimiser, x = eqx.nn.MLP(3, "scalar", 8, 2, key=KEY), optax.adamw(1e-2), data(32, 3)
    loss = lambda model: jnp.mean((jax.vmap(model)(x) - jnp.sin(x[:, 0])) ** 2)

    @eqx.filter_jit(donate="all")
    def step(model, state):
        value, grads = eqx.filter_value_and_grad(loss)(model)
        updates, state = optimiser.update(grads, state, model)
        return eqx.apply_updates(model, updates), state, value

    state = optimiser.init(arrays(model))
    for number in range(20):
        model, state, value = step(model, state)
        yield number, value
    file = io.BytesIO()
    eqx.tree_serialise_leaves(file, model)
    file.seek(0)
    yield "restored", arrays(eqx.tree_deserialise_leaves(file, model))


def job_error_if():
    def root(x):
        return jnp.sqrt(eqx.error_if(x, x < 0, "It is negative."))

    looped = lambda xs: jax.lax.scan(lambda total, x: (total + root(x), None), 0.0, xs)[0]
    for number, f in enumerate([jax.vmap(root), jax.vmap(jax.grad(root)), looped]):
        yield number, eqx.filter_jit(f)(jnp.array([1.0, 4.0]))
        with pytest.raises(eqx.EquinoxRuntimeError, match="It is negative"):
            eqx.filter_jit(f)(jnp.array([1.0, -4.0]))
    yield "unused", jax.jit(lambda x: (root(x), x)[1])(-1.0)


def job_other_errors():
    f = lambda x, which: eqx.branched_error_if(x, x > 0, which, ["first", "second"])
    with pytest.raises(eqx.EquinoxRuntimeError, match="second"):
        eqx.filter_jit(f)(jnp.ones(()), jnp.array(1))
    with pytest.raises(jax.errors.JaxRuntimeError, match="first"):
        jax.block_until_ready(jax.jit(f)(1.0, 0))
    with pytest.raises(Exception, match="at once"):
        eqx.error_if(jnp.ones(2), True, "at once")
    yield "nan", jax.jit(lambda x: eqx.error_if(x, x > 0, "", on_error="nan"))(1.0)
    for guard, transform in [
        (eqxi.nondifferentiable, jax.jacfwd),
        (eqxi.nondifferentiable_backward, jax.jacrev),
        (eqxi.nontraceable, jax.vmap),
        (eqxi.nonbatchable, jax.vmap),
    ]:
        yield guard.__name__, jax.jit(guard)(jnp.ones(2))
        with pytest.raises((RuntimeError, ValueError)):
            transform(guard)(jnp.ones(2))
    limited = eqx.filter_jit(eqx.debug.assert_max_traces(lambda x: x, max_traces=1))
    limited(jnp.ones(1)), limited(jnp.zeros(1))
    with pytest.raises(RuntimeError, match="traced"):
        limited(jnp.ones(2))


def job_layers():
    nn, image, rows = eqx.nn, data(4, 7, 7), data(5, 4)
    cases = {
        "conv": (nn.Conv2d(4, 6, 3, 2, 1, groups=2, padding_mode="REFLECT", key=KEY), image),
        "circular": (nn.Conv1d(5, 2, 2, padding="SAME", padding_mode="CIRCULAR", key=KEY), rows),
        "transposed": (nn.ConvTranspose2d(4, 2, 3, 2, output_padding=1, key=KEY), image),
        "volume": (nn.Conv3d(1, 2, 2, dilation=2, key=KEY), image[None]),
        "max": (nn.MaxPool2d(2, 2, use_ceil=True), image),
        "mean": (nn.AvgPool2d(3, 2, 1), image),
        "adaptive": (nn.AdaptiveMaxPool2d((3, 2)), image),
        "group": (nn.GroupNorm(2, 4), image),
        "rms": (nn.RMSNorm(4), rows[0]),
        "weight": (nn.WeightNorm(nn.Linear(4, 3, key=KEY)), rows[0]),
        "prelu": (nn.PReLU(), rows),
        "rotary": (nn.RotaryPositionalEmbedding(4), rows),
        "embedding": (nn.Embedding(5, 3, key=KEY), jnp.array(2)),
        "attention": (nn.MultiheadAttention(2, 4, key=KEY), rows, rows, rows, jnp.tri(5) > 0),
        "lstm": (nn.LSTMCell(4, 4, key=KEY), rows[0], (rows[1], rows[2])),
        "complex": (nn.Linear(4, 2, dtype=complex, key=KEY), rows[0] * 1j),
    }
    size = lambda layer, *xs: sum(jnp.sum(abs(y) ** 3) for y in jax.tree.leaves(layer(*xs)))
    for name, (layer, *xs) in cases.items():
        yield name, eqx.filter_jit(eqx.filter_value_and_grad(size))(layer, *xs)
    yield "dropout", nn.Dropout(0.3)(rows, key=KEY)


def job_stateful_layers():
    def make():
        spectral = eqx.nn.SpectralNorm(eqx.nn.Linear(3, 4, key=KEY), "weight", key=KEY)
        return spectral, eqx.nn.BatchNorm(4, "batch", mode="batch")

    def apply(model, x, state):
        x, state = model[0](x, state)
        return model[1](x, state)

    model, state = eqx.nn.make_with_state(make)()
    mapped = eqx.filter_jit(
        eqx.filter_vmap(apply, in_axes=(None, 0, None), out_axes=(0, None), axis_name="batch")
    )
    for number, layers in enumerate([model, model, eqx.nn.inference_mode(model)]):
        y, state = mapped(layers, data(6, 3) + number, state)
        yield number, (y, jax.tree.leaves(state))


def job_filtered_transformations():
    x, make = data(3), lambda key: eqx.nn.MLP(3, 2, 4, 1, jnp.tanh, key=key)
    model, ensemble = make(KEY), eqx.filter_vmap(make)(jax.random.split(KEY))
    yield "ensemble", eqx.filter_vmap(lambda member: member(x))(ensemble)
    total = lambda member: jax.lax.psum(member(x), "devices")
    yield "pmap", eqx.filter_pmap(total, axis_name="devices")(ensemble)
    yield "jvp", eqx.filter_jvp(lambda a, v: (model(a * v), 2), (x, x), (None, x))
    yield "vjp", eqx.filter_vjp(lambda m: m(x), model)[1](jnp.ones(2))
    yield "jacobians", [d(model)(x) for d in (eqx.filter_jacfwd, eqx.filter_jacrev)]
    yield "hessian", eqx.filter_hessian(model)(x)
    yield "checkpoint", eqx.filter_grad(eqx.filter_checkpoint(lambda m: m(x).sum()))(model)
    yield "shape", eqx.filter_eval_shape(model, x).shape
    yield "jaxpr", len(eqx.filter_make_jaxpr(model)(x)[0].out_avals)
    yield "ahead of time", eqx.filter_jit(model).lower(x).compile()(x)
    yield "closure", jax.grad(lambda a: eqx.filter_closure_convert(lambda v: v @ a, x)(x))(x)
    host = lambda v, word: (np.cumsum(v), word)
    called = lambda v: eqx.filter_pure_callback(host, v, "a", result_shape_dtypes=(v, "a"))
    yield "callback", eqx.filter_jit(called)(x)
    mesh = jax.sharding.Mesh(jax.devices(), "i")
    replicated = jax.NamedSharding(mesh, jax.P())
    yield "shard", eqx.filter_jit(lambda m: eqx.filter_shard(m, replicated)(x))(model)
    yield "printed", eqx.tree_pformat((model.layers[0], jax.ShapeDtypeStruct((2,), "f4"), KEY))
    yield "equal", [eqx.tree_equal(model, m, typematch=True) for m in (model, ensemble)]


def job_custom_derivatives():
    @eqx.filter_custom_jvp
    def power(x, y, *, base):
        return base**x * y

    @power.def_jvp
    def _(primals, tangents, *, base):
        assert tangents[1] is None
        return power(*primals, base=base), 7 * tangents[0]

    @eqx.filter_custom_vjp
    def product(pair, name):
        return pair[0] * pair[1]

    product.def_fwd(lambda perturbed, pair, name: (product(pair, name), None))
    product.def_bwd(lambda _, ct, perturbed, pair, name: (ct * len(name) * perturbed[0], None))
    f = lambda x, y: power(x, y, base=2.0) + product((x, y), "abc")
    scanned = lambda x, y: jax.lax.scan(lambda c, _: (f(c, y) / 9, None), x, length=2)[0]
    for number, g in enumerate([f, jax.jit(f), scanned]):
        yield number, jax.vmap(jax.value_and_grad(g))(data(3), data(3))


def job_loops():
    def loop(x, steps, **options):
        def body(carry):
            i, y, rows = carry
            y = jnp.sin(y) * x + 0.3
            return i + 1, y, rows.at[i].set(y)

        start = 0, x, jnp.zeros((12, 2))
        test, buffers = lambda carry: carry[0] < steps, lambda carry: carry[2]
        _, y, rows = eqxi.while_loop(test, body, start, max_steps=12, buffers=buffers, **options)
        return y.sum() + (rows**2).sum()

    xs, steps = data(3, 2), jnp.array([0, 5, 30])
    for options in [
        {"kind": "checkpointed", "checkpoints": 3},
        {"kind": "checkpointed", "checkpoints": 1},
        {"kind": "bounded", "base": 4},
    ]:
        f = lambda x, steps, options=options: loop(x, steps, **options)
        yield options, jax.jit(jax.vmap(jax.value_and_grad(f)))(xs, steps)
        yield f"outside {options}", jax.grad(lambda x, f=f: jax.vmap(f)(x, steps).sum())(xs)
    yield "hessian", jax.jit(jax.hessian(lambda x: loop(x, 5, kind="checkpointed")))(xs[0])
    yield "forward", jax.jacfwd(lambda x: loop(x, 5, kind="lax"))(xs[0])
    step = lambda c, x: (jnp.tanh(c + x), c * x)
    scan = lambda xs: eqxi.scan(step, xs[0], xs, kind="checkpointed")[1].sum()
    yield "scan", jax.jit(jax.value_and_grad(scan))(data(9, 2))


def job_noinline():
    traces = []

    @eqxi.noinline
    def wave(x, scale, shift):
        traces.append(None)
        return jnp.sin(x) * scale + shift

    f = lambda x: wave(wave(x, 2, jnp.array(1)), 2, jnp.array(3)).sum()
    looped = lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y + f(y), x)
    for number, g in enumerate([f, jax.vmap(f), jax.grad(f), jax.hessian(f), looped]):
        yield number, (g(data(3)), jax.jit(g)(data(3)))
    swapped, same_type = eqx.filter_jit(lambda g, x: g(x) + 1), lambda _, x: x
    for g in (jnp.sin, jnp.cos):
        yield g.__name__, swapped(eqxi.noinline(g, abstract_fn=same_type), data(3))


def job_internals():
    x = data(3)
    yield "next", [jax.value_and_grad(f)(1.0) for f in (eqxi.nextafter, eqxi.prevbefore)]
    reduce = lambda v: (
        eqxi.unvmap_any(v > 0),
        eqxi.unvmap_all(v > 0),
        eqxi.unvmap_max(1 * (v > 0)),
    )
    yield "unvmap", jax.jit(jax.vmap(reduce, out_axes=None))(x)
    f = lambda v: jax.nn.relu(eqxi.nondifferentiable(v)) + jax.jit(eqxi.unvmap_any)(v[0] > 0)
    yield "finalised", eqxi.finalise_fn(f)(x)
    yield "finalised jaxpr", eqxi.finalise_jaxpr_as_fn(jax.make_jaxpr(f)(x))(x)
    tree = eqx.filter_jit(lambda v: eqxi.closure_to_pytree(lambda y: y * v))(x)
    yield "closure", tree(2.0)

    def stores(v):
        return eqx.debug.store_dce((v + 1, v + 2), name="pair")[0]

    yield "stored", jax.jit(stores)(x)
    eqx.debug.inspect_dce("pair")
    announced = lambda v: eqx.debug.announce_transform(v, announce=lambda text: None).sum()
    yield "announced", jax.jit(jax.vmap(jax.grad(announced)))(x)
    yield "nan", jax.jit(jax.grad(lambda v: eqx.debug.backward_nan(v).sum()))(x)

    class Result(eqx.Enumeration):
        good = "Good."
        bad = "Bad."

    choose = lambda v: Result.where(v > 0, Result.good, Result.bad) == Result.good
    yield "enumeration", jax.jit(jax.vmap(choose))(x)
    eqx.clear_caches()
