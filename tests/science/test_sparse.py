"""Sparse arrays give what their dense forms give, in every layout and whatever their indices."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse

import spile as jax
import spile.numpy as jnp
from spile import _native, lax
from spile.experimental import sparse
from spile.experimental.sparse import BCOO, BCSR, COO, CSC, CSR
from spile.experimental.sparse.linalg import lobpcg_standard, spsolve

SHAPE = (3, 4, 5)
LAYOUTS = [(b, d) for b in range(4) for d in range(4 - b)]


def untidy(shape, n_batch=0, n_dense=0, seed=0, nse=7):
    """With repeats, negative indices, and NaN as padding. Also its dense form, made by NumPy."""
    rng, last = np.random.default_rng(seed), len(shape) - n_dense
    sizes = np.array(shape[n_batch:last], int)
    indices = rng.integers(-sizes - 1, sizes + 1, (*shape[:n_batch], nse, len(sizes)))
    data = rng.integers(-4, 5, (*shape[:n_batch], nse, *shape[last:])).astype(np.float32)
    dense = np.zeros(shape, np.float32)
    for at in np.ndindex(indices.shape[:-1]):
        if ((-sizes <= indices[at]) & (indices[at] < sizes)).all():
            dense[(*at[:-1], *indices[at])] += data[at]
        else:
            data[at] = np.nan
    return BCOO((data, indices), shape=shape), jnp.asarray(dense)


def assert_close(got, want):
    got = sparse.todense(got)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


W = jnp.arange(1.0, 61.0).reshape(SHAPE)
STEPS = """x; -x + y; x - y * 2; x * y; x * y[0]; x * W[0]; x / W; x + W; jnp.sin(x); abs(x) ** 3
x.astype(int); x.T; x.transpose(0, 2, 1); x.transpose(1, 0, 2); x.reshape(12, 5); x[:, None]
x.reshape(6, 10); x.sum(); x.sum((0, 2)); x.sum(1, keepdims=True); x[1]; x[:, 1:, ::2]
x[2, 3, 4]; x[:, :0]; x[..., jnp.array([4, 0, 0])]; x[jnp.array([2, 1]), jnp.array([0, 3])]
x.reshape(3, 1, 20); x[::-1, ::-1]
lax.dynamic_slice(x, (1, -3, 9), (2, 2, 3)); jnp.stack([x, y]); jnp.concatenate([x, y[:2]])
jnp.concatenate([x, y], 2); jnp.broadcast_to(x[:, :1], (2, 3, 4, 5)); x @ W[0].T; W[0].T @ x
x @ W[0, 0]; jnp.einsum('abc,abd->acd', x, W); jnp.einsum('abc,dbc->bda', x, W); jnp.vdot(x, W)
jnp.einsum('abc,abd->acd', x, y); jnp.tensordot(x, y, (2, 2)); jnp.cos(sparse.todense(x))
lax.conv_general_dilated(x, W[:2, :, :2], (2,), 'SAME', rhs_dilation=(2,))"""


@pytest.mark.parametrize("step", STEPS.replace("\n", "; ").split("; "))
def test_sparsify_gives_what_the_dense_function_gives(step):
    function = eval(f"lambda x, y: {step}")
    for k, layout in enumerate(LAYOUTS):
        (x, a), (y, b) = untidy(SHAPE, *layout), untidy(SHAPE, *LAYOUTS[k * 3 % 10], seed=1)
        assert_close(sparse.sparsify(function)(x, y), function(a, b))


def test_every_layout_becomes_every_other():
    for old, (n_batch, n_dense) in itertools.product(LAYOUTS, LAYOUTS):
        x, dense = untidy(SHAPE, *old)
        new = x.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
        assert (new.n_batch, new.n_dense) == (n_batch, n_dense)
        assert_close(new, dense)
    with pytest.raises(sparse.SparseEfficiencyError, match="3 times as much"):
        untidy(SHAPE)[0].update_layout(n_batch=1)


@pytest.mark.parametrize(("n_batch", "n_dense"), LAYOUTS)
def test_conversions_keep_the_elements(n_batch, n_dense):
    x, dense = untidy(SHAPE, n_batch, n_dense)
    made, summed = BCOO.fromdense(dense, n_batch=n_batch, n_dense=n_dense), x.sum_duplicates()
    summed = summed.sum_duplicates()  # Entries that cancel are zeros only once they are summed.
    assert_close(made, dense)
    np.testing.assert_array_equal(summed.indices, made.indices)
    np.testing.assert_array_equal(summed.data, made.data)
    assert_close(x.sort_indices(), dense)
    assert_close(sparse.bcoo_extract(x, dense), dense)
    if x.n_sparse == 2:
        rows = BCSR.from_bcoo(x)
        assert_close(rows, dense)
        assert_close(rows @ W[0].T, dense @ W[0].T)
        assert_close(pickle.loads(pickle.dumps(rows.sum_duplicates())), dense)


def test_stored_arrays_are_those_of_jax(oracle):
    source = """from_ = __import__(jax.__name__ + ".experimental.sparse").experimental.sparse
made = [kind.fromdense(x, nse=6) for kind in (from_.BCOO, from_.BCSR, from_.COO, from_.CSC)]
made += [from_.eye(2, 3, 1, n_batch=1), from_.empty((2, 3), nse=1), made[0].T + made[0].T]
made += [from_.random_bcoo(jax.random.key(0), (2, 9), nse=0.3, n_batch=1)]
[np.asarray(y).tolist() for y in jax.tree.leaves(made)], list(map(repr, made))"""
    oracle.compare(source, x=np.array([[1, 0, 2], [0, 0, 3]], np.float32))


@pytest.mark.parametrize("kind", [BCOO, BCSR, COO, CSR, CSC])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bfloat16", "int32", "bool"])
def test_products_in_each_format_and_dtype(kind, dtype):
    factor = 1 + 2j if dtype == "complex64" else 1
    dense, x = (untidy((4, 5))[1] * factor).astype(dtype), (W[0] % 3 * factor).astype(dtype)
    matrix = kind.fromdense(dense, nse=9)
    assert_close(matrix @ x.T, dense @ x.T)
    assert_close(x[:, 0] @ matrix, x[:, 0] @ dense)
    assert_close(matrix.T, dense.T)


def large(order):
    """Several chunks of entries, with empty rows and very long ones."""
    rng, nse = np.random.default_rng(0), 150_000
    rows = np.sort((3000 * rng.random(nse) ** 4).astype(np.int32) // 2 * 2)
    if order == "nearly":
        rows[[5, 70_001, 149_990]] = [2999, 0, -7]
    rows = rng.permutation(rows) if order == "shuffled" else rows
    columns = rng.integers(0, 2000, nse, np.int32)
    data = rng.standard_normal(nse, np.float32)
    exact = scipy.sparse.coo_array((data.astype(float), (rows % 3000, columns)), (3000, 2000))
    matrix = BCOO((data, np.stack([rows, columns], 1)), shape=exact.shape)
    return (BCSR.from_bcoo(matrix) if order == "compressed" else matrix), exact


@pytest.mark.parametrize("order", ["sorted", "nearly", "shuffled", "compressed"])
def test_large_products_have_the_same_bits_on_any_number_of_threads(order):
    (matrix, exact), before = large(order), _native.thread_count()
    for width in (1, 47):
        x, y = (
            np.random.default_rng(1).standard_normal(s, np.float32)
            for s in [(2000, width), (width, 3000)]
        )
        results = []
        try:
            for threads in (1, 3):
                _native.set_thread_count(threads)
                results.append([matrix @ x, y @ matrix])
        finally:
            _native.set_thread_count(before)
        for one, several, want in zip(*results, [exact @ x, y @ exact]):
            np.testing.assert_array_equal(one, several)
            np.testing.assert_allclose(one, want, atol=1e-5 * abs(want).max())


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32])
def test_wild_indices_touch_nothing(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    wild = np.array([limits.max, limits.min or 99, limits.max // 2, 50], dtype)
    indices = np.stack([np.append(wild, [1] * 5), np.append([1] * 5, wild)], 1).astype(dtype)
    with jax.enable_x64():
        matrix, want = BCOO((np.ones(9), indices), shape=(3, 3)), jnp.zeros((3, 3)).at[1, 1].set(1)
        for got in (matrix, matrix @ jnp.eye(3), jnp.eye(3) @ matrix):
            assert_close(got, want)
        assert_close(matrix @ jnp.ones(3), want[1])
        starts = rng.choice(np.append(wild, np.arange(0, 90_000, 99, dtype)), 3001)
        broken = BCSR((np.ones(90_000), rng.choice(wild, 90_000), starts), shape=(3000, 3))
        assert not (broken @ jnp.ones(3)).any() and not (jnp.ones((2, 3000)) @ broken).any()


@pytest.mark.parametrize("compress", [False, True])
def test_products_under_transformations(compress):
    matrix, _ = untidy(SHAPE, 1)
    matrix = BCSR.from_bcoo(matrix) if compress else matrix

    def both(function):
        def run(convert, data, x):
            return jnp.sin(convert(matrix._replace(data=data)) @ x).sum()

        found, wanted = (
            function(lambda *a, f=f: run(f, *a)) for f in (lambda m: m, sparse.todense)
        )
        jax.tree.map(assert_close, found, wanted)

    data, x = matrix.data, W[0].T / 60
    both(lambda f: jax.jit(jax.grad(f, (0, 1)))(data, x))
    both(lambda f: jax.hessian(f, 1)(data, x))
    both(lambda f: jax.vmap(jax.grad(f))(jnp.stack([data, 2 * data]), jnp.stack([x, -x])))
    assert_close(jax.vmap(lambda m: m @ x)(matrix), matrix.todense() @ x)
    assert_close(jax.vmap(lambda m, s: m * s)(matrix, W[:, 0, 0]), matrix.todense() * W[:, :1, :1])


def test_a_product_is_one_call_and_can_be_stored_or_lowered():
    matrix, x = BCSR.fromdense(untidy((4, 5))[1]), W[0, 0]
    product = jax.jit(lambda x: matrix @ x)
    stored = jax.export.deserialize(jax.export.export(product)(x).serialize())
    assert_close(stored.call(x), matrix.todense() @ x)
    assert "stablehlo.scatter" in product.lower(x).as_text()
    from spile._impl.backends.compile import compile_jaxpr

    program = compile_jaxpr(jax.make_jaxpr(lambda m: m @ x)(matrix).original(), "product")
    assert program.code.facts.routines == ("sparse_product",)


def test_derivatives_are_sparse():
    dense = untidy((4, 5))[1]
    matrix, present = BCOO.fromdense(dense), dense != 0

    def loss(p):
        return jnp.sin(p["matrix"] @ p["x"]).sum(), "aux"

    (_, aux), got = sparse.value_and_grad(loss, has_aux=True)({"matrix": matrix, "x": W[0, 0]})
    want, _ = jax.grad(loss, has_aux=True)({"matrix": dense, "x": W[0, 0]})
    assert aux == "aux" and got["matrix"].indices is matrix.indices
    assert_close(got["matrix"], want["matrix"] * present)
    for jacobian in (sparse.jacfwd, sparse.jacrev):
        want = jax.jacrev(lambda m: m @ W[0, 0])(dense) * present
        assert_close(jacobian(lambda m: m @ W[0, 0])(matrix), want)


def test_control_flow_inside_sparsify():
    def function(x):
        x = lax.fori_loop(0, x.sum().astype(int) % 2 + 1, lambda i, x: x * 2, x)
        x = lax.cond(x.sum() > 0, lambda: -x, lambda: jax.jit(jnp.tanh)(x))
        return lax.scan(lambda total, m: (total + m @ W[0, 0], m.T), jnp.zeros(4), x)

    x, dense = untidy(SHAPE, 1)
    for got, want in zip(sparse.sparsify(function)(x), function(dense), strict=True):
        assert_close(got, want)


def test_sampled_products_and_scipy():
    x, dense = untidy((3, 3, 4))
    numbers = (((2,), (2,)), ((0,), (0,)))
    got = sparse.bcoo_dot_general_sampled(W[:, :3], W, x.indices, dimension_numbers=numbers)
    whole = lax.dot_general(W[:, :3], W, numbers)
    assert_close(got, sparse.bcoo_extract(x, whole, assume_unique=True).data)
    for kind, source in itertools.product((BCOO, BCSR), ("csc", "lil")):
        assert_close(
            kind.from_scipy_sparse(scipy.sparse.coo_array(dense[0]).asformat(source)), dense[0]
        )


def test_spsolve_and_its_derivatives():
    matrix = BCSR.fromdense(untidy((5, 5), nse=12)[1] + 9 * jnp.eye(5), nse=20)

    def by_superlu(data, b):
        return spsolve(data, matrix.indices, matrix.indptr, b) @ W[1, 0]

    def by_lapack(data, b):
        return jnp.linalg.solve(matrix._replace(data=data).todense(), b) @ W[1, 0]

    got, want = (
        jax.vmap(jax.value_and_grad(f, (0, 1)), (None, 0))(matrix.data, W[0])
        for f in (by_superlu, by_lapack)
    )
    jax.tree.map(assert_close, got, want)
    assert jnp.isnan(by_superlu(0 * matrix.data, W[0, 0]))


def test_lobpcg_finds_the_largest_eigenvalues():
    rng = np.random.default_rng(0)
    half = scipy.sparse.random(60, 60, 0.1, random_state=0, dtype=np.float32)
    matrix = BCSR.from_scipy_sparse(half + half.T)
    values, vectors, steps = lobpcg_standard(matrix, rng.standard_normal((60, 3), np.float32))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix.todense())[:-4:-1], rtol=1e-5)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=2e-3)
    assert 0 < steps < 100


@pytest.mark.parametrize(
    ("source", "error", "text"),
    [
        ("BCOO((W[0, 0], jnp.ones((4, 2), int)), shape=(2, 2))", ValueError, "Invalid data.shape"),
        ("BCOO((W[0, 0], jnp.ones((5, 2))), shape=(2, 2))", TypeError, "must be integers"),
        ("BCSR((W[0, 0], jnp.arange(5), jnp.arange(2)), shape=(2, 2))", ValueError, "indptr.shape"),
        ("jax.tree.map(lambda x: x[1:], BCSR.fromdense(W[0])) @ W[0, 0]", ValueError, "indptr"),
        ("BCSR.fromdense(W)", ValueError, "2 sparse axes"),
        ("jax.jit(BCOO.fromdense)(W)", jax.errors.ConcretizationTypeError, "Pass nse="),
        ("BCOO.fromdense(jnp.ones(200), index_dtype='int8')", ValueError, "cannot count to 200"),
        ("sparse.sparsify(jnp.cos)(BCOO.fromdense(W))", NotImplementedError, "rule for cos"),
        ("BCOO.fromdense(W) + 1", NotImplementedError, "todense"),
        ("BCOO.fromdense(W) @ W", TypeError, "contracting"),
        ("jax.vmap(lambda x: x)(BCOO.fromdense(W))", ValueError, "not a batch axis"),
    ],
)
def test_bad_input(source, error, text):
    with pytest.raises(error, match=text):
        eval(source)
