"""How eigenvectors and singular vectors change with their matrix, also where values repeat.

Two vectors turn towards each other by their coupling, divided by the gap between their values. At a
tie that has no limit, yet many functions of the factors are still smooth:

- One that is blind to the turn, such as `u @ vh`, has the derivative that is left without it.
- One that reads the values alone, such as their sum, never meets it.
- One that does each of these, such as the corotated energy of a material, has the two together.
- One that weights each vector by its value, such as `(v * f(w)) @ v.T`, needs
  `(f(w[i]) - f(w[j])) / gap`. That is 0 / 0, and first derivatives at the tie do not determine it,
  so it must come out as NaN.

Reverse mode tells these apart by the cotangents. Forward mode cannot see what will be read, so it
puts NaN into one factor: the vectors of `eigh`, and the values of `svd`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from spile import _arrays as jnp
from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Equation
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.linalg import adjoint
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import Zero
from spile._impl.transforms.jvp import jvp_call
from spile.lax.linalg._lapack import batch_first, diagonal_of, on_diagonal


def rounding(x: Value) -> float:
    """The relative error that a factorisation, and a product or two after it, may leave."""
    return 32 * float(jnp.finfo(x.dtype).eps)


def _largest(values: Value) -> Value:
    """The largest magnitude among sorted values, and never 0."""
    values = stop_gradient(values)
    ends = jnp.maximum(abs(values[..., :1]), abs(values[..., -1:]))
    return jnp.maximum(ends, jnp.finfo(values.dtype).tiny)


def resolution(values: Value, *bases: Value) -> Value:
    """How far rounding may have moved each value, given the sets of vectors that go with them.

    It follows the size of the rows or columns in which the vector lies, so that the small values of
    a graded matrix stay distinct.
    """
    largest = _largest(values)
    sizes = jnp.square(stop_gradient(values) / largest)[..., None, :]

    def reach(basis: Value) -> Value:
        weights = jnp.square(abs(stop_gradient(basis)))
        return (weights * (weights * sizes).sum(-1, keepdims=True)).sum(-2)

    return rounding(values) * largest * jnp.sqrt(functools.reduce(jnp.minimum, map(reach, bases)))


def off_the_axes(values: Value, *bases: Value) -> list[Value]:
    """The vectors, with their exact zeros moved by 1e-30 (in float32) if any values tie.

    At the identity, an element off the diagonal of `(v * log(w)) @ v.T` gives `w` and `v`
    cotangents of exactly zero, as a function at its minimum does. Yet its derivative is 1. Once
    the vectors are off the axes it gives the values unequal cotangents, which shows what it is.
    The shift is so small that its square underflows and any other number absorbs it.
    """
    fixed = stop_gradient(values)
    # A singular value of 0 ties with its own negative.
    steps = jnp.diff(fixed, append=0) if len(bases) > 1 else jnp.diff(fixed)
    has_tie = (abs(steps) <= rounding(values) * _largest(values)).any(-1)[..., None, None]
    size = 2.0**26 * float(jnp.finfo(values.dtype).tiny)

    def shifted(seed: int, basis: Value) -> Value:
        row, column = (broadcasted_iota(values.dtype, basis.shape[-2:], axis) for axis in (0, 1))
        shift = size / (row + math.pi * column + seed)  # A pattern with no symmetry.
        shift = shift * (1 + 0.7j) if basis.dtype in dtypes.COMPLEXES else shift
        return jnp.where(has_tie, basis + shift, basis)

    return [shifted(*pair) for pair in enumerate(bases, 1)]


def nan_where(condition: Value, x: Value) -> Value:
    """A product rather than a select, so that derivatives of `x` become NaN too."""
    return x * jnp.where(condition, math.nan, jnp.ones((), x.real.dtype))


def gaps_of(values: Value) -> Value:
    return values[..., None, :] - values[..., None]


def _sums_of(values: Value) -> Value:
    return values[..., None, :] + values[..., None]


def larger_of_pairs(x: Value) -> Value:
    return jnp.maximum(x[..., None, :], x[..., None])


def divide_unless(skipped: Value, x: Value, divisor: Value) -> Value:
    return x * (1 / jnp.where(skipped, math.inf, divisor))


def _column_sizes(*matrices: Value) -> Value:
    """About the largest magnitude in each column of them all."""
    sums: dict[Any, Value] = {}  # Those of one shape share a reduction, which is slow to compile.
    for x in matrices:
        size = abs(stop_gradient(x))
        sums[x.shape] = sums[x.shape] + size if x.shape in sums else size
    return functools.reduce(jnp.add, [x.max(-2, initial=0) for x in sums.values()])


def _constant_pairs(skew: Value) -> Value:
    """Where a skew-Hermitian matrix is zero whatever it was made from."""
    return on_diagonal(skew) & (skew.dtype not in dtypes.COMPLEXES)


def _push(coupling: Value, gaps: Value, blur: Value, noise: Any) -> tuple[Value, Value]:
    """`coupling / gaps` where the gaps are resolved, and which columns that leaves incomplete."""
    tied = abs(gaps) <= blur
    return divide_unless(tied, coupling, gaps), tied & (abs(coupling) > noise)


def _noise(moved: Value, nested: bool) -> Any:
    """The size up to which a coupling counts as zero. None does if it is differentiated again."""
    return -1 if nested else rounding(moved) * abs(moved).max((-2, -1), keepdims=True, initial=0)


def _is_separable(inner: Value, values: Value, slopes: Value, weights: Value) -> Value:
    """Whether the cotangents show that each two values do not weight their own vectors.

    `inner` is the cotangent of the vectors, in their basis, and `slopes` that of the values. For
    `sum(c * (v * f(w)) @ v.T)` they are `f * c` and `f' * diag(c)`, and a tie loses `f' * c[i, j]`.
    That is zero if `c[i, j]` is, or if the slopes are equal where `diag(c)` is not.
    """
    noise, scale = rounding(inner), _sums_of(abs(slopes))
    shear = abs(inner + adjoint(inner)) / weights
    contrast = abs(gaps_of(diagonal_of(inner).real)) / weights
    spread = abs(gaps_of(slopes)) / scale
    # Only `off_the_axes` leaves weights this small, where the function is flat in the vectors.
    is_flat = (weights > 0) & (weights < noise**3 * scale * abs(values[..., None]))
    is_seen = (contrast > spread + noise / 32) | (shear < math.sqrt(noise) / 8) | is_flat
    return jnp.where(spread < 8 * noise, is_seen, (shear < noise) & (contrast > 8 * noise))


def _is_tied(gaps: Value, sizes: Value, blur: Value, weights: Value, scale: Value | None) -> Value:
    """Whether to divide by a gap would give noise. `scale` is the size of the slopes, if any."""
    if scale is None:
        return gaps <= blur
    # Small values that scale their own vectors, as in `u * s`, cancel their gaps exactly.
    cancels = (gaps > rounding(gaps) * sizes) & (weights <= 1000 * gaps * scale)
    return (gaps <= blur) & ~cancels


class _Demand:
    """What the cotangents say of how a function reads each pair of a value and its vectors."""

    def __init__(self, values: Value, blur: Value, of_values: Value, *of_vectors: Value) -> None:
        self.values, self.blur = values, blur
        self.slopes: Value = None if type(of_values) is Zero else stop_gradient(of_values)
        self.weights = _column_sizes(*of_vectors)

    def ignores_vectors(self) -> Value:
        """Weights of zero may only mean that `f` is zero at a tie, but not at both extremes."""
        is_bare = lambda k: (self.weights[..., k] == 0) & (self.slopes[..., k] != 0)
        first, last = slice(1), slice(-1, None)
        is_wide = self.values[..., first] != self.values[..., last]
        return (is_bare(first) & is_bare(last) & is_wide)[..., None]

    def pull(self, inner: Value, gaps: Value, skipped: Value, together: bool = True) -> Value:
        """The skew part of `inner`, a torque, over `gaps`; or the limit of that; or NaN."""
        torque, weights = (inner - adjoint(inner)) / 2, _sums_of(self.weights)
        width, blur, scale = abs(gaps), larger_of_pairs(self.blur), None
        is_blind = abs(torque) <= rounding(torque) * weights
        # Light cotangents may be nothing but the rounding errors of heavy ones.
        heaviest = self.weights.max(-1, keepdims=True, initial=0)[..., None]
        is_settled = abs(torque) <= 2 * rounding(torque) * heaviest
        if self.slopes is not None:
            scale = _sums_of(abs(self.slopes))
            is_separable = together and _is_separable(inner, self.values, self.slopes, weights)
            is_bare = (weights == 0) & ((width > 0) | self.ignores_vectors())
            is_blind &= is_separable
            is_settled &= is_separable | (scale == 0) | is_bare
        is_tied = _is_tied(width, _sums_of(abs(self.values)) / 2, blur, weights, scale)
        # A narrow gap would magnify what rounding has left of a torque that should be zero.
        is_narrow = width * math.sqrt(jnp.finfo(gaps.dtype).eps) <= blur
        torque -= jnp.where(is_blind & is_narrow, stop_gradient(torque), 0)
        divisor = jnp.where(is_tied, jnp.where(is_settled, math.inf, math.nan), gaps)
        return divide_unless(skipped, torque, divisor)

    def pull_outside(self, force: Value) -> Value:
        """`force / values`, for the part of each singular vector's cotangent outside their span."""
        values, weights, scale = self.values, self.weights, None
        is_settled = _column_sizes(force) <= rounding(force) * weights
        if self.slopes is not None:
            scale = abs(self.slopes)
            is_settled &= (scale == 0) | (weights == 0) & (values > 0)
        is_null = _is_tied(values, values, self.blur, weights, scale)
        quotient = divide_unless(is_null[..., None, :], force, values[..., None, :])
        return nan_where((is_null & ~is_settled)[..., None, :], quotient)


def _with_diagonal(matrix: Value, diagonal: Value) -> Value:
    if type(diagonal) is Zero:
        return matrix
    return matrix + jnp.where(on_diagonal(matrix), diagonal[..., None, :], 0)


def value_changes(left: Value, moved: Value) -> Value:
    """The tangents of the values, from the left vectors and `moved`: `da` times the right ones."""
    return (left.conj() * moved).real.sum(-2)


def _eigh_forward(w: Value, v: Value, da: Value, nested: bool = False) -> list[Value]:
    moved = da @ v
    blur = larger_of_pairs(resolution(w, v))
    turn, is_lost = _push(adjoint(v) @ moved, gaps_of(w), blur, _noise(moved, nested))
    is_lost = (is_lost & ~on_diagonal(turn)).any(-2, keepdims=True)
    return [value_changes(v, moved), nan_where(is_lost, v @ turn)]


def _eigh_backward(w: Value, v: Value, of_w: Value, of_v: Value) -> Value:
    inner = adjoint(v) @ of_v
    demand = _Demand(w, resolution(w, v), of_w, of_v, inner)
    turn = demand.pull(inner, gaps_of(w), on_diagonal(inner))
    return v @ _with_diagonal(turn, of_w) @ adjoint(v)


def _svd_forward(
    s: Value, u: Value, v: Value, da: Value, nested: bool = False, values_only: bool = False
) -> list[Value]:
    if values_only:
        return [value_changes(u, da @ v), jnp.zeros_like(u), jnp.zeros_like(v)]
    # The Hermitian part of Uᴴ dA V turns U and V together, and the skew part turns them apart.
    moved, blur = da @ v, resolution(s, u, v)
    inner, noise, pairs = adjoint(u) @ moved, _noise(moved, nested), larger_of_pairs(blur)
    diagonal = on_diagonal(inner)
    together, is_mixed = _push((inner + adjoint(inner)) / 2, gaps_of(s), pairs, noise)
    apart, is_lost = _push((inner - adjoint(inner)) / 2, _sums_of(s), pairs, noise)
    apart = nan_where(is_lost & ~_constant_pairs(inner), apart)
    du = u @ (together + jnp.where(diagonal, 2 * apart, apart))
    dv = v @ (together - jnp.where(diagonal, 0, apart))

    def leaving(outside: Value) -> Value:
        change, is_lost = _push(outside, s[..., None, :], blur[..., None, :], noise)
        return nan_where(is_lost.any(-2, keepdims=True), change)

    if u.shape[-2] != u.shape[-1]:
        du += leaving(moved - u @ inner)
    if v.shape[-2] != v.shape[-1]:
        dv += leaving(adjoint(da) @ u - v @ adjoint(inner))
    return [nan_where((is_mixed & ~diagonal).any(-2), diagonal_of(inner).real), du, dv]


def _svd_backward(s: Value, u: Value, v: Value, of_s: Value, of_u: Value, of_v: Value) -> Value:
    reads_u, reads_v = type(of_u) is not Zero, type(of_v) is not Zero
    of_u, of_v = instantiate_zeros(of_u), instantiate_zeros(of_v)
    left, right = adjoint(u) @ of_u, adjoint(v) @ of_v
    diagonal = on_diagonal(left)
    both, opposed = left + right, jnp.where(diagonal, 2 * left, left - right)
    demand = _Demand(s, resolution(s, u, v), of_s, of_u, of_v, both)
    inner = demand.pull(both, gaps_of(s), diagonal)
    constant = _constant_pairs(left) if reads_u else diagonal
    inner += demand.pull(opposed, _sums_of(s), constant, together=False)
    result = u @ _with_diagonal(inner, of_s)
    if reads_u and u.shape[-2] != u.shape[-1]:
        result += demand.pull_outside(of_u - u @ left)
    result @= adjoint(v)
    if reads_v and v.shape[-2] != v.shape[-1]:
        result += u @ adjoint(demand.pull_outside(of_v - v @ right))
    return result


def _prune_svd(eqn: Equation, used: Sequence[bool]) -> Equation:
    """With the tangents of the vectors unread, those of the values need no NaN to warn of them."""
    return eqn if any(used[1:]) else eqn.replace(params={"values_only": True})


def _tangent_map(name: str, forward: Rule, backward: Rule, **rules: Any) -> Primitive:
    """Declare the map from `(values, *bases, da)` to the tangents of the values and the bases.

    `backward(values, *bases, *cotangents)` is its adjoint. Some of the cotangents may be `Zero`.
    """

    def result_type(*avals: ShapedArray, **_: bool) -> list[ShapedArray]:
        return [aval.strip_weak_type() for aval in avals[:-1]]

    def jvp(primals: Sequence[Value], tangents: Sequence[Value], **params: bool) -> Any:
        nested = functools.partial(forward, nested=True)
        return declared.bind(*primals, **params), jvp_call(nested, primals, tangents)[1]

    def transpose(cotangents: Sequence[Value], *args: Value, **_: bool) -> list[Value]:
        factors = args[:-1]
        if all(type(x) is Zero for x in cotangents[1:]):
            result = (factors[1] * cotangents[0][..., None, :]) @ adjoint(factors[-1])
        else:
            result = backward(*factors, *[x if type(x) is Zero else x.conj() for x in cotangents])
        return [*[None] * len(factors), result.conj()]

    def batch(args: Sequence[Value], axes: Sequence[int | None], **params: bool) -> Any:
        return declared.bind(*batch_first(args, axes), **params), [0] * (len(args) - 1)

    rules |= {"result_type": result_type, "jvp": jvp, "transpose": transpose, "batch": batch}
    rules |= {"impl": forward, "expand": forward}
    declared = primitive(name)(type(name, (), {"multiple_results": True, **rules}))
    return declared


eigh_tangents_p = _tangent_map("eigh_tangents", _eigh_forward, _eigh_backward)
svd_tangents_p = _tangent_map("svd_tangents", _svd_forward, _svd_backward, prune=_prune_svd)
