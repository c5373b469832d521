"""Functions survive pickle, cloudpickle, deepcopy and process pools."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile.nn import initializers
from tests.api import decorated
from tests.public import PATHS, offered

COPIERS = {
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "cloudpickle": lambda x: pickle.loads(cloudpickle.dumps(x)),
    "deepcopy": copy.deepcopy,
}
each_copier = pytest.mark.parametrize("copied", COPIERS.values(), ids=COPIERS)


@pytest.mark.parametrize("way", ["pickle", "cloudpickle"])
def test_every_public_callable_comes_back_as_itself(way):
    def is_lost(value):
        try:
            back = COPIERS[way](value)
        except Exception:
            return True
        if hasattr(value, "keywords"):  # A functools.partial.
            return back.func is not value.func
        return back != value

    lost = [f"{path}.{name}" for path in PATHS for name, x in offered(path).items() if is_lost(x)]
    assert lost == []


def test_every_public_callable_can_be_deep_copied():
    values = [x for path in PATHS for x in offered(path).values()]
    assert list(map(type, copy.deepcopy(values))) == list(map(type, values))


@each_copier
def test_primitives_keep_their_identity_and_so_their_rules(copied):
    primitives = [x for name, x in vars(jax.lax).items() if name.endswith("_p")]
    assert primitives and copied(primitives) == primitives


@each_copier
def test_decorated_functions_work(copied):
    for function in decorated.NAMED + decorated.UNNAMED:
        decorated.check(copied(function))
    assert [jax.grad(copied(function))(1.0) for function in decorated.WITH_RULES] == [2, 2, 2]


def test_a_decorated_function_is_pickled_by_name():
    assert all(COPIERS["pickle"](function) is function for function in decorated.NAMED)


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy])
def test_a_copy_has_rules_of_its_own(copied):
    guided = copied(jax.nn.relu)
    guided.defjvp(lambda x, t: (guided(*x), 5 * t[0]))
    assert (jax.grad(guided)(1.0), jax.grad(jax.nn.relu)(1.0)) == (5, 1)


def test_cloudpickle_takes_local_functions_that_refer_to_themselves():
    @jax.custom_jvp
    def power(x):
        return x**3

    power.defjvp(lambda x, t: (power(*x), 7 * t[0]))
    step = jax.jit(lambda x, n: step(jax.grad(power)(x) * x, n - 1) if n else x, static_argnums=1)
    assert COPIERS["cloudpickle"](step)(1.0, 2) == 49


@each_copier
@pytest.mark.parametrize("name", sorted({*initializers.__all__} - {"Initializer", "zeros", "ones"}))
def test_initializers(copied, name):
    arguments = {"constant": (3,), "variance_scaling": (2, "fan_in", "normal")}.get(name, ())
    init = getattr(initializers, name)(*arguments, dtype=jnp.float32)
    np.testing.assert_array_equal(*[f(jax.random.key(0), (1, 2, 3)) for f in (init, copied(init))])


@each_copier
def test_policies(copied):
    policies = jax.checkpoint_policies
    either = policies.save_from_both_policies(
        policies.save_only_these_names("a"), policies.dots_saveable
    )
    moved = policies.save_and_offload_only_these_names(
        names_which_can_be_saved="a",
        names_which_can_be_offloaded="b",
        offload_src="device",
        offload_dst="pinned_host",
    )
    for policy in (either, moved, policies.offload_dot_with_no_batch_dims("device", "pinned_host")):
        for name in "abc":
            assert copied(policy)(policies.name_p, name=name) == policy(policies.name_p, name=name)


def test_copies_do_not_free_the_machine_code_of_their_originals():
    jitted = jax.jit(lambda x: x + 1)
    compiled, exported = jitted.lower(1).compile(), jax.export.export(jitted)(1)
    jaxpr = jitted.trace(1).jaxpr
    assert compiled(1) == exported.call(1) == 2
    copies = copy.deepcopy([compiled, exported, jaxpr])
    assert copies[0](1) == copies[1].call(1) == 2 and not copies[2].forms
    assert str(COPIERS["cloudpickle"](jaxpr)) == str(jaxpr)
    with pytest.raises(TypeError, match="cannot be pickled"):
        cloudpickle.dumps(compiled)
    del copies
    gc.collect()
    assert compiled(1) == exported.call(1) == jitted(1) == 2


@pytest.mark.parametrize("library, runner", [("spile", []), ("jax", ["-m", "spile", "run"])])
def test_a_script_sends_its_functions_to_other_processes(library, runner):
    command = [sys.executable, *runner, decorated.__file__]
    subprocess.run(command, env=os.environ | {"LIBRARY": library}, check=True, timeout=120)


def test_each_function_that_the_first_release_could_pickle_loads():
    """The file maps a module and a name to that function's own pickle."""
    pickles = pickle.loads((Path(__file__).parent / "version_1_functions.pickle").read_bytes())
    assert len(pickles) > 600
    assert [pickle.loads(x).__name__ for x in pickles.values()] == [name for _, name in pickles]


def test_pickles_of_the_first_release_load():
    """Each function in it gives 6 for `(2., 3.)`."""
    functions, kinds = pickle.loads((Path(__file__).parent / "version_1.pickle").read_bytes())
    assert [function(2.0, 3.0) for function in functions] == [6] * 6
    assert kinds[0](2.0) == -2 and kinds[0].outer.__name__ == "outer"
    assert kinds[1:3] == [jnp.float32, jnp.sum]
    with kinds[3](True):
        assert jnp.ones(1).dtype == np.float64
