"""Reductions, products, sorting, sets, statistics, polynomials and transforms."""

# ruff: noqa: E501

from tests.ops.rows import (
    ALL,
    COMPLEXES,
    F32,
    FLOATS,
    I32,
    NUMBERS,
    ORDERED,
    REALS,
    SINGLE_AND_DOUBLE,
    WEAK,
    each,
    rows,
)

WIDE = SINGLE_AND_DOUBLE + COMPLEXES
AXES = "jnp.{}(x), jnp.{}(t, -1), jnp.{}(t, (2, 0), keepdims=True), jnp.{}(s)"
ONE_AXIS = "jnp.{}(x), jnp.{}(t, -2)"

ROWS = [
    *each(ALL + WEAK, "sum prod mean var all any count_nonzero max min amax amin", AXES),
    *rows(ALL + WEAK, "jnp.std(x), jnp.std(t, (2, 0), keepdims=True)"),
    *each(REALS + WEAK, "ptp median", AXES),
    *each(ALL, "sum prod mean var all any", "jnp.{}(x, 1, where=b), jnp.{}(e, 0), t.{}(())"),
    *each(REALS, "sum prod max min", "jnp.{}(x, 0, initial=1, where=b), jnp.{}(e, 0, initial=2)"),
    *each(ORDERED + WEAK, "argmax argmin", ONE_AXIS + ", t.{}(1, keepdims=True), jnp.{}(r)"),
    *each(ALL + WEAK, "cumsum cumprod", ONE_AXIS + ", x.{}(0), jnp.{}(e, 0)"),
    *each(
        NUMBERS,
        "cumulative_sum cumulative_prod",
        "jnp.{}(v), jnp.{}(x, axis=1, include_initial=True)",
    ),
    *each(
        FLOATS,
        "max min argmax argmin sum median cumsum",
        "jnp.{}(n, 0), jnp.{}(n, 1)",
        smooth=False,
    ),
    *each(
        FLOATS + I32,
        "nansum nanprod nanmax nanmin nanmean nanvar nanstd nanmedian",
        "jnp.{}(n), jnp.{}(n, 1, keepdims=True)",
    ),
    *each(
        FLOATS + I32,
        "nanmax nanmin nanmean nanvar nanmedian nanargmax nanargmin nancumsum nancumprod",
        "jnp.{}(n, 0)",
        smooth=False,
    ),
    *each(
        SINGLE_AND_DOUBLE + I32,
        "linear lower higher midpoint nearest",
        "jnp.quantile(t, jnp.array([0, 0.3, 0.5, 1]), 2, method='{}')",
    ),
    *rows(
        SINGLE_AND_DOUBLE + I32,
        """
        jnp.percentile(t, 40, (0, 2), keepdims=True), jnp.nanpercentile(n, jnp.array([10, 80]), 1), jnp.nanquantile(n, 0.7)
        jnp.quantile(x, jnp.array([0.2, 0.7]), 1, method='inverted_cdf', weights=p)
        jnp.histogram(x), jnp.histogram(x, 4, (-2, 2), p, True), jnp.histogram(x, jnp.array([-2, 0, 1]))
        jnp.histogram_bin_edges(x, 3), jnp.histogram_bin_edges(s, 2)
        jnp.histogram2d(x.ravel(), y.ravel(), (2, 3)), jnp.histogramdd(x.T, 2, weights=v * v + 1, density=True)
        jnp.interp(x, jnp.sort(u), u[::-1]), jnp.interp(x, jnp.arange(4), v, -9, 'extrapolate')
        jnp.interp(x * 3, jnp.arange(4) * 1.5, v, period=5)
        jnp.unwrap(u * 3), jnp.unwrap(x, axis=0, period=2.5), jnp.unwrap(u, 2.5, period=4)
        """,
    ),
    *rows(
        NUMBERS,
        """
        jnp.var(x, 1, ddof=1), jnp.std(x, correction=1), x.std(0), jnp.var(x, 0, mean=v[None])
        jnp.average(x), jnp.average(x, 1, p[0], True), jnp.average(x, weights=p, keepdims=True)
        jnp.trace(m), jnp.trace(t, 1, 1, 2), x.trace(-1), jnp.trace(x, k)
        jnp.diff(x), jnp.diff(u, 3), jnp.diff(x, axis=0, prepend=s, append=y), jnp.ediff1d(x, v, s)
        jnp.trapezoid(x), jnp.trapezoid(x, v), jnp.trapezoid(x, y, axis=0), jnp.trapezoid(u, dx=0.5)
        jnp.cross(x.T, y.T), jnp.cross(x, y, axis=0), jnp.cross(v[:2], w[:2]), jnp.cross(v[:2], w[:3])
        jnp.polyval(v, x), jnp.polyval(jnp.tile(v, 2), f, unroll=2), jnp.polyadd(v, u), jnp.polysub(v, u)
        jnp.polyder(u), jnp.polyder(u, 2), jnp.polyint(v), jnp.polyint(v, 2, w[:2]), jnp.polymul(v, u)
        """,
    ),
    *rows(
        WIDE + I32,
        """
        jnp.gradient(x), jnp.gradient(u, 0.5), jnp.gradient(x, p[0].cumsum(), axis=1)
        jnp.cov(x), jnp.cov(x, y, False, True), jnp.cov(v), jnp.cov(x, fweights=j[0], ddof=0), jnp.corrcoef(x), jnp.corrcoef(v, w)
        jnp.poly(v), jnp.polydiv(u, p[0, :3])[0], jnp.polydiv(v, u)
        """,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        """
        jnp.cov(x, fweights=j[0] + 1, aweights=p[0]), jnp.cov(x.T[:, :1], y[:1], rowvar=False)
        jnp.polyfit(u, u ** 3, 2), jnp.polyfit(v, x.T, 1, w=p[0], cov=True), jnp.polyfit(u, u ** 3, 1, cov='unscaled')
        jnp.polyfit(u, u ** 3, 2, full=True)[:4]
        """,
        tolerance=10,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        "jnp.sort(jnp.abs(jnp.roots(v, strip_zeros=False))), jnp.poly(m).real",
        tolerance=10,
        smooth=False,
    ),
    *rows(
        F32,
        "jnp.roots(jnp.array([0.0, 1, -2]), strip_zeros=False), jnp.roots(jnp.array([0.0, 0, 2, 4]))",
        traceable=False,
    ),
    *each(
        NUMBERS,
        "convolve correlate",
        "jnp.{}(u, v, 'full'), jnp.{}(u, v, 'same'), jnp.{}(v, u, 'same'), jnp.{}(v, u, 'valid')",
    ),
    *rows(
        ALL + WEAK,
        """
        jnp.dot(x, v), jnp.dot(t, m), x.dot(s), jnp.dot(v, w), jnp.dot(e, x), jnp.dot(e.T, e)
        jnp.matmul(x, m), t @ v, v @ t.mT, t[:, None] @ t.mT, x[None] @ t.mT, np.ones((2, 3), 'int32') @ x
        jnp.tensordot(t, x), jnp.tensordot(t, m, (2, 0)), jnp.tensordot(v, w, 0), jnp.inner(x, y), jnp.vdot(x, y)
        jnp.vecdot(t, v), jnp.vecdot(x, y, axis=0), jnp.matvec(t, v), jnp.vecmat(x.T, x)
        jnp.outer(x, v)
        """,
    ),
    *rows(
        NUMBERS + WEAK,
        """
        jnp.kron(x, v), jnp.kron(x, y)
        jnp.einsum('ij,jk', x, m), jnp.einsum('ii', m), jnp.einsum('ii->i', m), jnp.einsum('ij->ji', x), jnp.einsum('ij->', x)
        jnp.einsum('...j,j,kj->k...', t, v, x), jnp.einsum('bij,bkj->bki', t, t), jnp.einsum(x, [0, 1], v, [1], [0])
        jnp.einsum('ij,ij->ij', x, v[None]), jnp.einsum('i,j,k,l->', v, w, v, u, optimize='greedy'), jnp.einsum(',i', s, v)
        """,
    ),
    *rows(
        ("bfloat16", "int8"),
        "jnp.dot(x, m, preferred_element_type='float32'), jnp.einsum('ij,j', x, v, preferred_element_type='float32')",
    ),
    *each(
        F32,
        "DEFAULT F16_F16_F16 F32_F32_F32",
        "jnp.dot(x, m, precision=lax.DotAlgorithmPreset.{})",
        tolerance=100,
    ),
    *rows(
        ("bfloat16",), "jnp.dot(x, m, precision='BF16_BF16_F32', preferred_element_type='float32')"
    ),
    *rows(F32, "jnp.einsum_path('ij,jk,k', x, m, v)[0]", traceable=False),
    *rows(
        ALL + WEAK,
        """
        jnp.sort(x), jnp.sort(t, 0, descending=True), jnp.sort(x, None), x.sort(0), jnp.sort(e, 0), jnp.sort_complex(v)
        jnp.argsort(x), r.argsort(), jnp.argsort(r, descending=True), jnp.lexsort([r[:7], u]), jnp.lexsort(x)
        jnp.isin(x, r), jnp.isin(r, jnp.tile(v, 9), invert=True)
        jnp.unique(r, True, True, True, size=7), jnp.unique(r, size=3), jnp.unique(r, size=7, fill_value=1)
        jnp.unique_all(r, size=6), jnp.unique_counts(r, size=6), jnp.unique_inverse(r, size=6), jnp.unique_values(r, size=6)
        """,
    ),
    *rows(
        REALS,
        """
        jnp.sort(z), jnp.argsort(z), jnp.argsort(z, descending=True)
        jnp.partition(u, 3)[3], jnp.sort(jnp.partition(x, 2)[:, :2]), u[jnp.argpartition(u, 2)[2]], u[u.argpartition(-1)[-1]]
        jnp.searchsorted(jnp.sort(r), r), jnp.sort(r).searchsorted(x, 'right'), jnp.searchsorted(u, v, sorter=u.argsort())
        jnp.searchsorted(jnp.sort(z), z), jnp.searchsorted(jnp.sort(z), z, 'right', method='compare_all')
        jnp.digitize(x, jnp.sort(r)), jnp.digitize(r, jnp.sort(r)[::-1], True)
        jnp.union1d(r, j, size=9), jnp.intersect1d(r, j, size=4, fill_value=9), jnp.intersect1d(r, j, size=4)
        jnp.setdiff1d(r, j, size=5, fill_value=9), jnp.setxor1d(r, j, size=6, fill_value=9), jnp.setdiff1d(r, j, size=5)
        jnp.bincount(j.ravel() - 1, x.ravel(), length=4), jnp.bincount(i, length=2)
        jax.ops.segment_sum(x.T, j[0], 4), jax.ops.segment_sum(u[:5], i, 2), jax.ops.segment_sum(t.T, j[0] * 2, 3, mode='clip')
        [reduce(t.ravel(), jnp.arange(24, dtype='int32') % 5 - 1, 2) for reduce in (jax.ops.segment_sum, jax.ops.segment_min)]
        jax.ops.segment_max(u[:5], i, 4), jax.ops.segment_min(x, j[:, 0], 4)
        """,
    ),
    *rows(FLOATS, "jnp.var(v, ddof=4), jnp.var(x, 1, where=b, ddof=2)", smooth=False),
    *rows(REALS, "jax.ops.segment_prod(u[:5], i, 4)", smooth=False),
    *rows(
        REALS,
        """
        jnp.unique(r, True, True, True), jnp.unique(n), jnp.unique(n, equal_nan=False), jnp.unique(e)
        jnp.unique(jnp.vstack([x, x]), True, True, True, 0), jnp.unique(j, axis=1, return_inverse=True)
        jnp.union1d(r, j), jnp.intersect1d(r, j, return_indices=True), jnp.setdiff1d(r, j), jnp.setxor1d(r, j)
        jnp.setdiff1d(n, r), jnp.setxor1d(n, r)
        jnp.setdiff1d(r[3:6], j, True), jnp.intersect1d(r, e), jnp.setdiff1d(e, r), jnp.bincount(i, minlength=5), jax.ops.segment_sum(v, j[0])
        """,
        traceable=False,
    ),
    *each(
        WIDE + I32,
        "fft ifft irfft hfft",
        "jnp.fft.{}(u), jnp.fft.{}(x, 6, 0, 'ortho'), jnp.fft.{}(x, 3, norm='forward')",
    ),
    *each(
        WIDE,
        "fft2 ifft2 irfft2 fftn ifftn irfftn",
        "jnp.fft.{}(t), jnp.fft.{}(t, (5, 3), (2, 0), 'ortho')",
    ),
    *each(SINGLE_AND_DOUBLE + I32, "rfft ihfft", "jnp.fft.{}(u), jnp.fft.{}(x, 6, 0, 'ortho')"),
    *each(
        SINGLE_AND_DOUBLE, "rfft2 rfftn", "jnp.fft.{}(t), jnp.fft.{}(t, (5, 3), (2, 0), 'forward')"
    ),
    *rows(
        WIDE,
        """
        jnp.fft.fftshift(x), jnp.fft.ifftshift(x, 0), jnp.fft.fftfreq(5, 0.5), jnp.fft.fftfreq(4), jnp.fft.rfftfreq(5, 2.0)
        """,
    ),
    *each(
        SINGLE_AND_DOUBLE + I32,
        "nearest linear cubic lanczos3 lanczos5",
        "jax.image.resize(image, (2, 8, 4, 4), '{}'), jax.image.resize(u, (3,), '{}', False)",
        tolerance=3,
    ),
    *rows(
        SINGLE_AND_DOUBLE,
        "jax.image.scale_and_translate(x, (5, 6), (0, 1), p[0, :2], v[:2], jax.image.ResizeMethod.CUBIC)",
    ),
    *rows(
        ALL,
        "flat, unravel = jax.flatten_util.ravel_pytree({'a': x, 'b': (s, j)}); flat, unravel(flat * 2)",
    ),
    *rows(
        F32,
        "flat, unravel = jax.flatten_util.ravel_pytree([x, s]); unravel(flat.astype(int)), jax.flatten_util.ravel_pytree({})[0]",
    ),
]
