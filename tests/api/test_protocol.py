"""Reading, building and interpreting jaxprs, as other packages do."""

import copy

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.extend import core
from spile.extend import linear_util as lu
from spile.interpreters import ad, batching
from spile.interpreters import partial_eval as pe
from tests.ops.dialect import equations, forwarded, rebuilt
from tests.oracle import assert_same, outcome

X = np.array([3.0, 1.0, 2.0], np.float32)

PRELUDE = """
import importlib
core, lu, su = (
    importlib.import_module(f"{jax.__name__}.extend.{name}")
    for name in ("core", "linear_util", "source_info_util")
)
ad, batching, pe = (
    importlib.import_module(f"{jax.__name__}.interpreters.{name}")
    for name in ("ad", "batching", "partial_eval")
)
wrap = lambda f: lu.wrap_init(f, debug_info=jax.api_util.debug_info("test", f, (), {}))
names = lambda jaxpr: [eqn.primitive.name for eqn in jaxpr.eqns]
"""

PROGRAMS = {
    "a jaxpr built by hand": """
a, b, c, i = map(core.gensym(), [jax.typeof(x)] * 3 + [jax.typeof(x.astype(int))])
two = core.Literal(2.0, jax.typeof(np.float32(2)))
eqns = [
    core.new_jaxpr_eqn([a, two], [b], lax.mul_p, {"out_dtype": None}, core.no_effects),
    core.new_jaxpr_eqn([b], [c, core.DropVar(i.aval)], lax.top_k_p, {"k": 3, "axis": 0}, set()),
]
jaxpr = core.Jaxpr([], [a], [c], eqns, debug_info=core.DebugInfo("test", "f", None, None))
core.check_jaxpr(jaxpr)
f = lambda x: jax.core.eval_jaxpr(jaxpr, [], x)[0]
f(x), jax.jit(f)(x), jax.grad(lambda x: f(x)[0])(x)
""",
    "an equation replaced inside a loop": """
closed = jax.make_jaxpr(lambda x: lax.scan(lambda c, y: (lax.sin(c) + y, c), x[0], x))(x)
def swap(eqn):
    if eqn.primitive is lax.scan_p:
        body = eqn.params["jaxpr"].map_jaxpr(lambda j: j.replace(eqns=list(map(swap, j.eqns))))
        return eqn.replace(params=eqn.params | {"jaxpr": body})
    return eqn.replace(primitive=lax.cos_p) if eqn.primitive is lax.sin_p else eqn
changed = closed.replace(jaxpr=closed.jaxpr.replace(eqns=list(map(swap, closed.eqns))))
jax.jit(core.jaxpr_as_fun(changed))(x), jax.grad(lambda x: core.jaxpr_as_fun(changed)(x)[0])(x)
""",
    "a parameter changed in place": """
closed = jax.make_jaxpr(lambda x: lax.integer_pow(x, 2))(x)
closed.eqns[0].params["y"] = 3
core.jaxpr_as_fun(closed)(x)
""",
    "bodies with constants": """
one, two = jax.make_jaxpr(lambda y: y + x)(x), jax.make_jaxpr(lambda y: y * x[::-1])(x)
test = jax.make_jaxpr(lambda y: (y < 4 * x).all())(x)
loop = dict(cond_jaxpr=test, cond_nconsts=0, body_jaxpr=one, body_nconsts=0)
picked = [lax.cond_p.bind(np.int32(i), x, branches=(one, two)) for i in (0, 1)]
picked, lax.while_p.bind(x, **loop)
""",
    "dead code in a copy": """
closed = jax.make_jaxpr(lambda a, b: jax.jit(lambda a, b: (lax.sin(a), lax.cos(b)))(a, b))(x, x)
copied = closed.jaxpr.replace(eqns=[eqn.replace() for eqn in closed.eqns])
pruned = [pe.dce_jaxpr(jaxpr, [False, True]) for jaxpr in (closed.jaxpr, copied)]
[(names(j.eqns[0].params["jaxpr"]), used, jax.core.eval_jaxpr(j, [], x)) for j, used in pruned]
""",
    "source lines and scopes": """
first = jax.make_jaxpr(jax.named_scope("a")(jax.named_scope("b")(lax.sin)))(x).eqns[0]
def again(x):
    info = first.source_info
    stack = su.current_name_stack() + info.name_stack
    with su.user_context(info.traceback, name_stack=stack), first.ctx.manager:
        with su.extend_name_stack("c"):
            return lax.cos(x)
second = jax.make_jaxpr(again)(x).eqns[0].source_info
str(second.name_stack), second.traceback == first.source_info.traceback
""",
    "debug information": """
def step(state, rate): return {"w": state["w"] * rate}
info = jax.make_jaxpr(step)({"w": x}, 2.0).jaxpr.debug_info
info.func_name, info.arg_names, info.result_paths, info.filter_arg_names([False, True])
""",
    "transformations of functions": """
@lu.transformation2
def scaled(f, factor, *args): return [factor * y for y in f(*args)]
@lu.transformation_with_aux2
def counted(f, store, *args):
    store.store(len(args))
    return f(*args)
in_tree = jax.tree.structure(({"x": 0},))
flat, tree = jax.api_util.flatten_fun_nokwargs(wrap(lambda d: {"y": d["x"]}), in_tree)
fun, count = counted(scaled(flat, 3.0))
jaxpr, avals, consts = pe.trace_to_jaxpr_dynamic(fun, [jax.typeof(x)])
names(jaxpr), count(), str(tree()), jax.core.eval_jaxpr(jaxpr, consts, x)
""",
    "arguments": """
util = jax.api_util
fun, moving = util.argnums_partial(wrap(lambda a, b, c: a - b * c), (2, 0), (1, 2, 3))
tree = jax.tree.structure((((1, 2), 3), {"k": 4}))
(
    moving, fun.call_wrapped(5, 7), util.donation_vector((0,), ("k",), tree),
    util.rebase_donate_argnums((1, 3), (0, 2)), util.flatten_axes("f", tree, ((0, None), 1)),
)
""",
    "the tables of rules": """
order = dict(dimension=0, is_stable=True, num_keys=1)
numbers = lax.GatherDimensionNumbers((), (0,), (0,))
take = dict(dimension_numbers=numbers, slice_sizes=(1,), unique_indices=False, fill_value=None)
take |= dict(indices_are_sorted=False, mode=lax.GatherScatterMode.CLIP)
rows = jnp.array([[2], [2]])
still = ad.Zero(jax.typeof(rows).to_tangent_aval())
(
    tuple(ad.primitive_jvps[lax.sin_p]((x,), (x,), accuracy=None)),
    [list(part) for part in ad.primitive_jvps[lax.sort_p]((x,), (2 * x,), **order)],
    tuple(ad.primitive_jvps[lax.gather_p]((x, rows), (2 * x, still), **take)),
    lax.gather_p.abstract_eval(jax.typeof(x), jax.typeof(rows), **take)[0].shape,
    lax.sin_p.impl(x, accuracy=None),
)
""",
    "what is in scope": """
seen = []
def f(x):
    under = core.unsafe_am_i_under_a_jit_DO_NOT_USE(), core.unsafe_am_i_under_a_vmap_DO_NOT_USE()
    seen.append((under, list(core.unsafe_get_axis_names_DO_NOT_USE())))
    return x
f(x), jax.jit(f)(x), jax.vmap(f, axis_name="i")(x)
seen
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_as_in_jax(name, oracle):
    source = PRELUDE + PROGRAMS[name]
    assert_same(outcome(source, {"x": X}), oracle.run(source, x=X), weak_types=False)


def test_a_jaxpr_that_was_only_read_runs_as_it_was_traced():
    f = lambda x: jnp.sort(x)[jnp.array([1, 1])]
    closed = jax.make_jaxpr(f)(X)
    assert "sort[" in str(closed)
    native = lambda g: [eqn.primitive for eqn in jax.make_jaxpr(g)(X).original().eqns]
    assert (
        native(core.jaxpr_as_fun(closed)) == native(f) != native(core.jaxpr_as_fun(rebuilt(closed)))
    )
    np.testing.assert_array_equal(core.jaxpr_as_fun(copy.deepcopy(closed))(X), [f(X)])


def test_an_operation_is_still_shown_when_a_result_is_pruned():
    closed = jax.make_jaxpr(lambda x: lax.split(x, (1, 2)))(X)
    pruned, _ = pe.dce_jaxpr(closed.jaxpr, [False, True])
    assert [eqn.primitive for eqn in pruned.eqns] == [lax.split_p]
    np.testing.assert_array_equal(jax.core.eval_jaxpr(pruned, [], X), [X[1:]])


@jax.custom_vjp
def reverse_rule(x, n):
    return x * n, n


reverse_rule.defvjp(lambda x, n: ((x * n, n), x), lambda x, cts: (x * cts[0] * 5, None))


@jax.custom_jvp
def forward_rule(x, n):
    return x * n, n


forward_rule.defjvp(lambda xs, ts: (forward_rule(*xs), (xs[0] * ts[0] * 5, ts[1])))


@pytest.mark.parametrize("function", [reverse_rule, forward_rule])
@pytest.mark.parametrize("inner", [lambda f: f, jax.jit, jax.checkpoint])
def test_custom_derivatives_pass_through_other_interpreters(function, inner):
    f = inner(lambda x: jax.vmap(function, (0, None))(x, 2)[0].sum() + function(x, 2)[0].sum())
    replayed = lambda x: core.jaxpr_as_fun(rebuilt(jax.make_jaxpr(f)(x)))(x)[0]
    for g in (forwarded(f), replayed, forwarded(replayed)):
        np.testing.assert_allclose(jax.grad(g)(X), 10 * X)
        np.testing.assert_allclose(jax.jit(jax.grad(g))(X), 10 * X)


def test_a_custom_derivative_with_constants_under_a_foreign_trace():
    def f(x):
        shifted = jax.custom_jvp(lambda y: y + X)
        shifted.defjvps(lambda t, *_: 7 * t)
        return shifted(x).sum()

    closed = jax.make_jaxpr(f)(X)
    assert closed.eqns[0].params["num_consts"] == 1
    assert (jax.grad(lambda x: forwarded(core.jaxpr_as_fun(closed))(x)[0])(X) == 7).all()


def test_a_foreign_trace_sees_into_calls_and_keeps_named_axes():
    seen = []
    f = forwarded(lambda x: lax.psum(jax.jit(jnp.sort)(x), "i"), seen)
    np.testing.assert_array_equal(jax.vmap(f, axis_name="i")(np.stack([X, X]))[0], [2, 4, 6])
    assert [eqn.primitive for eqn in seen[0][1]["jaxpr"].eqns] == [lax.sort_p]


def test_a_trace_that_lacks_a_method_is_told_which():
    with core.set_current_trace(jax.core.Trace()), pytest.raises(NotImplementedError, match="_jvp"):
        forward_rule(X, 2)


def test_a_call_primitive():
    region_p = core.CallPrimitive("region")
    region_p.def_impl(core.call_impl)
    f = lambda x: region_p.bind(x, subfuns=(lu.wrap_init(lambda y: [y * x]),), label="a")[0]
    closed = jax.make_jaxpr(f)(X)
    assert [eqn.primitive for eqn in equations(closed)] == [region_p, lax.mul_p]
    assert closed.eqns[0].params["label"] == "a"
    for g in (f, jax.jit(f), forwarded(f), lambda x: core.jaxpr_as_fun(rebuilt(closed))(x)[0]):
        np.testing.assert_array_equal(jax.jvp(g, [X], [np.ones_like(X)]), [X * X, 2 * X])


def test_derived_rules():
    (cotangent,) = ad.primitive_transposes[lax.tile_p](
        np.ones(6, np.float32), ad.UndefinedPrimal(jax.typeof(X)), reps=(2,)
    )
    assert cotangent.tolist() == [2, 2, 2]
    outer_p = core.Primitive("outer")
    batching.fancy_primitive_batchers[outer_p] = batching.fancy_primitive_batchers[lax.tile_p]
    assert jax.vmap(lambda x: outer_p.bind(x, reps=(2,)))(X[:, None]).tolist() == [
        [x, x] for x in X
    ]


def test_a_rule_for_dead_code():
    pair_p = core.Primitive("pair")
    pair_p.multiple_results = True
    pair_p.def_abstract_eval(lambda *avals: avals)

    def rule(used, eqn):
        keep = lambda variables: [x for x, is_used in zip(variables, used) if is_used]
        return used, eqn.replace(invars=keep(eqn.invars), outvars=keep(eqn.outvars))

    pe.dce_rules[pair_p] = rule
    jaxpr = jax.make_jaxpr(pair_p.bind)(X, X).jaxpr
    assert pe.dce_jaxpr(jaxpr, [False, True])[1] == [False, True]


def test_a_cached_call_fills_the_stores_again():
    noted = lu.transformation_with_aux2(lambda f, store, x: (store.store(x), f(x))[1])
    runs, identity = [], lambda x: x
    call = lu.cache(lambda fun, x: (runs.append(x), fun.call_wrapped(x))[1])
    for _ in range(2):
        fun, note = noted(lu.wrap_init(identity))
        with pytest.raises(lu.StoreException, match="empty"):
            note()
        assert (call(fun, 4), note()) == (4, 4)
    assert runs == [4]


def test_bind_still_takes_native_parameters():
    window = {"axes": (0,), "sizes": (2,), "mode": "clip", "fill_value": None}
    assert lax.gather_p.bind(X, np.int32(1), **window).tolist() == [1, 2]
    assert lax.reshape_p.bind(lax.mul_p.bind(X, X), new_sizes=(1, 3)).tolist() == [[9, 1, 4]]
    jaxpr = jax.make_jaxpr(jnp.sort)(X)
    for call_p in (core.primitives.call_p, core.primitives.closed_call_p):
        assert call_p.bind(X, jaxpr=jaxpr)[0].tolist() == [1, 2, 3]
    assert core.primitives.jit_p.bind(X, jaxpr=jaxpr, name="f")[0].tolist() == [1, 2, 3]


def test_operations_are_shown_whole_under_a_derivative():
    def loss(w):
        y = lax.conv_general_dilated(
            X[None, :, None], w, [1], "SAME", None, None, ("NHC", "HIO", "NHC")
        )
        return lax.top_k(y.ravel(), 2)[0].sum()

    w = X.reshape(3, 1, 1)
    for f in (jax.value_and_grad(loss), lambda w: jax.jvp(loss, [w], [w])):
        closed = jax.make_jaxpr(f)(w)
        value_only, _ = pe.dce_jaxpr(closed.jaxpr, [True, False])
        assert [eqn.primitive.name for eqn in value_only.eqns][
            -4:
        ] == "conv_general_dilated reshape top_k reduce_sum".split()
        for got, want in zip(core.jaxpr_as_fun(rebuilt(closed))(w), f(w)):
            np.testing.assert_allclose(got, want)
