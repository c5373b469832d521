"""SciPy's spelling of unitary factorisations. `overwrite_*` and `check_finite` have no effect."""

from __future__ import annotations

import operator
from typing import Any

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax.linalg import _polar
from spile.lax.linalg._lapack import require_matrix
from spile.scipy.linalg import _bisection
from spile.scipy.linalg._solvers import cholesky, solve_triangular

_LARGEST_DENSE = 100  # A tridiagonal matrix up to this order is not worth compiling for.


def as_complex(a: Value) -> Value:
    return a.astype(jnp.promote_types(a.dtype, dtypes.complex64))


def qr(
    a: ArrayLike,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> tuple[Array, ...]:
    """`(q, r)`, with the order of the columns if `pivoting`. The `mode` "r" leaves `q` out."""
    require_choice("The mode of qr", mode, ("full", "r", "economic"))
    (a,) = promote_inexact("qr", jnp.asarray(a))
    return lax.linalg.qr(a, pivoting=pivoting, full_matrices=mode != "economic")[mode == "r" :]


def qr_multiply(
    a: ArrayLike,
    c: ArrayLike,
    mode: str = "right",
    pivoting: bool = False,
    conjugate: bool = False,
    overwrite_a: bool = False,
    overwrite_c: bool = False,
) -> tuple[Array, ...]:
    """The economic `qr`, with `c @ q` in place of `q`, or in the `mode` "left" with `q @ c`."""
    require_choice("The mode of qr_multiply", mode, ("left", "right"))
    q, *rest = qr(a, mode="economic", pivoting=pivoting)
    q = q.conj() if conjugate else q
    return q @ c if mode == "left" else jnp.matmul(c, q), *rest


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`(u, s, vh)` with `(u * s) @ vh == a`, or without `compute_uv` only `s`."""
    (a,) = promote_inexact("svd", jnp.asarray(a))
    return lax.linalg.svd(a, full_matrices=full_matrices, compute_uv=compute_uv)


def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    turbo: bool = True,
    eigvals: tuple[int, int] | None = None,
    type: int = 1,
    check_finite: bool = True,
) -> Any:
    """The ascending eigenvalues of a Hermitian matrix, from and to the positions in `eigvals`.

    With a positive definite `b`, the problem is `a v = w b v`, `a b v = w v` or `b a v = w v`,
    for the `type` 1, 2 or 3. The vectors come second, unless `eigvals_only`.
    """
    require_choice("The type of eigh", type, (1, 2, 3))
    (a,) = promote_inexact("eigh", jnp.asarray(a))
    if b is not None:
        factor = cholesky(b, lower=True) if lower else adjoint(cholesky(b))
        divide = lambda x: solve_triangular(factor, x, lower=True)
        a = divide(adjoint(divide(a))) if type == 1 else adjoint(factor) @ a @ factor
    subset = eigvals and (eigvals[0], eigvals[1] + 1)
    vectors, values = lax.linalg.eigh(a, lower=lower, subset_by_index=subset)
    if b is not None:
        vectors = factor @ vectors if type == 3 else solve_triangular(factor, vectors, "C", True)
    return values if eigvals_only else (values, vectors)


def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    *,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: tuple[int, int] | None = None,
    tol: float | None = None,
    key: ArrayLike | None = None,
) -> Any:
    """`eigh` of the matrix with the diagonal `d`, and `e` beside it. It needs no `tol` or `key`."""
    require_choice("select", select, ("a", "i"))
    d, e = promote_inexact("eigh_tridiagonal", jnp.asarray(d), jnp.asarray(e))
    if d.ndim != 1 or e.shape != (max(len(d) - 1, 0),):
        problem = f"eigh_tridiagonal got diagonals of the shapes {d.shape} and {e.shape}."
        raise ValueError(explain(problem, "Pass two vectors, of which the second is one shorter."))
    chosen = select_range if select == "i" else None
    if eigvals_only and len(d) > _LARGEST_DENSE and d.real.dtype.itemsize >= 4:
        first, last = map(operator.index, chosen or (0, len(d) - 1))
        if 0 <= first <= last < len(d):
            return _bisection.eigenvalues(d, e, first, last + 1)
    return eigh(_bisection.dense(d, e), eigvals_only=eigvals_only, eigvals=chosen)


def schur(a: ArrayLike, output: str = "real") -> list[Array]:
    """`(t, z)` with `z @ t @ z.conj().T == a`. A "complex" `output` makes `t` truly triangular."""
    require_choice("The output of schur", output, ("real", "complex"))
    (a,) = promote_inexact("schur", jnp.asarray(a))
    return lax.linalg.schur(as_complex(a) if output == "complex" else a)


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """The complex Schur form and vectors, from the real ones."""
    t, z = map(as_complex, promote_inexact("rsf2csf", jnp.asarray(T), jnp.asarray(Z)))
    require_matrix("rsf2csf", t, square=True)
    if t.shape[-1] < 2:
        return t, z
    # The 2 by 2 blocks do not overlap, so one matrix holds the rotations of all.
    diagonal, above, below = (jnp.diagonal(t, k, -2, -1) for k in (0, 1, -1))
    first, second = diagonal[..., :-1], diagonal[..., 1:]
    is_block = abs(below) > jnp.finfo(t.dtype).eps * (abs(first) + abs(second))
    # The eigenvalues of a block are its mean diagonal element plus and minus a root.
    unit = jnp.where(is_block, abs(above) + abs(below) + abs(first - second), 1)
    half = (first - second) / 2 / unit
    root = jnp.sqrt(half * half + (above / unit) * (below / unit))
    is_other = jnp.where(root.imag == 0, (root * half).real < 0, root.imag < 0)
    shift = unit * (half + jnp.where(is_other, -root, root))
    length = jnp.where(is_block, jnp.hypot(abs(shift), abs(below)), 1)
    cosine, sine = jnp.where(is_block, shift / length, 1), jnp.where(is_block, below / length, 0)
    n = t.shape[-1]
    tops, bottoms = (jnp.eye(n - 1, n, k, dtype=t.dtype) for k in (0, 1))
    on_top = (cosine.conj() - 1)[..., None] * tops + sine[..., None] * bottoms
    on_bottom = (cosine - 1)[..., None] * bottoms - sine[..., None] * tops
    rotation = jnp.eye(n, dtype=t.dtype) + tops.T @ on_top + bottoms.T @ on_bottom
    return jnp.triu(rotation @ t @ adjoint(rotation)), z @ adjoint(rotation)


def hessenberg(
    a: ArrayLike, *, calc_q: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """An `h` that is zero below its first subdiagonal, with `q @ h @ q.conj().T == a`."""
    packed, taus = lax.linalg.hessenberg(*promote_inexact("hessenberg", jnp.asarray(a)))
    if not calc_q:
        return jnp.triu(packed, -1)
    q = jnp.broadcast_to(jnp.eye(packed.shape[-1], dtype=packed.dtype), packed.shape)
    inner = lax.linalg.householder_product(packed[..., 1:, :-1], taus)
    return jnp.triu(packed, -1), q.at[..., 1:, 1:].set(inner)


def polar(
    a: ArrayLike,
    side: str = "right",
    *,
    method: str = "qdwh",
    eps: float | None = None,
    max_iterations: int | None = None,
) -> tuple[Array, Array]:
    """A unitary `u` and a positive `p`, on that `side` of it. Both methods use singular values."""
    require_choice("The side of polar", side, ("right", "left"))
    require_choice("The method of polar", method, ("qdwh", "svd"))
    unitary, left, right = _polar.polar(*promote_inexact("polar", jnp.asarray(a)))
    return unitary, right if side == "right" else left
