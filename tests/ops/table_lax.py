"""The first-order functions of `lax`."""

# ruff: noqa: E501

from tests.ops.rows import (
    ALL,
    BITS,
    COMPLEXES,
    F32,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    SIGNED,
    SINGLE_AND_DOUBLE,
    WEAK,
    each,
    rows,
)

LAYOUT = "dimension_numbers=('NHWC', 'HWIO', 'NHWC')"
ROW_GATHER = "lax.GatherDimensionNumbers((1,), (0,), (0,))"
ROW_SCATTER = "lax.ScatterDimensionNumbers((1,), (0,), (0,))"
SYSTEM = "A = m + 9 * jnp.eye(4, dtype=m.dtype); solver = lambda op, rhs: jnp.linalg.solve(jax.vmap(op)(jnp.eye(4, dtype=rhs.dtype)).T, rhs)"

ROWS = [
    *each(
        INEXACT,
        "exp exp2 expm1 sin cos tan sinh cosh tanh atan asinh logistic reciprocal",
        "lax.{}(x)",
    ),
    *each(INEXACT, "sqrt rsqrt log log1p", "lax.{}(p)"),
    *each(INEXACT, "asin acos atanh", "lax.{}(f)"),
    *each(FLOATS, "cbrt erf erfc erf_inv floor ceil is_finite", "lax.{}(f)"),
    *each(FLOATS, "erf erfc erf_inv logistic rsqrt round sign", "lax.{}(z)"),
    *each(INEXACT + SIGNED, "abs sign neg square", "lax.{}(x)"),
    *each(NUMBERS + WEAK, "add sub mul div max min eq ne", "lax.{}(x, p), lax.{}(s, p[:1])"),
    *each(REALS, "rem lt le gt ge", "lax.{}(x, p)"),
    *each(BITS, "bitwise_and bitwise_or bitwise_xor", "lax.{}(x, y), lax.bitwise_not(x)"),
    *each(
        INTEGERS,
        "div rem mulhi shift_left shift_right_logical shift_right_arithmetic",
        "lax.{}(z[:, None], z[None])",
    ),
    *each(INTEGERS, "clz population_count", "lax.{}(z)"),
    *each(NUMBERS, "reduce_sum reduce_prod reduce_max reduce_min", "lax.{}(t, (0, 2))"),
    *each(BITS, "reduce_and reduce_or reduce_xor", "lax.{}(t, (1,))"),
    *each(REALS, "cumsum cumprod cummax cummin", "lax.{}(x), lax.{}(t, 2, reverse=True)"),
    *each(REALS, "argmax argmin", "lax.{}(t, 1, 'int32'), lax.{}(r, 0, 'uint8')"),
    *rows(COMPLEXES, "lax.real(x), lax.imag(x), lax.conj(x)"),
    *rows(SINGLE_AND_DOUBLE, "lax.complex(x, y), lax.conj(x)"),
    *rows(
        FLOATS,
        """
        lax.acosh(p + 1), lax.atan2(x, y), lax.pow(p, x), lax.pow(x, j), lax.integer_pow(x, 5), lax.integer_pow(x, -2)
        lax.round(x), lax.round(jnp.floor(x) + 0.5), lax.round(jnp.floor(x) + 0.5, lax.RoundingMethod.TO_NEAREST_EVEN)
        lax.cumlogsumexp(u), lax.cumlogsumexp(x, 1, True)
        lax.exp(x, accuracy=lax.AccuracyMode.DEFAULT), lax.sin(x, accuracy=lax.Tolerance(ulps=4))
        """,
    ),
    *rows(
        FLOATS,
        """
        lax.nextafter(x, y), lax.stop_gradient({'a': x})
        lax.reduce_precision(x, 5, 3), lax.reduce_precision(x, 2, 1), lax.reduce_precision(z, 4, 1)
        lax.bitcast_convert_type(x, 'uint8'), lax.convert_element_type(x, 'int8'), lax.mul(x, y, out_dtype='float32')
        """,
        smooth=False,
    ),
    *rows(
        F32,
        """
        lax.iota('int8', 3), lax.broadcasted_iota('float32', (2, 3), 1), lax.full((2,), 1.5), lax.full(2, s, int), lax.empty((0,), bool)
        lax.convert_element_type(1, 'float16'), jnp.asarray(lax.shape_as_value((2, 3))), lax.stage(1.5), lax.bitcast_convert_type(j[:, :2].astype('int16'), 'int32')
        lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos), lax.composite(jnp.sin, 'my.sin')(x)
        """,
    ),
    *rows(
        F32,
        """
        lax.dtype(x), lax.dtype(1), lax.broadcast_shapes((3, 1), (4,)), [tuple(map(int, pair)) for pair in lax.padtype_to_pads((5, 6), (2, 3), (2, 1), 'SAME')]
        lax.conv_dimension_numbers((1,) * 4, (1,) * 4, ('NWHC', 'HWIO', 'NCHW')), lax.conv_general_permutations(('NHC', 'OIH', 'CHN'))
        lax.conv_shape_tuple((2, 3, 9), (5, 3, 2), (2,), 'SAME'), lax.conv_general_shape_tuple((2, 9, 3), (2, 3, 5), (1,), 'VALID', ('NHC', 'HIO', 'NHC'))
        lax.conv_transpose_shape_tuple((2, 5, 3), (3, 3, 7), (2,), 'VALID', ('NHC', 'HIO', 'NHC'))
        lax.reduce_window_shape_tuple((9, 5), (2, 2), (2, 1), ((1, 0), (0, 0)), (1, 2), (2, 1))
        """,
        traceable=False,
    ),
    *rows(
        ALL + WEAK,
        """
        lax.broadcast(v, (2,)), lax.broadcast_in_dim(v, (4, 2), (0,)), lax.broadcast_to_rank(v, 3), lax.broadcast_like(v, x), lax.full_like(x, 1)
        lax.reshape(t, (4, 6), (2, 0, 1)), lax.collapse(t, 1), lax.transpose(t, (1, 2, 0)), lax.rev(t, (0, 2))
        lax.squeeze(x[None], (0,)), lax.expand_dims(x, (0, -1)), lax.tile(x, (2, 1))
        lax.concatenate([x, y], 1), lax.stack([x, y], 1), lax.unstack(x), lax.split(u, (2, 0, 5))
        lax.slice(t, (0, 1, 0), (2, 3, 4), (1, 1, 3)), lax.slice_in_dim(x, -3, None, 2, 1), lax.index_in_dim(x, -1, 1, False)
        lax.pad(x, s, ((1, -1, 0), (-2, 2, 1))), lax.pad(e, s, ((1, 1, 1), (0, 0, 0)))
        lax.select(b, x, y), lax.select(k > 0, x, y), lax.select_n(j, x, y, p)
        lax.dynamic_slice(t, (k, -k, 9 * k), (1, 2, 2)), lax.dynamic_slice(x, i[:2], (2, 4)), lax.dynamic_slice(v, (-k,), (2,), allow_negative_indices=False)
        lax.dynamic_slice_in_dim(x, k, 2, 1), lax.dynamic_index_in_dim(x, k, keepdims=False), lax.dynamic_slice(x, (k, k), (0, 2))
        lax.dynamic_update_slice(x, y[:2, :2], (k, 7 * k)), lax.dynamic_update_slice(x, y, (k, k))
        lax.dynamic_update_slice_in_dim(x, y[:, :2], k, 1), lax.dynamic_update_index_in_dim(x, v, -k, 0)
        lax.index_take(t, (i, i), (0, 2))
        lax.sort(x, 0), lax.sort((r, r[::-1], jnp.arange(9)), num_keys=2), lax.sort_key_val(x, y)
        """,
    ),
    *rows(
        ALL,
        f"""
        lax.gather(x, i[:, None], {ROW_GATHER}, (1, 3), mode='clip'), lax.gather(x, i[:, None] * 2, {ROW_GATHER}, (1, 4), mode='fill', fill_value=1)
        lax.gather(t, j[:, :2], lax.GatherDimensionNumbers((0, 2), (1,), (2, 1)), (2, 1, 2), mode=lax.GatherScatterMode.CLIP)
        lax.gather(x, j[..., None], lax.GatherDimensionNumbers((), (1,), (1,), (0,), (0,)), (1, 1))
        lax.scatter(x, i[:3, None] * 2, y[:, :2], {ROW_SCATTER})
        """,
    ),
    *rows(
        NUMBERS,
        f"lax.scatter_apply(x, j[0, :, None], lax.square, {ROW_SCATTER}, update_shape=(4, 4))",
        smooth=False,
    ),
    *each(
        REALS,
        "add sub min max",
        f"lax.scatter_{{}}(x, j[0, :, None] * 2, m, {ROW_SCATTER}, mode='clip')",
    ),
    *rows(
        NUMBERS,
        f"""
        lax.scatter_mul(x, i[:3, None], y, {ROW_SCATTER}, unique_indices=True)
        lax.scatter_add(x, j[..., None], y, lax.ScatterDimensionNumbers((), (1,), (1,), (0,), (0,)))
        lax.scatter_add(t, j[:, :2], t[:, :, :2], lax.ScatterDimensionNumbers((0, 2), (1,), (2, 1)))
        lax.dot(x, v), lax.dot(x, y, dimension_numbers=(((0,), (0,)), ((), ()))), lax.batch_matmul(t, t.mT)
        lax.dot_general(t, x, (((2,), (1,)), ((1,), (0,))), lax.Precision.HIGHEST)
        lax.ragged_dot(x.T, t, j[0, :2])
        lax.reduce(t, t.dtype.type(0), lax.add, (0, 2)), lax.reduce(x, x.dtype.type(1), lax.mul, (1,))
        lax.associative_scan(jnp.add, u), lax.associative_scan(jnp.multiply, x, True, 1), lax.associative_scan(jnp.add, e)
        lax.associative_scan(lambda a, c: (a[0] * c[0], c[0] * a[1] + c[1]), (v, w))
        lax.conv_general_dilated(image, kernel, (1, 1), 'SAME', {LAYOUT})
        lax.conv_general_dilated(image, kernel, (2, 1), ((1, 2), (-1, 0)), (1, 2), (2, 1), {LAYOUT})
        lax.conv_general_dilated(image, kernel[:, :, :2], (1, 2), 'SAME_LOWER', feature_group_count=2, {LAYOUT})
        lax.conv_general_dilated(image, kernel, (1, 1), 'VALID', batch_group_count=2, dimension_numbers=('NHWC', 'WHIO', 'CWNH'))
        lax.conv(t, t[:, :, :2], (2,), 'SAME'), lax.conv_with_general_padding(t, t, (1,), ((2, 1),), (2,), None)
        lax.conv_transpose(image, kernel, (2, 3), 'SAME'), lax.conv_transpose(image, kernel, (2, 3), 'VALID', (2, 1))
        lax.conv_transpose(image, kernel.mT, (2, 1), ((1, 0), (1, 1)), None, ('NHWC', 'HWIO', 'NHWC'), True)
        lax.conv_transpose(image, kernel, (2, 2), ((1, 0), (0, 1)), use_consistent_padding=True)
        lax.conv_transpose(image, kernel, (2, 3), 'SAME', use_consistent_padding=True), lax.conv_transpose(image, kernel, (2, 3), 'VALID', use_consistent_padding=True)
        lax.conv_general_dilated_patches(image, (2, 3), (2, 1), 'SAME', {LAYOUT}), lax.conv_general_dilated_patches(t, (2,), (1,), 'VALID')
        lax.conv_general_dilated_local(t, kernel[:, 0].mT[..., :3], (1,), 'VALID', (2,))
        """,
    ),
    *rows(
        REALS,
        """
        lax.clamp(s, x, p)
        lax.top_k(image.reshape(-1, 3), 5, axis=0)
        lax.top_k(x, 2), lax.top_k(r, 5), lax.top_k(x, 0), lax.top_k(t, 2, axis=1)
        lax.reduce(x, x.dtype.type(1), lax.max, (0,)), lax.reduce(t, t.dtype.type(0), lambda a, c: a + c, (2, 0))
        lax.reduce((x, j), (x.dtype.type(0), np.int32(0)), lambda a, c: (lax.max(a[0], c[0]), a[1] + c[1]), (1,))
        lax.reduce_window(image, image.dtype.type(0), lax.add, (1, 2, 3, 1), (1, 2, 1, 1), 'SAME')
        lax.reduce_window(x, x.dtype.type(0), lax.add, (2, 2), (1, 2), ((1, 0), (0, 2)), (2, 1), (1, 2))
        lax.reduce_window(x, x.dtype.type(1), lambda a, c: a * c, (2, 2), (1, 1), 'SAME')
        """,
    ),
    *rows(
        FLOATS,
        """
        lax.reduce_window(image, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), 'VALID')
        lax.reduce_window(u, 0.0, lax.add, (1,), (2,), 'SAME')
        lax.reduce_window(x, np.inf, lax.min, (2, 3), (1, 1), 'SAME')
        lax.approx_max_k(u, 2), lax.approx_min_k(x, 2, 0)
        lax.top_k(z, 6), lax.top_k(z, 1)
        lax.top_k(jnp.tile(r, 111), 40), lax.top_k(image.reshape(2, -1), 7), lax.top_k(jnp.tile(z, 3), 9)
        """,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        f"""
        {SYSTEM}; lax.custom_linear_solve(lambda a: A @ a, v, solver, solver)
        {SYSTEM}; lax.custom_linear_solve(lambda a: (A + A.T) @ a, v, lambda *a: (solver(*a), k), symmetric=True, has_aux=True)
        lax.custom_root(lambda a: a * a - p[0], v, lambda g, a: lax.stop_gradient(p[0]) ** 0.5, lambda g, a: a / g(jnp.ones_like(a)))
        lax.custom_root(lambda a: a - s, s * 0, lambda g, a: (a - g(a), k), lambda g, a: a, has_aux=True)
        """,
    ),
]
