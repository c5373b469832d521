"""The persistent compilation cache."""

import contextlib
import os
import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax, monitoring
from spile._impl.backends import compile as compiler
from spile._impl.base import config
from spile.experimental.compilation_cache import compilation_cache

X = np.linspace(0, 1, 100, dtype=np.float32)


@pytest.fixture
def events(tmp_path):
    """Turns the cache on, and counts its events by their last names."""
    seen = Counter()
    compilation_cache.set_cache_dir(tmp_path)
    with monitoring.event_listener(lambda name: seen.update([name.rpartition("/")[2]])):
        yield seen
    compilation_cache.set_cache_dir(None)
    compilation_cache.reset_cache()


def fresh(function, *args):
    """Call a function as a new process would."""
    jax.clear_caches()
    return jax.jit(function)(*args)


def option(name, value):
    return config.options[name](value)


def test_a_hit_skips_the_compiler(events):
    function = jax.jit(lambda x: jnp.cumsum(jnp.sin(x)))
    first = function(X)
    function(X)
    assert events == {"compile_requests_use_cache": 1, "cache_misses": 1}
    before = compiler.compilations.total()
    np.testing.assert_array_equal(fresh(lambda y: jnp.cumsum(jnp.sin(y)), X), first)
    assert compiler.compilations.total() == before
    assert events["cache_hits"] == events["cache_hits_original"] == events["cache_misses"] == 1


def test_a_hit_in_a_new_process_imports_no_pass(events, tmp_path):
    program = (
        "import sys, spile; spile.jit(lambda x: x @ x)(spile.numpy.ones((9, 9)));"
        "print('spile._impl.passes.pipeline' in sys.modules)"
    )
    env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    outputs = [subprocess.check_output([sys.executable, "-c", program], env=env) for _ in "ab"]
    assert outputs == [b"True\n", b"False\n"]


@pytest.mark.parametrize("size, hits", [(3, 0), (100, 1)])
def test_constants_come_from_the_fresh_trace(events, size, hits):
    for constant in (X[:size] + 1, X[:size] + 2):
        result = fresh(lambda x, c=constant: x * c, X[:size])
        np.testing.assert_array_equal(result, X[:size] * constant)
    assert events["cache_hits"] == hits


def test_a_literal_is_part_of_the_key(events):
    signs = [np.signbit(fresh(lambda x, zero=zero: x * zero, 1.0)) for zero in (0.0, -0.0)]
    assert signs == [False, True]


def test_callbacks_come_from_the_fresh_trace(events):
    def run(log):
        def step(i, x):
            jax.debug.callback(lambda i: log.append(("first", int(i))), i)
            jax.debug.callback(lambda i: log.append(("second", int(i))), i)
            return jax.pure_callback(lambda x: x + len(log), x, x)

        return fresh(lambda x: lax.fori_loop(0, 2, step, x), np.float32(0)), log

    (first, log), (second, longer) = run([]), run([None])
    assert log == [("first", 0), ("second", 0), ("first", 1), ("second", 1)] == longer[1:]
    assert (first, second, events["cache_hits"]) == (6, 8, 1)


def test_symbolic_code_is_cached(events):
    for size in (5, 9):
        jax.clear_caches()
        total = jax.jit(lambda x: jnp.sort(x).sum(), symbolic_shapes="b")(X[:size])
        np.testing.assert_allclose(total, X[:size].sum(), rtol=1e-6)
    assert events["cache_hits"] == 1


@pytest.mark.parametrize(
    "name, value, hits",
    [
        ("spile_fast_math", True, 0),
        ("spile_enable_passes", False, 0),
        ("default_matmul_precision", "float32", 0),
        ("num_cpu_devices", 3, 0),
        ("spile_dump_to", "unused", 1),
        ("persistent_cache_min_entry_size_bytes", 1, 1),
    ],
)
def test_options_in_the_key(events, name, value, hits):
    fresh(jnp.exp, X)
    with option(name, value):
        fresh(jnp.exp, X)
    assert events["cache_hits"] == hits


@pytest.mark.parametrize(
    "name, value",
    [
        ("enable_compilation_cache", False),
        ("persistent_cache_min_compile_time_secs", 1000),
        ("persistent_cache_min_entry_size_bytes", 10**9),
        ("compilation_cache_max_size", 10),
    ],
)
def test_an_entry_that_is_not_written_is_no_miss(events, tmp_path, name, value):
    with option(name, value):
        fresh(jnp.exp, X)
    assert (events["cache_misses"], list(tmp_path.iterdir())) == (0, [])


def test_the_least_recently_used_entry_goes_first(events, tmp_path):
    def run(number):
        before = set(tmp_path.iterdir())
        fresh(lambda x: x + number, X)
        return set(tmp_path.iterdir()) - before

    (first,), (second,) = run(1.0), run(2.0)
    os.utime(first, (1, 1))
    os.utime(second, (2, 2))
    run(1.0)
    (other := tmp_path / "notes.txt").write_text("x" * 10**5)
    with option("compilation_cache_max_size", first.stat().st_size * 2.5):
        (third,) = run(3.0)
    assert set(tmp_path.iterdir()) == {first, third, other}


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:900] + b"?" + x[901:]]
)
def test_a_damaged_entry_is_replaced(events, tmp_path, damage):
    expected = fresh(jnp.exp, X)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_array_equal(fresh(jnp.exp, X), expected)
    fresh(jnp.exp, X)
    assert events["cache_hits"] == 1


def test_an_unwritable_folder_warns_once(events, tmp_path):
    (tmp_path / "file").touch()
    compilation_cache.set_cache_dir(tmp_path / "file" / "cache")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [fresh(f, 4.0) for f in (jnp.sqrt, jnp.negative)] == [2, -4]
    assert len(caught) == 1 and "cannot be written" in str(caught[0].message)


def test_xla_flags_feed_the_options(tmp_path):
    flags = f"--xla_other --xla_dump_to={tmp_path} --xla_cpu_enable_fast_math=true"
    program = "import spile; spile.jit(lambda x, y: x / y)(spile.numpy.ones(99), 3.0)"
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"XLA_FLAGS": flags}, check=True
    )
    (loops,) = tmp_path.glob("*/*memory.loops")
    assert "= mul(" in loops.read_text()


def test_listeners_come_and_go():
    seen = []
    listener = lambda *args, **details: seen.append((*args, details))
    monitoring.register_event_duration_secs_listener(listener)
    with contextlib.ExitStack() as stack:
        stack.callback(monitoring.unregister_event_duration_listener, listener)
        monitoring.record_event_duration_secs("step", 2.0, phase="warm")
        monitoring.record_event("of another kind")
    monitoring.record_event_duration_secs("late", 1.0)
    assert seen == [("step", 2.0, {"phase": "warm"})]
    with pytest.raises(ValueError, match="not listening"):
        monitoring.unregister_event_listener(listener)
