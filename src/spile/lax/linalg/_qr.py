"""The QR factorisation, and Householder reflections."""

from __future__ import annotations

import functools
from typing import Any

from spile import _arrays as jnp
from spile import lax
from spile._impl.api.control_flow.loops import scan
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.indexing import take_along
from spile._impl.ops.linalg import adjoint, triangular_solve
from spile._impl.ops.shape import NO_PADDING
from spile._impl.trace.basic import broadcast_to, zeros
from spile._impl.trace.core import Value
from spile._impl.trace.dialect import operation
from spile._native import Array
from spile.lax.linalg._lapack import each, lapack_primitive, on_diagonal, require_matrix

_PANEL = 32


def _qr_types(a: ShapedArray, *, pivoting: bool) -> list[ShapedArray]:
    m, n = a.shape[-2:]
    return [each(a, m, n), each(a, sizes.minimum(m, n)), each(a, n, dtype=dtypes.int32)]


def _exceeds(size: sizes.Size, limit: sizes.Size) -> bool:
    """Symbolic sizes get the benefit of the doubt: LAPACK checks them again."""
    return sizes.is_nonnegative(limit - size) is False


def _require_reflectors(a: Any, taus: Any) -> None:
    require_matrix("A product of reflections", a)
    if (
        taus.shape[:-1] != a.shape[:-2]
        or not taus.ndim
        or _exceeds(taus.shape[-1], sizes.minimum(*a.shape[-2:]))
    ):
        problem = f"Reflectors of shape {a.shape} cannot have factors of shape {taus.shape}."
        raise ValueError(explain(problem, "Give at most one factor for each column."))


def _product_types(a: ShapedArray, taus: ShapedArray) -> list[ShapedArray]:
    _require_reflectors(a, taus)
    if _exceeds(a.shape[-1], a.shape[-2]):
        problem = f"householder_product got more columns than rows: shape {a.shape}."
        raise ValueError(explain(problem, "Leave out the columns that hold no reflector."))
    return [a.strip_weak_type()]


qr_p = lapack_primitive("qr", _qr_types, lambda a, pivoting: [int(pivoting)])
householder_product_p = lapack_primitive(
    "householder_product", _product_types, lambda a, taus: [taus.shape[-1]]
)


def householder_product(a: ArrayLike, taus: ArrayLike) -> Array:
    """The first columns of the product of the reflections that lie below the diagonal of `a`."""
    return householder_product_p.bind(a, taus)[0]


def ormqr(
    a: ArrayLike, taus: ArrayLike, c: ArrayLike, *, left: bool = True, transpose: bool = False
) -> Array:
    """`Q @ c`, or `c @ Q`, without forming the product `Q` of the reflections in `a`.

    With `transpose`, the conjugate transpose of `Q` takes its place.
    """
    a, taus, c = map(jnp.asarray, (a, taus, c))
    _require_reflectors(a, taus)
    if not left:
        return adjoint(ormqr(a, taus, adjoint(c), transpose=not transpose))
    if c.shape[:-1] != a.shape[:-1]:
        problem = f"ormqr cannot apply reflectors of shape {a.shape} to a matrix of {c.shape}."
        raise ValueError(explain(problem, "Match the batch axes, and the side that Q is on."))

    count = taus.shape[-1]
    if not taus.size:
        return c
    # A panel of reflections is `I - V (I + D S)⁻¹ D Vᴴ`, with their scales in `D`, and in `S` the
    # strict triangle of `Vᴴ V`. Those that pad the last panel are identities.
    width = min(count, _PANEL) if sizes.is_static(count) else 1

    def panels(x: Value) -> Value:
        x = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -count % width)])
        return jnp.moveaxis(x.reshape(*x.shape[:-1], x.shape[-1] // width, width), -2, 0)

    def reflect(c: Value, panel: Any) -> tuple[Value, None]:
        vectors, scaled = panel[0], panel[1][..., None] * adjoint(panel[0])
        options = {"left_side": True, "lower": transpose, "unit_diagonal": True}
        return c - vectors @ triangular_solve(scaled @ vectors, scaled @ c, **options), None

    vectors = jnp.where(on_diagonal(a), 1, jnp.tril(a))[..., :count]
    reflections = [panels(x) for x in (vectors, taus.conj() if transpose else taus)]
    return scan(reflect, c, reflections, reverse=not transpose)[0]


def qr(
    x: ArrayLike,
    *,
    pivoting: bool = False,
    full_matrices: bool = True,
    use_magma: bool | None = None,
) -> tuple[Array, ...]:
    """A unitary `q` and an upper triangular `r` with `q @ r == x`.

    With `pivoting` that is `x[:, p]`, and `p` comes third. `use_magma` concerns only GPUs.
    """
    return tuple(
        factors(
            jnp.asarray(x),
            pivoting=bool(pivoting),
            full_matrices=bool(full_matrices),
            use_magma=None,
        )
    )


@operation
def factors(
    x: Value, *, pivoting: bool, full_matrices: bool, use_magma: bool | None = None
) -> list[Value]:
    return list(_qr(x, pivoting, full_matrices)[: 2 + pivoting])


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _qr(x: Value, pivoting: bool, full_matrices: bool) -> tuple[Value, Value, Value]:
    packed, taus, order = qr_p.bind(x, pivoting=pivoting)
    m, n = packed.shape[-2:]
    kept = m if full_matrices else taus.shape[-1]
    reflectors = lax.pad(
        packed, packed.dtype.type(0), [NO_PADDING] * (packed.ndim - 1) + [(0, kept - n, 0)]
    )
    upper = lax.slice_in_dim(packed, 0, kept, axis=-2)
    return householder_product(reflectors, taus), jnp.triu(upper), order


@_qr.defjvp
def _qr_jvp(pivoting: bool, full_matrices: bool, primals: Any, tangents: Any) -> Any:
    # Qᴴ dA R⁻¹ is the skew Qᴴ dQ plus the triangular dR R⁻¹, whose diagonal is real.
    (q, r, order), (da,) = _qr(*primals, pivoting, full_matrices), tangents
    rank = r.shape[-2]
    if rank > r.shape[-1]:
        problem = (
            "The columns of Q beyond those of the matrix are arbitrary, so have no derivative."
        )
        raise NotImplementedError(explain(problem, "Ask for the reduced factorisation."))
    if pivoting:
        da = take_along(da, broadcast_to(order[..., None, :], da.shape), da.ndim - 1)
    is_square, triangle = sizes.is_static(rank, q.shape[-2]) and q.shape[-2] == rank, r[..., :rank]
    if is_square and r.dtype not in dtypes.COMPLEXES:
        # The others fix the last column of Q, so its pivot cancels, even if it is zero.
        triangle = jnp.where(on_diagonal(triangle) & (jnp.arange(rank) == rank - 1), 1, triangle)
    scaled = triangular_solve(triangle, da[..., :rank])
    rotated = adjoint(q) @ scaled
    half = jnp.where(on_diagonal(rotated), rotated / 2, jnp.tril(rotated))
    skew = half - adjoint(half)
    dq = q @ skew if is_square else q @ (skew - rotated) + scaled
    dr = jnp.triu(adjoint(q) @ da - skew @ r)
    return (q, r, order), (dq, dr, zeros(order.aval.to_tangent_aval()))
