"""The functions of `numpy` that make, rearrange and select elements."""

# ruff: noqa: E501

from tests.ops.rows import (
    ALL,
    F32,
    FLOATS,
    INEXACT,
    NUMBERS,
    REALS,
    WEAK,
    each,
    rows,
)

ROWS = [
    *rows(
        F32,
        """
        jnp.array([1, 2]), jnp.array([[1.5], [2]]), jnp.array([True, 2]), jnp.array(1), jnp.array([]), jnp.array([1j])
        jnp.array([s, 1]), jnp.array([v, w], 'int8'), jnp.array(v, ndmin=3), jnp.array([[k, 2.0], [s, True]])
        jnp.array(np.arange(3)), jnp.array([np.float16(1), 2.0]), jnp.array(range(3)), jnp.asarray(2.5, int)
        jnp.zeros(3), jnp.ones((2, 0), bool), jnp.full((2, 4), v), jnp.full(2, 1), jnp.full(2, 1.5, int), jnp.empty(0)
        jnp.arange(5), jnp.arange(2, 9, 3), jnp.arange(5, 0, -2), jnp.arange(3.0), jnp.arange(0, 1, 0.25), jnp.arange(3, 1)
        jnp.arange(4, dtype='bfloat16'), jnp.arange(1, 4, dtype='uint8'), jnp.arange(np.int16(3))
        jnp.linspace(0, 1, 5), jnp.linspace(0, 10, 4, False, True), jnp.linspace(0, 9, 5, dtype=int), jnp.linspace(1, 2, 1)
        jnp.eye(3), jnp.eye(2, 4, 1, int), jnp.eye(3, k=k), jnp.identity(2, bool), jnp.tri(3), jnp.tri(2, 4, -1, int)
        jnp.indices((2, 3)), jnp.indices((2, 3), sparse=True), jnp.ix_(i, j[0])
        jnp.tril_indices(3), jnp.triu_indices(3, 1, 4), jnp.tril_indices_from(x, -1), jnp.triu_indices_from(x)
        jnp.diag_indices(3), jnp.diag_indices_from(m), jnp.mask_indices(3, jnp.triu, 1, size=3)
        jnp.mgrid[:3], jnp.mgrid[:2, 1:4], jnp.ogrid[0:1:3j, :2]
        jnp.r_[v, 0, 1:3], jnp.r_['1,2', v, w], jnp.r_['0,2,0', v, w], jnp.r_['c', v], jnp.c_[v, w], jnp.c_[x, y]
        jnp.fromfunction(lambda a, c: a * 10 + c, (2, 3)), jnp.fromfunction(lambda a: jnp.stack([a, a]), (3,), dtype=int)
        jnp.frombuffer(b'abcd', 'uint8', 2, 1), jnp.fromstring('1 2.5', sep=' '), jnp.from_dlpack(np.arange(3, dtype='f4'))
        jnp.bartlett(5), jnp.blackman(6), jnp.hamming(5), jnp.hanning(4), jnp.hanning(1), jnp.hamming(0), jnp.kaiser(5, 3.0)
        jnp.unravel_index(i * 5, (3, 4)), jnp.ravel_multi_index((i, i), (2, 3), 'wrap'), jnp.ravel_multi_index((j, k), (2, 3), 'clip', 'F')
        """,
    ),
    *rows(
        ALL + WEAK,
        """
        jnp.zeros_like(x), jnp.ones_like(x, shape=2), jnp.full_like(x, 2), jnp.full_like(x, s, int), jnp.empty_like(e)
        jnp.array(x), jnp.asarray(x), jnp.array([x, y])
        jnp.reshape(t, (4, -1)), t.reshape(6, 4, order='F'), jnp.ravel(t, 'F'), t.flatten(), t.ravel(), e.reshape(3, 0)
        jnp.transpose(t), t.transpose(1, 0, 2), t.T, t.mT, jnp.permute_dims(t, (0, 2, 1)), jnp.matrix_transpose(t)
        jnp.swapaxes(t, 0, -1), jnp.moveaxis(t, (0, 1), (-1, 0)), jnp.rollaxis(t, 2, 1), t.swapaxes(0, 1)
        jnp.squeeze(x[None, :, :1]), x[None].squeeze(0), jnp.expand_dims(x, (0, -1))
        jnp.atleast_1d(s), jnp.atleast_2d(s, v), jnp.atleast_3d(s, v, x, t)
        jnp.broadcast_to(v, (2, 3, 4)), jnp.broadcast_arrays(s, v, x[:, :1])
        jnp.flip(t), jnp.flip(t, -1), jnp.fliplr(x), jnp.flipud(x), jnp.rot90(t, 1, (1, 2)), jnp.rot90(x, -1), jnp.rot90(x, 2)
        jnp.roll(x, 5), jnp.roll(t, (1, -1), (0, 2)), jnp.roll(x, k, 1), jnp.roll(e, 1, 0)
        jnp.tile(v, (2, 2)), jnp.tile(x, 2), jnp.resize(x, (5, 3)), jnp.resize(v, 2)
        jnp.repeat(x, 2), x.repeat(np.array([2, 0, 1]), 0), jnp.repeat(v, j[0], total_repeat_length=6)
        jnp.concatenate([x, y], -1), jnp.concatenate([x, v], None), jnp.concat([e, x.T]), jnp.concatenate(t), jnp.append(x, s)
        jnp.stack([x, y], -1), jnp.stack(x, 1), jnp.unstack(x, axis=1)
        jnp.vstack([x, v]), jnp.hstack([v, s]), jnp.hstack([x, y]), jnp.dstack([x, y]), jnp.column_stack([v, m])
        jnp.block([[x, y], [m, m]]), jnp.block([v, s])
        jnp.split(x, 2, 1), jnp.split(u, [2, 5]), jnp.array_split(u, 3), jnp.vsplit(x, 3), jnp.hsplit(x, [1]), jnp.dsplit(t, 2)
        jnp.tril(t), jnp.triu(x, 1), jnp.tril(x, -1)
        jnp.diag(v, 1), jnp.diag(x, -1), jnp.diagflat(x[:2, :2], -1), jnp.diagonal(t, 1, 2, 1), x.diagonal(7)
        jnp.fill_diagonal(x, v[:2], inplace=False), jnp.fill_diagonal(m, s, inplace=False)
        jnp.meshgrid(v, u), jnp.meshgrid(v, u, w, indexing='ij', sparse=True)
        jnp.where(b, x, v), jnp.where(b, x, 0), jnp.where(x, 1.5, s), jnp.select([b, j == 0], [x, y], s)
        jnp.take(x, i), x.take(i, 1), jnp.take(v, i * 3, mode='wrap'), jnp.take(v, i * 3, mode='clip'), jnp.take(v, i * 3, fill_value=1)
        jnp.take_along_axis(x, j, 0), jnp.take_along_axis(x, j[:1] - 1, 1), jnp.take_along_axis(x, i, None)
        jnp.put_along_axis(x, j[:1], v, 0, inplace=False), jnp.put(x, i[:3], v[:2], inplace=False), jnp.place(x, b, v, inplace=False)
        jnp.choose(j, [x, v, s], mode='clip'), (j + 2).choose([x, y], mode='wrap')
        jnp.nonzero(x * b, size=14), jnp.flatnonzero(x * b, size=3), jnp.argwhere(x * b, size=14, fill_value=-1), jnp.where(b, size=2)
        jnp.compress(b[0], x, 1, size=4, fill_value=1), jnp.extract(b, x, size=9)
        jnp.delete(x, 1, 1), jnp.delete(u, slice(1, None, 2)), jnp.delete(u, np.array([0, -2])), jnp.delete(u, k[None], assume_unique_indices=True)
        jnp.insert(v, 1, s), jnp.insert(x, k, v, 0), jnp.insert(v, i, u[:5]), jnp.insert(x, slice(0, 4, 2), 1, 1)
        x[1], x[-1, ::2], t[..., None, ::-1], x[k], x[i], x[:, j], t[k, :, i], x[j, j], x[5], list(v)
        x.at[1].set(v), x.at[:, 1:3].set(s), x.at[k, k].set(1), x.at[i[:3] - 1, 0].get(mode='fill', fill_value=1)
        jnp.pad(x, 1), jnp.pad(x, ((1, 2), (0, 3)), constant_values=s), jnp.pad(x, (2, 1), constant_values=((1, 0), (0, 1)))
        jnp.apply_along_axis(lambda a: a[::2, None], 1, t), jnp.apply_over_axes(jnp.max, t, (0, 2))
        jnp.apply_over_axes(lambda a, along: a.sum(along), t, (1,))
        """,
    ),
    *each(
        ALL,
        "edge wrap reflect symmetric",
        "jnp.pad(x, ((2, 7), (9, 0)), '{}'), jnp.pad(v[:1], 2, '{}')",
    ),
    *each(NUMBERS, "reflect symmetric", "jnp.pad(x, ((1, 2), (8, 7)), '{}', reflect_type='odd')"),
    *each(
        REALS,
        "maximum minimum mean median",
        "jnp.pad(x, (1, 2), '{}'), jnp.pad(u, 1, '{}', stat_length=(2, 3))",
    ),
    *rows(
        FLOATS,
        """
        jnp.pad(x, (2, 3), 'linear_ramp', end_values=(1, -1)), jnp.pad(x, 0, 'empty')
        jnp.pad(x, 1, lambda line, widths, axis, options: line.at[0].set(line[1] * 2))
        jnp.piecewise(x, [x < 0, x > 1], [jnp.negative, lambda a: a * a, 7.0]), jnp.piecewise(v, [v < 0], [jnp.sin])
        jnp.vectorize(lambda a, c: a * c + 1)(x[:, :1], v), jnp.vectorize(lambda a, c: a ** c, excluded={1})(x, 2)
        jnp.vectorize(lambda a, c: (a @ c, c.sum()), signature='(m,n),(n)->(m),()')(t[:, None], y)
        """,
    ),
    *rows(
        INEXACT,
        """
        jnp.linspace(v, w, 3, axis=1), jnp.linspace(s, 1, 4, endpoint=False)
        jnp.logspace(v, w, 3, base=2.0), jnp.geomspace(p[0], q[0], 3)
        """,
        tolerance=2,
    ),
    *rows(
        NUMBERS,
        """
        x.at[i].add(v), x.at[j, j].subtract(y), x.at[:, ::2].multiply(2), x.at[j[0]].set(m)
        jnp.vander(v), jnp.vander(v, 3, True)
        """,
    ),
    *rows(NUMBERS, "v.at[i].apply(lambda a: a * a)", smooth=False),
    *rows(F32, "jnp.vander(v, 0)"),
    *rows(REALS, "x.at[i].min(v), x.at[j, 0].max(y)"),
    *rows(INEXACT, "x.at[1].divide(v)\np.at[:, 1].power(2)", smooth=False),
    *rows(
        ALL,
        """
        jnp.nonzero(x * b), (x * b).nonzero(), jnp.argwhere(x * b), jnp.argwhere(s), jnp.flatnonzero(r), jnp.where(r)
        x[b], t[:, b], x[b[:, 0]], x.at[b].set(s), x[True], jnp.extract(b, x), x.compress(b[0], 1)
        jnp.trim_zeros(jnp.pad(r, 2)), jnp.trim_zeros(jnp.pad(r, 2), 'b'), jnp.trim_zeros(jnp.pad(x, 1), axis=0), jnp.trim_zeros(r * 0)
        jnp.choose(j, [x, y, v]), jnp.repeat(v, j[0]), jnp.delete(v, b[0]), jnp.ravel_multi_index((j, j), (3, 3))
        """,
        traceable=False,
    ),
]
