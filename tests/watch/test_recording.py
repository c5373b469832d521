"""Recording values from inside compiled code."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax, watch
from spile._impl.base import config
from spile.watch import _recording


def recorded(function, *args):
    with watch.recording() as log:
        function(*args)
    return {name: jax.tree.map(np.ndarray.tolist, rows) for name, rows in log.items()}


def count_to(n, **limits):
    return lax.while_loop(lambda i: i < n, lambda i: watch.record("i", i, **limits) + 1, 0)


def test_it_costs_nothing_while_off():
    function = lambda x: watch.record_grad("g", watch.record("x", x))
    assert jax.make_jaxpr(function)(1.0).eqns == []


def test_a_function_compiled_before_records_once_asked():
    function = jax.jit(count_to)
    function(2)
    assert recorded(function, 3) == {"i": [0, 1, 2]}
    function(5)
    assert recorded(function, 1) == {"i": [0]}


def test_compiled_code_does_not_enter_python(monkeypatch):
    monkeypatch.delattr(_recording.Series, "__call__")
    assert len(recorded(jax.jit(count_to), 100_000)["i"]) == 100_000


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_pytrees_keep_their_structure_and_dtypes(wrap):
    value = {"a": jnp.ones((2, 3), jnp.bfloat16), "b": (True, jax.random.key(5), jnp.zeros(0))}
    with watch.recording() as log:
        for _ in range(2):
            wrap(lambda x: watch.record("tree", x))(value)
    assert (log["tree"]["a"].shape, log["tree"]["a"].dtype) == ((2, 2, 3), jnp.bfloat16)
    assert [x.tolist() for x in log["tree"]["b"]] == [[True] * 2, [[0, 5]] * 2, [[], []]]


@pytest.mark.parametrize(
    "limits, expected",
    [({"every": 4}, [0, 4, 8]), ({"last": 3}, [7, 8, 9]), ({"every": 3, "last": 2}, [6, 9])]
    + [({"last": n}, list(range(10))) for n in (10, 50)],
)
def test_limits(limits, expected):
    assert recorded(lambda: count_to(10, **limits)) == {"i": expected}


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["plain", "remat"])
def test_a_gradient_records_each_primal_and_cotangent_once(wrap):
    step = wrap(lambda x, _: (watch.record_grad("g", watch.record("x", x)) * x, None))
    slope = jax.jit(jax.grad(lambda x: lax.scan(step, x, None, length=2)[0]))
    assert recorded(slope, 2.0) == {"x": [2, 4], "g": [4, 16]}


def test_a_gradient_through_a_while_records_once():
    grow = lambda x: lax.while_loop(lambda x: x < 9, lambda x: 2 * watch.record("x", x), x)
    assert recorded(jax.jit(jax.grad(grow)), 2.0) == {"x": [2, 4, 8]}


def test_forward_mode_passes_a_recorded_cotangent_by():
    with watch.recording() as log:
        assert jax.jvp(lambda x: watch.record_grad("g", x) * 3, [1.0], [2.0]) == (3, 6)
    assert not log


def test_rows_keep_the_axis_of_a_batch():
    run = lambda x: lax.fori_loop(0, 2, lambda _, x: watch.record("x", x) + 10, x)
    assert recorded(jax.vmap(run), jnp.arange(3)) == {"x": [[0, 1, 2], [10, 11, 12]]}


def test_batch_elements_that_take_another_path_are_skipped():
    tapped = lambda x: watch.record_grad("g", watch.record("x", x)) ** 2
    branch = lambda x: lax.cond(x > 0, tapped, jnp.negative, x)
    xs = jnp.array([1.0, -2.0, 3.0])
    assert recorded(jax.vmap(jax.grad(branch)), xs) == {"x": [1, 3], "g": [2, 6]}
    assert recorded(jax.grad(lambda x: jax.vmap(branch)(x).sum()), xs) == {"x": [1, 3], "g": [2, 6]}
    assert recorded(jax.vmap(count_to), jnp.array([1, 3])) == {"i": [0, 0, 1, 2]}


def test_every_device_records():
    with config.options["num_cpu_devices"](3):
        rows = recorded(jax.pmap(lambda x: watch.record("x", x * 2)), jnp.arange(3))
    assert sorted(rows["x"]) == [0, 2, 4]


def test_another_thread_reads_and_an_interrupt_loses_nothing():
    def interrupt_once_seen():
        while len(log.get("i", ())) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    step = lambda i: watch.record("i", i, every=1000, last=10**6) + 1
    with pytest.raises(KeyboardInterrupt), watch.recording() as log:
        threading.Thread(target=interrupt_once_seen, daemon=True).start()
        lax.while_loop(lambda i: i != 1.5, step, 0)
    assert log["i"][1] - log["i"][0] == 1000


def test_misuse_is_explained():
    with watch.recording() as log:
        watch.record("x", 1.0)
        watch.record("x", jnp.ones(2))
        with pytest.raises(RuntimeError, match="under way"), watch.recording():
            pass
    with pytest.raises(ValueError, match="different types"):
        log["x"]
    with pytest.raises(KeyError, match="names are"):
        log["y"]
    with pytest.raises(ValueError, match="at least 1"):
        watch.record("x", 1, every=0)
    with pytest.raises(TypeError, match="name of a record"):
        watch.record(1.0, "x")


def example_log():
    with watch.recording() as log:
        count_to(3)
        watch.record("file", {"$x_$": jnp.ones(20, jnp.bfloat16)})
    return log


def test_a_saved_log_is_plain_numpy_like_the_first_version(tmp_path):
    example_log().save(tmp_path / "run.npz")
    for path in (tmp_path / "run.npz", Path(__file__).with_name("version_1.npz")):
        with np.load(path) as saved:
            assert saved.zip.comment == b"spile recording 1"
            rows = {name: x.tolist() for name, x in saved.items()}
        assert rows == {"i": [0, 1, 2], "file['$x_$']": [[1] * 20]}


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "run.npz").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", lambda *args, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        example_log().save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_plot_has_a_panel_for_each_array(tmp_path):
    figure = example_log().plot(tmp_path / "run.png")
    panels = {panel.get_title("left"): panel for panel in figure.axes}
    assert panels["i"].lines[0].get_ydata().tolist() == [0, 1, 2]
    assert panels["file['$x_$']"].images and (tmp_path / "run.png").stat().st_size
