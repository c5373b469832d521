"""The polar decomposition, which is smooth where the singular vectors that give it are not."""

from __future__ import annotations

from typing import Any

from spile import _arrays as jnp
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._solves import custom_linear_solve
from spile.lax.linalg._lapack import on_diagonal
from spile.lax.linalg._perturbation import divide_unless, larger_of_pairs, nan_where, resolution
from spile.lax.linalg._spectra import svd


@custom_jvp
def polar(a: Value) -> tuple[Value, Value, Value]:
    """A unitary `q`, and the positive `left` and `right` for which `left @ q == q @ right == a`."""
    u, s, vh = svd(a, full_matrices=False)
    row = s[..., None, :]
    return u @ vh, (u * row) @ adjoint(u), (adjoint(vh) * row) @ vh


@polar.defjvp
def _polar_jvp(primals: Any, tangents: Any) -> Any:
    (a,), (da,) = primals, tangents
    q, left, right = polar(a)
    if a.shape[-2] < a.shape[-1]:
        dq = adjoint(_unitary_change(adjoint(a), adjoint(q), left, adjoint(da)))
    else:
        dq = _unitary_change(a, q, right, da)
    changes = da @ adjoint(q) + a @ adjoint(dq), adjoint(q) @ da + adjoint(dq) @ a
    return (q, left, right), (dq, *[(x + adjoint(x)) / 2 for x in changes])


def _unitary_change(a: Value, q: Value, h: Value, da: Value) -> Value:
    """For `a == q @ h` with no more columns than rows.

    The singular vectors only solve equations in `h`, so no order of derivative needs theirs.
    """
    u, s, vh = svd(stop_gradient(a), full_matrices=False)
    v = adjoint(vh)
    blur, sums = resolution(s, u, v), s[..., None, :] + s[..., None]

    def solve(matvec: Any, b: Value, divisors: Value, blur: Value, left: bool) -> Value:
        def by_vectors(_: Any, b: Value) -> Value:
            turned = vh @ b @ v if left else b @ v
            is_null = divisors <= blur
            quotient = divide_unless(is_null, turned, divisors)
            if left and a.dtype not in dtypes.COMPLEXES:  # A real skew matrix has no diagonal.
                is_null &= ~on_diagonal(turned)
            quotient = nan_where(is_null, quotient) @ vh
            return v @ quotient if left else quotient

        transposed = lambda _, b: by_vectors(_, b.conj()).conj()
        return custom_linear_solve(matvec, b, by_vectors, transposed)

    inner = adjoint(q) @ da
    skew = inner - adjoint(inner)
    change = q @ solve(lambda x: h @ x + x @ h, skew, sums, larger_of_pairs(blur), left=True)
    if a.shape[-2] == a.shape[-1]:
        return change
    outside = da - q @ inner
    return change + solve(lambda x: x @ h, outside, s[..., None, :], blur[..., None, :], left=False)


def qdwh(
    x: ArrayLike,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[ArrayLike, ArrayLike] | None = None,
) -> tuple[Array, Array, Array, Array]:
    """The polar factors `u` and `h` of `x`, a count of iterations, and whether they converged.

    They come from the singular value decomposition, so the count is 1 and the controls of the
    iteration change nothing. With `dynamic_shape`, what lies beyond that shape counts as zero.
    """
    x = jnp.asarray(x)
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        problem = f"qdwh needs a matrix with no more columns than rows, and got shape {x.shape}."
        raise ValueError(explain(problem, "Factor its transpose."))
    rows, columns = x.shape if dynamic_shape is None else dynamic_shape
    inside = (jnp.arange(x.shape[0]) < rows)[:, None] & (jnp.arange(x.shape[1]) < columns)
    unitary, _, positive = polar(jnp.where(inside, x, 0))
    return jnp.where(inside, unitary, 0), positive, jnp.asarray(1), jnp.isfinite(positive).all()
