"""Factorisations, solves, and functions of matrices."""

from tests.ops.rows import COMPLEXES, F32, SINGLE_AND_DOUBLE, rows, with_definitions

WIDE = SINGLE_AND_DOUBLE + COMPLEXES
# Besides the usual inputs: `la` and `sl` are the modules, and `h` is positive definite.
DEFINITIONS = [
    "la = jnp.linalg",
    "sl = jax.scipy.linalg",
    "h = m @ m.conj().T / 9 + jnp.eye(4, dtype=m.dtype)",
    "big = jnp.kron(m, jnp.eye(3, dtype=m.dtype) + x[:, :3] / 9)",
]


def table(dtypes, sources, **options):
    return rows(dtypes, sources, costly=True, tolerance=30, **options)


_ROWS = [
    *table(
        WIDE,
        """
        la.cholesky(h), la.cholesky(h, upper=True), sl.cholesky(h), sl.cho_solve(sl.cho_factor(h),
            v)
        lax.linalg.cholesky(h), la.matrix_transpose(t), la.tensordot(t, x), lax.linalg.qr(m)
        lax.linalg.eigh(m)[1], lax.linalg.svd(x, compute_uv=False)
        la.cholesky(big @ big.conj().T + 50 * jnp.eye(12, dtype=m.dtype))
        lax.linalg.lu(x), lax.linalg.lu(x.T), lax.linalg.lu(t[:, :2]), lax.linalg.lu(e)
        lax.linalg.lu(big), lax.linalg.lu(big[:5]), lax.linalg.lu(big[:, :5])
        sl.lu(x), sl.lu(m, permute_l=True), sl.lu_factor(m)
        [sl.lu_solve(sl.lu_factor(m), side, trans) for side, trans in [(v, 0), (x.T, 1), (v, 2)]]
        la.solve(m, v), la.solve(m, t.mT), la.solve(t[..., 1:], v[1:]), la.solve(t[..., 1:], x)
        la.solve(big, y.ravel()), la.inv(m), la.inv(t[..., :3]), la.inv(e[:, :0]), sl.inv(m)
        sl.solve(m, v), sl.solve(h, x.T, assume_a='pos'), sl.solve(t[..., 1:], x)
        sl.solve_triangular(m, v), sl.solve_triangular(m, x.T, 'C', True, unit_diagonal=True)
        lax.linalg.triangular_solve(big + 9 * jnp.eye(12, dtype=m.dtype), t.reshape(2, 12),
            transpose_a=True)
        la.det(m), la.det(m[:2, :2]), la.det(t[..., :3]), la.det(m[:1, :1]), sl.det(m), la.det(e[:,
            :0])
        la.slogdet(m), la.slogdet(t[..., :3]), la.slogdet(big)
        la.qr(m), la.qr(x), la.qr(t.mT), la.qr(x.T, 'r'), sl.qr(x.T, mode='economic', pivoting=True)
        la.eigvalsh(h), la.eigvalsh(m, 'U'), sl.eigh(h, eigvals_only=True), la.eigvalsh(t[..., :3])
        values, vectors = la.eigh(m); values, vectors[:, None] * vectors.conj()
        la.svdvals(x), la.svd(t.mT, compute_uv=False), la.svd(h, compute_uv=False, hermitian=True)
        [(left * jnp.cos(sizes)[..., None, :]) @ right for left, sizes, right in [la.svd(x, False),
            sl.svd(t.mT, False), la.svd(m)]]
        la.pinv(x), la.pinv(t.mT), la.pinv(h, hermitian=True), la.pinv(e), la.pinv(v[:, None] * w,
            1e-3)
        la.lstsq(x.T, v), la.lstsq(x, y)[::2], la.matrix_rank(v[:, None] * w), la.matrix_rank(t)
        la.matrix_rank(t, 2.0), la.matrix_rank(t, tol=2.0)
        la.norm(t), la.norm(x, axis=1), la.norm(v, 3), la.norm(x, np.inf, 0, True), la.norm(v, 0),
            la.norm(v, 1)
        [la.norm(t, order, (2, 0)) for order in ('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)]
        la.vector_norm(t, axis=(0, 2), ord=-np.inf), la.matrix_norm(t, keepdims=True), la.cond(x),
            la.cond(m, 1)
        la.matrix_power(m, 5), la.matrix_power(m, -2), la.matrix_power(t[..., :3], 0),
            la.multi_dot([v, m, x.T, y, w])
        la.tensorinv(m.reshape(2, 2, 4)), la.tensorsolve(m.reshape(2, 2, 2, 2), v.reshape(2, 2),
            (0,))
        la.cross(x.T, y.T), la.outer(v, u), la.diagonal(t, offset=1), la.trace(t), la.vecdot(x, y),
            la.matmul(x, m)
        lax.linalg.tridiagonal_solve(x[0].at[0].set(0), x[1], x[2].at[3].set(0), y.T)
        lax.linalg.ormqr(m, v[:3], x.T), lax.linalg.ormqr(m, v, x, left=False, transpose=True)
        sl.expm(m / 30), sl.expm(t[..., :3]), sl.expm(jnp.triu(m), upper_triangular=True)
        sl.expm_frechet(m, m.T), sl.polar(x.T, method='svd'), sl.polar(x, 'left', method='svd')
        sl.qr_multiply(x.T, y), sl.qr_multiply(x.T, y, 'left', conjugate=True)
        sl.block_diag(x, v, s, m), sl.toeplitz(v), sl.toeplitz(x, u), sl.hankel(v), sl.hankel(u, v),
            sl.circulant(x)
        sl.companion(x), sl.fiedler_companion(u), sl.fiedler_companion(x), sl.leslie(v, w[1:]),
            sl.fiedler(v)
        [sl.convolution_matrix(v, size, mode) for size in (3, 6) for mode in ('full', 'same',
            'valid')]
        """,
    ),
    *table(
        SINGLE_AND_DOUBLE,
        """
        la.eigh(h), la.eigh(m, 'U'), la.svd(m), la.svd(x, False), la.slogdet(m, method='qr')
        la.eigvals(m), la.eigvals(t[..., :3])
        lax.linalg.cholesky_update(sl.cholesky(h), v), lax.linalg.symmetric_product(x, y[:, 1:],
            beta=2.0, symmetrize_output=True)
        sl.eigh_tridiagonal(v, w[1:], eigvals_only=True), lax.linalg.qdwh(x.T)[:2]
        """,
    ),
    *table(
        WIDE,
        """
        la.qr(x.T, 'complete'), la.qr(x, 'raw'), sl.qr(x.T), sl.qr(x, mode='r'),
            lax.linalg.householder_product(x.T, v[:2])
        la.svd(x)[1], abs(la.svd(x.T)[0]), la.eigh(e[:, :0]), la.qr(e), la.svd(h, hermitian=True)[1]
        [*lax.linalg.hessenberg(m)], [abs(part) for part in lax.linalg.schur(m)]
        la.eig(m), lax.linalg.eig(t[..., :3]), lax.linalg.lu_pivots_to_permutation(j[:, :2], 3)
        [abs(part) for part in (*sl.schur(m), *sl.schur(m, 'complex'))],
            sl.hessenberg(m, calc_q=True),
            [*lax.linalg.tridiagonal(h)]
        sl.sqrtm(m + 5 * jnp.eye(4, dtype=m.dtype)), sl.funm(m, jnp.sin), sl.solve_sylvester(m, x[:,
            :3], y.T)
        """,
        smooth=False,
    ),
    *table(
        F32,
        """
        sl.hilbert(3), sl.invhilbert(4), sl.hadamard(4), sl.helmert(4), sl.helmert(3, True),
            sl.dft(5, 'sqrtn')
        [make(4, kind) for make in (sl.pascal, sl.invpascal) for kind in (None, 'lower', 'upper')]
        """,
        smooth=False,
    ),
]
ROWS = with_definitions(DEFINITIONS, _ROWS)
