"""JAX's primitives that are functions here, bound with JAX's parameters, and grouped products."""

# ruff: noqa: E501

from tests.ops.rows import F32, FLOATS, I32, SINGLE_AND_DOUBLE, each, rows, with_definitions

DEFINITIONS = [
    "edges = dict(window_dimensions=(2, 2), window_strides=(1, 2), padding=((0, 1), (0, 0)))",
    "window = dict(window_dimensions=(2, 2), window_strides=(1, 2), padding=((0, 1), (0, 0)), base_dilation=(1, 1), window_dilation=(1, 1))",
    "scalars = lambda g: jax.make_jaxpr(g)(*[jnp.zeros((), x.dtype)] * 2)",
    "by_rows = dict(update_consts=(), dimension_numbers=lax.ScatterDimensionNumbers((1,), (0,), (0,)), indices_are_sorted=False, unique_indices=True, mode=lax.GatherScatterMode.FILL_OR_DROP)",
    "members = lambda g, *args: jax.vmap(g, axis_name='a')(*args)",
    "ragged = lambda a, b, sizes, *numbers: lax.ragged_dot_general(a, b, jnp.array(sizes), lax.RaggedDotDimensionNumbers(*numbers))",
    "L = lax.linalg",
]

_ROWS = [
    *rows(
        SINGLE_AND_DOUBLE,
        """
        lax.copy_p.bind(x)
        lax.split_p.bind(x, sizes=(1, 3), axis=1), lax.unstack_p.bind(x, axis=1), lax.stack_p.bind(x, y, axis=1)
        lax.squeeze_p.bind(x[:1], dimensions=(0,)), lax.tile_p.bind(x, reps=(1, 2))
        lax.dynamic_slice_p.bind(x, k, -k, slice_sizes=(2, 2)), lax.dynamic_update_slice_p.bind(x, y[:2, :2], k, -k)
        lax.sort_p.bind(x, y, dimension=1, is_stable=True, num_keys=1), lax.top_k_p.bind(x, k=2, axis=1)
        lax.approx_top_k_p.bind(x, k=2, reduction_dimension=1, recall_target=0.95, is_max_k=False, reduction_input_size_override=-1, aggregate_to_topk=True)
        lax.cumlogsumexp_p.bind(x, axis=1, reverse=True)
        lax.reduce_p.bind(x, jnp.zeros((), x.dtype), computation=lax.add, jaxpr=scalars(lax.add), dimensions=(1,))
        lax.reduce_window_p.bind(x, jnp.ones((), x.dtype), jaxpr=scalars(lax.mul).jaxpr, consts=(), **window)
        lax.reduce_window_sum_p.bind(x, **window), lax.reduce_window_max_p.bind(x, **window), lax.reduce_window_min_p.bind(x, **window)
        lax.select_and_gather_add_p.bind(y, x, select_prim=lax.ge_p, **window)
        lax.select_and_scatter_add_p.bind(y[:, :2], x, select_prim=lax.le_p, **edges)
        members(lambda row: lax.psum_p.bind(row, axes=('a',), axis_index_groups=None) + lax.axis_index_p.bind(axis_name='a').astype(x.dtype), x)
        members(lambda row: lax.ppermute_p.bind(row, axis_name=('a',), perm=((0, 1), (1, 2), (2, 3), (3, 0))), m)
        members(lambda row: lax.all_gather_p.bind(row, all_gather_dimension=1, axis_name=('a',), axis_index_groups=None, axis_size=4, tiled=False), m)
        members(lambda row: lax.all_to_all_p.bind(row[:, None], split_axis=0, concat_axis=1, axis_name='a', axis_index_groups=None, tiled=False), m)
        L.cholesky_update_p.bind(jnp.triu(m) + 9 * jnp.eye(4, dtype=m.dtype), v), L.symmetric_product_p.bind(m, m + m.T, alpha=2.0, beta=0.5)[np.tril_indices(4)]
        lax.ragged_dot(x, t.mT[:, :, :2], jnp.array([1, 1]))
        ragged(m, m, [1, 2], (((0,), (0,)), ((), ())), [0], []), ragged(x, y, [1, 2], (((1,), (1,)), ((0,), (0,))), [0], [])
        ragged(t, jnp.stack([t.mT, -t.mT, 2 * t.mT]), [[1, 0, 2], [0, 2, 1]], (((2,), (2,)), ((0,), (1,))), [1], [0])
        ragged(t, t.mT, [[1, 3], [2, 1]], (((2,), (1,)), ((0,), (0,))), [2], [])
        """,
    ),
    *each(
        SINGLE_AND_DOUBLE,
        "add sub mul min max",
        "lax.scatter_{}_p.bind(x, jnp.array([[2], [7], [0]]), y, update_jaxpr=scalars(lax.{}).jaxpr, **by_rows)",
    ),
    *rows(
        F32,
        """
        lax.reduce_precision_p.bind(x, exponent_bits=4, mantissa_bits=3), lax.igamma_grad_a_p.bind(p, q), lax.regularized_incomplete_beta_p.bind(p, q, abs(f))
        members(lambda row: [reducer.bind(row, axes=('a',), axis_index_groups=None) for reducer in (lax.pmax_p, lax.pmin_p)], x)
        lax.linalg.householder_product_p.bind(m, v), lax.linalg.tridiagonal_solve_p.bind(v.at[0].set(0), abs(w) + 7, w.at[3].set(0), m, perturb_singular=False)
        L.ormqr_p.bind(m, v / 3, m.T, left=True, transpose=False), L.lu_pivots_to_permutation_p.bind(jnp.array([2, 1]) * k % 3, permutation_size=4)
        jax.random.random_gamma_p.bind(jax.random.key(1), p, log_space=False), jax.random.random_gamma_p.bind(jax.random.split(jax.random.key(1), 4), abs(m) + 1, log_space=True)
        lax.scaled_dot(x, m, lhs_scale=p[:, :2], rhs_scale=m[:2]), lax.scaled_dot(t, t.mT)
        jax.scipy.special.lpmn(3, 3, f[0]), [jax.scipy.special.lpmn_values(3, 3, f[0], flag) for flag in (False, True)]
        """,
        smooth=False,
        tolerance=4,
    ),
    *each(FLOATS, "eq le lt", "lax.{}_to_p.bind(*jnp.meshgrid(z, z))", smooth=False),
    *rows(I32, "lax.mulhi_p.bind(z, z[::-1])"),
]
ROWS = with_definitions(DEFINITIONS, _ROWS)
