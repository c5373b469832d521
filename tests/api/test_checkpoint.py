"""What a checkpoint saves and recomputes."""

import collections

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.model.machine import Machine
from spile._impl.passes.pipeline import simplify
from spile.ad_checkpoint import Recompute, Saveable, checkpoint_name, print_saved_residuals

policies = jax.checkpoint_policies

pytestmark = pytest.mark.usefixtures("flag")


def counts(closed):
    found = collections.Counter()
    for eqn in closed.eqns:
        found[eqn.primitive.name] += 1
        for sub in eqn.subjaxprs():
            found += counts(sub)
    return found


@pytest.mark.parametrize(
    ("policy", "sines", "cosines"),
    [
        (None, 1, 2),
        (policies.nothing_saveable, 1, 2),
        (lambda *_, **__: Recompute, 1, 2),
        (policies.everything_saveable, 0, 0),
        (lambda *_, **__: Saveable, 0, 0),
        (lambda primitive, *_, **__: primitive.name == "sin", 0, 2),
    ],
)
def test_what_the_backward_pass_recomputes(policy, sines, cosines):
    _, pull_back = jax.vjp(jax.checkpoint(lambda x: jnp.sin(jnp.sin(x)), policy=policy), 1.0)
    found = counts(jax.make_jaxpr(pull_back)(1.0))
    assert (found["sin"], found["cos"]) == (sines, cosines)
    np.testing.assert_allclose(pull_back(1.0), np.cos(np.sin(1)) * np.cos(1), 1e-6)


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (policies.dots_saveable, ["dot_general", "dot_general"]),
        (policies.dots_with_no_batch_dims_saveable, ["dot_general"]),
        (policies.offload_dot_with_no_batch_dims("device", "pinned_host"), ["device_put"]),
        (policies.save_only_these_names("a"), ["'a'"]),
        (policies.save_any_names_but_these("a"), ["'b'"]),
        (policies.save_anything_except_these_names("a"), ["cos", "cos", "cos", "cos"]),
        (
            policies.save_from_both_policies(
                policies.save_only_these_names("a"), policies.save_only_these_names("b")
            ),
            ["'a'", "'b'"],
        ),
        (
            policies.save_and_offload_only_these_names(
                names_which_can_be_saved=["a"],
                names_which_can_be_offloaded=["b"],
                offload_src="device",
                offload_dst="disk",
            ),
            ["'a'", "device_put"],
        ),
    ],
)
def test_policies(capsys, policy, kept):
    def f(x):
        named = jnp.sin(checkpoint_name(-x, "a")) + jnp.sin(checkpoint_name(2 * x, "b"))
        return named + jnp.sin(x @ x) + jnp.sin(jax.vmap(jnp.dot)(x, x))

    print_saved_residuals(jax.checkpoint(f, policy=policy), np.eye(2))
    lines = capsys.readouterr().out.splitlines()
    lines.remove("f32[2,2] from the argument x")
    assert sorted(line.split(" from test_checkpoint.py:")[0].split()[-1] for line in lines) == kept


def test_a_policy_must_answer_with_a_bool():
    with pytest.raises(TypeError, match="Value returned by a remat policy should be a bool"):
        jax.grad(jax.checkpoint(jnp.sin, policy=lambda *_, **__: "yes"))(1.0)


@pytest.mark.parametrize(("prevent_cse", "expected"), [(True, 2), (False, 1)])
def test_the_compiler_does_not_undo_a_recomputation(prevent_cse, expected):
    closed = jax.make_jaxpr(
        jax.value_and_grad(jax.checkpoint(lambda x: jnp.exp(x) ** 2, prevent_cse=prevent_cse))
    )(1.0)
    assert counts(simplify(closed, Machine(), lambda *_: None))["exp"] == expected
