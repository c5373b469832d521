"""The factorisations in JAX's dialect. There they leave out results that are empty here."""

# mypy: allow-untyped-defs

from __future__ import annotations

from spile import _arrays as jnp
from spile._impl.api.protocol.custom_rules import spell_as_custom_jvp
from spile._impl.ir.avals import get_aval
from spile._impl.ops.linalg import cholesky_p
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace.basic import zeros
from spile._impl.trace.declare import builtin_primitives
from spile._impl.trace.dialect import Composite, accepts, has_hints, spells
from spile._native import current_trace
from spile.lax.linalg import _forms, _qr, _spectra
from spile.lax.linalg._forms import schur_p
from spile.lax.linalg._qr import qr_p
from spile.lax.linalg._spectra import eig_p, eigh_p, svd_p

for _name in ("eigh_tangents", "lu_solve", "svd_tangents"):
    spell_as_custom_jvp(builtin_primitives[_name])


@spells(cholesky_p)
def _spell_cholesky(x):
    """JAX's primitive leaves the upper triangle as it was."""
    return jnp.tril(current_trace().process_jax(cholesky_p, [x], {}))


def _with_empty(primitive, x, params, wanted, results):
    """All the results of a native primitive, given those that are wanted."""
    avals, given = primitive.native_abstract_eval(get_aval(x), **params)[0], iter(results)
    return [next(given) if is_wanted else zeros(aval) for aval, is_wanted in zip(avals, wanted)]


@accepts(eigh_p, "sort_eigenvalues")
def _eigh(x, *, lower, subset_by_index=None, **hints):
    vectors, values = eigh_p.bind(x, compute_vectors=True, lower=lower)
    chosen = slice(*subset_by_index or (None,))
    return [vectors[..., chosen], values[..., chosen]]


@spells(eigh_p)
def _spell_eigh(x, *, compute_vectors, lower):
    hints = {"sort_eigenvalues": True, "subset_by_index": None, "algorithm": None}
    vectors, values = eigh_p.bind(x, lower=lower, **hints)
    return [vectors if compute_vectors else vectors[..., :0], values]


@accepts(svd_p, "subset_by_index algorithm")
def _svd(x, **params):
    results = _spectra.svd(x, **params)
    return [results[1], results[0], results[2]] if params["compute_uv"] else [results]


@spells(svd_p)
def _spell_svd(x, **params):
    results = svd_p.bind(x, **params, subset_by_index=None, algorithm=None)
    return _with_empty(svd_p, x, params, [True] + [params["compute_uv"]] * 2, results)


accepts(eig_p, "compute_left_eigenvectors")(_spectra.eig)


@spells(eig_p)
def _spell_eig(x, **params):
    results = eig_p.bind(
        x,
        compute_left_eigenvectors=params["left"],
        compute_right_eigenvectors=params["right"],
        enable_eigvec_derivs=params["vector_derivatives"],
        implementation=None,
    )
    return _with_empty(eig_p, x, params, [True, params["left"], params["right"]], results)


has_hints(schur_p, compute_schur_vectors=True, sort_eig_vals=False, select_callable=None)
accepts(schur_p, "compute_schur_vectors")(_forms.schur)

# Every native routine gives a list, and these two of JAX's give one array.
householder_product_p = Composite("householder_product", _qr.householder_product)
tridiagonal_solve_p = Composite("tridiagonal_solve", _forms.tridiagonal_solve)
spells(_qr.householder_product_p)(lambda *args: [householder_product_p.bind(*args)])
spells(_forms.tridiagonal_solve_p)(
    lambda *args: [tridiagonal_solve_p.bind(*args, perturb_singular=False)]
)

geqrf_p = Composite("geqrf", lambda x: qr_p.bind(x, pivoting=False)[:2], multiple_results=True)


accepts(qr_p, "full_matrices")(_qr.factors)


@spells(qr_p)
def _spell_reflectors(x, *, pivoting):
    """The native primitive gives reflectors, and not Q."""
    if pivoting:
        return NotImplemented
    order = qr_p.native_abstract_eval(get_aval(x), pivoting=False)[0][2]
    return [*geqrf_p.bind(x), broadcasted_iota(order.dtype, order.shape, order.ndim - 1)]
