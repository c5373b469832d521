"""No name or call that has been released stops working."""

import pytest

import spile as jax
import spile.numpy as jnp
from spile import api_util, monitoring
from spile.extend import linear_util
from tests import signatures


def test_the_snapshot_is_still_served():
    assert len(signatures.recorded()) > 1000
    assert signatures.breaks() == []


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("(a, b=)", "(a)", True),
        ("(a, b)", "(b, a)", True),
        ("(a, b=)", "(a, b)", True),
        ("(a, b=)", "(a, c=, b=)", True),
        ("(a, b=)", "(a, *, b=)", True),
        ("(a)", "(x)", True),
        ("(a)", "(a, /)", True),
        ("(a)", "(a, *, b)", True),
        ("(*, a=)", "()", True),
        ("(*, a=)", "(*, a)", True),
        ("(*xs)", "(x=)", True),
        ("(**options)", "()", True),
        ("(a, b)", "(a, b=, c=, *, d=)", False),
        ("(a, /)", "(x)", False),
        ("(a, *, b, c=)", "(a, c=, *, b)", False),
        ("(a, b=)", "(*args, **kwargs)", False),
    ],
)
def test_what_counts_as_a_break(old, new, is_break):
    assert bool(signatures.fault(signatures.parse(old), signatures.parse(new))) == is_break


def test_a_lost_name_is_noticed_although_a_placeholder_takes_its_place(monkeypatch):
    assert signatures.broken("experimental.pallas.pallas_call") == "it is gone"
    assert signatures.broken("errors.KeyReuseError") == "it is gone"
    assert signatures.broken("numpy.kaiser") is None
    monkeypatch.delattr(jnp, "kaiser")
    assert signatures.broken("numpy.kaiser") == "it is gone"


# The rest are calls of the first release whose signatures have since become JAX's.


@pytest.mark.parametrize("values", [(), (1,), (1, 2), (None, 2, 3)])
@pytest.mark.parametrize("kind", ["event_duration_secs", "event_time_span", "scalar"])
def test_an_event_has_any_number_of_values(kind, values):
    heard = []
    getattr(monitoring, f"register_{kind}_listener")(lambda *a, **k: heard.append((a, k)))
    try:
        getattr(monitoring, f"record_{kind}")("name", *values, channel=4)
    finally:
        monitoring.clear_event_listeners()
    assert heard == [(("name", *values), {"channel": 4})]


def test_the_value_of_an_event_may_be_named_as_in_jax():
    heard = []
    with monitoring.event_duration_listener(lambda event, seconds: heard.append(seconds)):
        monitoring.record_event_duration_secs(event="name", duration=2)
    assert heard == [2]


@pytest.mark.parametrize("flag", [False, True])
def test_the_second_argument_of_a_profile_changes_nothing(flag, tmp_path):
    with jax.profiler.trace(tmp_path / "block", flag):
        pass
    jax.profiler.start_trace(tmp_path / "calls", flag)
    jax.profiler.stop_trace()
    assert len(list(tmp_path.rglob("perfetto_trace.json.gz"))) == 2


@pytest.mark.parametrize("flag", [True, 1])
def test_the_third_argument_of_make_jaxpr_may_ask_for_the_shape(flag):
    assert jax.make_jaxpr(jnp.sin, (), flag)(jnp.ones(3))[1].shape == (3,)


def test_the_first_names_of_parameters():
    with jax.enable_x64(value=True):
        assert jnp.ones(1).dtype == "float64"
    assert jnp.ones(2).at[0].apply(values=jnp.negative).tolist() == [-1, 1]
    primitive = jax.extend.core.Primitive("double")
    primitive.def_impl(rule=lambda x: 2 * x)
    with jax.extend.core.take_current_trace() as trace:
        assert trace.process_primitive(primitive=primitive, args=[3], params={}) == 6
    tree = jax.tree.structure(([1, 2],))
    flat, _ = api_util.flatten_fun_nokwargs(fun=linear_util.wrap_init(sum), in_tree=tree)
    assert flat.call_wrapped(3, 4) == [7]
