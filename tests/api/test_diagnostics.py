"""Options that watch tracing and compiling, and small conveniences of the top level."""

import logging

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

X = np.arange(3, dtype=np.float32)
TRANSFORMS = {
    "jit": jax.jit,
    "vmap": jax.vmap,
    "grad": lambda f: jax.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: jax.jvp(f, [x], [x]),
    "scan": lambda f: lambda x: lax.scan(lambda c, row: (c, f(row)), 0, x),
    "checkpoint": jax.checkpoint,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_leaked_tracer_is_found(transform):
    kept = []
    with jax.checking_leaks(), pytest.raises(Exception, match="Leaked trace"):
        transform(lambda x: kept.append(jnp.sin(x)) or x)(X)
    with jax.check_tracer_leaks(False):
        transform(lambda x: kept.append(x) or x)(X)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_closures_and_cycles_are_no_leaks(transform):
    def function(x):
        cycle = [x]
        cycle.append(cycle)
        scale = lax.stop_gradient(x)
        scaled = jax.custom_jvp(lambda y: y)
        scaled.defjvp(lambda ys, ts: (ys[0], ts[0] * (scale is not None)))
        return lax.cond(x.sum() > 0, lambda: jax.nn.relu(scaled(x)), lambda: x)

    with jax.checking_leaks():
        jax.jit(transform(function))(X)


def test_logging_causes_no_compilation_itself(caplog):
    function = jax.jit(lambda x: x + 1)
    function(X)
    with jax.log_compiles(), jax.explain_cache_misses():
        function(X)
        assert not caplog.messages
        function(X[:2])
    function(X[:1])
    missed, compiled = caplog.messages
    assert "the type of leaf 0 changed from float32[3] to float32[2]" in missed
    assert compiled.startswith("Finished spile compilation of jit(<lambda>) for (float32[2])")


def test_no_tracing():
    function = jax.jit(lambda x: x + 1)
    function(X)
    with jax.no_tracing():
        function(X)
        with jax.enable_x64(), pytest.raises(RuntimeError, match=r"re-tracing.*'enable_x64': True"):
            function(X)


def test_a_user_context_is_part_of_the_signature():
    scale = jax.make_user_context(1)
    function = jax.jit(lambda x: x * scale.value)
    assert function(2) == 2
    with scale(5):
        assert function(2) == 10
    assert function(2) == 2 and function._cache_size() == 2


def test_legacy_keys_can_be_refused():
    raw = jax.random.PRNGKey(0)
    with jax.legacy_prng_key("error"), pytest.raises(ValueError, match="legacy"):
        jax.random.normal(jax.random.key(0))
        jax.random.split(raw)
    with jax.legacy_prng_key("warn"), pytest.warns(UserWarning, match="legacy"):
        jax.random.normal(raw)


def test_debug_log(caplog):
    with caplog.at_level(logging.INFO, "jax"):
        jax.jit(lambda x: jax.debug.log("{} %s", x))(X)
    assert caplog.messages == ["[0. 1. 2.] %s"]


def test_a_picture_of_a_sharding(capsys):
    jax.debug.visualize_array_sharding(jnp.ones(4))
    mesh = jax.sharding.Mesh(np.array([jax.Device(k) for k in range(4)]).reshape(2, 2), ("a", "b"))
    jax.debug.visualize_sharding((4, 4), jax.NamedSharding(mesh, jax.P(None, "b")))
    lines = capsys.readouterr().out.splitlines()
    assert lines[1] == "| CPU 0 |" and lines[4] == "| CPU 0,2 | CPU 1,3 |" and len(lines) == 6


@pytest.mark.parametrize(
    "source",
    [
        "f, b = jax.fwd_and_bwd(lambda x, y: x * y**2, 1); y, r = f(x, x); y, b(r, x)",
        "f, b = jax.fwd_and_bwd(lambda x: (x * x, x), (0,), True); _, r, aux = f(x); aux, b(r, x)",
        "jax.copy_to_host_async({'a': x, 'b': 1})",
        "jax.host_count(), jax.host_id(), jax.host_ids(), jax.process_indices()",
        "[jax.dtypes.itemsize_bits(t) for t in (bool, jnp.bfloat16, jnp.complex64)]",
        "issubclass(jax.errors.JaxprTypeError, TypeError)",
    ],
)
def test_matches_jax(source, oracle):
    oracle.compare(source, x=X)


def test_environment_info():
    assert f"numpy: {np.__version__}" in jax.print_environment_info(return_string=True)


def test_a_numpy_constant_is_as_wide_as_the_block_that_reads_it():
    close_to_one = np.array([1 + 2**-40])

    def function(x):
        narrow = x * close_to_one
        with jax.enable_x64():
            return ((narrow.astype(float) * close_to_one - 1) * 2**40).astype(x.dtype)

    custom = jax.custom_jvp(function)
    custom.defjvp(lambda xs, ts: (custom(*xs), function(*xs) * ts[0]))
    for run in (function, custom, jax.grad(lambda x: custom(x)[0])):
        assert jax.jit(run)(jnp.ones(1)) == 1
