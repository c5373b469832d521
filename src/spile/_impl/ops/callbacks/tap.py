"""The primitives of `host_callback`, whose Python functions see a whole batch at once.

A tap returns its operands. Its `transforms` lists what has changed it, innermost first, as
`("batch", axes)`, `("jvp",)`, `("transpose",)` or `("mask",)`. After "jvp" the operands are the
primals and then the tangents.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.base import config, dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import Effect, Equation, Var, no_effects
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.calls.identity import identity_equation
from spile._impl.trace.basic import instantiate_zeros, zeros
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import Zero, is_undefined_primal
from spile._impl.trace.varying import as_they_are, varying_of
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, merge, others
from spile._impl.transforms.partial_eval import Halves, Policy, keep_early, keep_late
from spile._native import PyTreeDef, treedef_tuple

Transforms = tuple[tuple[Any, ...], ...]

taps_derivatives = config.define_flag("host_callback_ad_transforms", False)


class Linear(enum.Enum):
    """Which operands of a tap partial evaluation has left to be transposed."""

    ALL = enum.auto()
    TANGENTS = enum.auto()


@dataclasses.dataclass(frozen=True)
class Receiver:
    """`prepare(arg_treedef, transforms)` makes the function of the operands that the host runs."""

    prepare: Callable[[PyTreeDef, Transforms], Callable[..., Any]]
    linear: Linear | None = None  # A linear tap is no effect: it fires only if its value is used.

    def __str__(self) -> str:
        return str(self.prepare)


class _TapEffect(Effect):
    def silence(self, eqn: Equation) -> list[Equation]:
        return [identity_equation(eqn, (True,) * len(eqn.invars))] if eqn.params["identity"] else []


_tap_effects = frozenset({_TapEffect()})


def require_tap(identity: bool, rule: str) -> None:
    if not identity:
        fix = "Use pure_callback or io_callback with vmap, and custom_vjp for derivatives."
        raise NotImplementedError(
            explain(f"{rule} implemented only for id_tap, not for call.", fix)
        )


def _shown(x: Value) -> Value:
    """A missing derivative is shown as zeros, and one of dtype float0 as False."""
    aval = x.aval if type(x) is Zero else get_aval(x)
    return (
        zeros(ShapedArray(aval.shape, dtypes.bool_))
        if aval.dtype == dtypes.float0
        else instantiate_zeros(x)
    )


def _run(
    *args: Value,
    arg_treedef: PyTreeDef,
    callback: Receiver,
    identity: bool,
    transforms: Transforms = (),
    result_avals: Sequence[ShapedArray] = (),
) -> list[Value]:
    function = callback.prepare(arg_treedef, transforms)
    avals = [aval.update(varying=frozenset()) for aval in result_avals]
    results = call_host(function, [_shown(x) for x in args], avals, as_numpy=True)
    return [to_array(x) for x in args] if identity else results


def retap(
    args: Sequence[Value], params: dict[str, Any], *added: tuple[Any, ...], **changes: Any
) -> Any:
    """Bind a tap again, with `added` at the end of its transforms."""
    transforms = (*params.get("transforms", ()), *added)
    return outside_call_p.bind(*args, **params | {"transforms": transforms} | changes)


def _with_linear(params: dict[str, Any], linear: Linear | None) -> dict[str, Any]:
    return params | {"callback": dataclasses.replace(params["callback"], linear=linear)}


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    require_tap(params["identity"], "JVP rule is")
    if not taps_derivatives.value:
        return outside_call_p.bind(*primals, **params), tangents
    pair = treedef_tuple([params["arg_treedef"]] * 2)
    results = retap(
        [*primals, *map(_shown, tangents)], _with_linear(params, None), ("jvp",), arg_treedef=pair
    )
    nonzero, count = nonzero_mask(tangents), len(primals)
    return results[:count], merge(
        nonzero, chosen(results[count:], nonzero), others(tangents, nonzero)
    )


def _last_derivative(transforms: Transforms) -> int | None:
    """The position of a "jvp" that only batching follows."""
    names = [name for name, *_ in transforms]
    while names and names[-1] == "batch":
        names.pop()
    return len(names) - 1 if names[-1:] == ["jvp"] else None


def _half(params: dict[str, Any], of_tangents: bool) -> dict[str, Any]:
    """The parameters of a tap of the primals alone, or of the tangents alone."""
    tree, transforms = params["arg_treedef"].children()[0], params["transforms"]
    position, count = _last_derivative(transforms), tree.num_leaves
    assert position is not None
    batches = [
        axes[count:] if of_tangents else axes[:count] for _, axes in transforms[position + 1 :]
    ]
    later = [("batch", axes) for axes in batches if axes != (None,) * count]
    return params | {
        "arg_treedef": tree,
        "transforms": (*transforms[: position + of_tangents], *later),
    }


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    if not any(unknown):
        return keep_early(eqn, policy)
    if not eqn.params["identity"]:
        return keep_late(eqn)
    count, linear = len(unknown) // 2, eqn.params["callback"].linear
    known: list[Equation] = []
    forwarded = [not flag for flag in unknown]
    is_derivative = _last_derivative(eqn.params.get("transforms", ())) is not None
    if linear is None and is_derivative and not any(unknown[:count]):
        params = _half(eqn.params, of_tangents=False)
        known.append(
            eqn.replace(invars=eqn.invars[:count], outvars=eqn.outvars[:count], params=params)
        )
        linear, forwarded[:count] = Linear.TANGENTS, [False] * count
    if any(forwarded):
        known.append(identity_equation(eqn, tuple(forwarded)))
    outvars = [
        var if flag else Var(var.aval) for var, flag in zip(eqn.outvars, unknown, strict=True)
    ]
    late = eqn.replace(
        outvars=outvars, params=_with_linear(eqn.params, linear or Linear.ALL), effects=no_effects
    )
    return Halves(
        known, [*(again for early in known for again in policy.repeat(early)), late], unknown
    )


def _transpose(cotangents: list[Value], *args: Value, **params: Any) -> list[Value]:
    if not any(nonzero_mask(cotangents)):
        return [None] * len(args)
    require_tap(params["identity"], "Transpose rule is")
    skipped = 0
    if params["callback"].linear is Linear.TANGENTS:
        skipped, params = len(args) // 2, _half(params, of_tangents=True)
    cotangents = cotangents[skipped:]
    results = retap([_shown(x) for x in cotangents], _with_linear(params, None), ("transpose",))
    return [None] * skipped + [
        x if flag else None for x, flag in zip(results, nonzero_mask(cotangents))
    ]


@primitive("outside_call")
class outside_call_p(Rules):
    """A tap if `identity`, and otherwise a call that gives `result_avals`."""

    multiple_results = True
    speculable = False
    impl = expand = _run
    jvp, split, transpose = _jvp, _split, _transpose

    def result_type(*avals, identity, result_avals=(), **_):
        return list(avals if identity else result_avals)

    def vary(args, params):
        if params["identity"]:
            return args, params
        avals = tuple(aval.update(varying=varying_of(args)) for aval in params["result_avals"])
        return args, params | {"result_avals": avals}

    def effects(*avals, callback, **_):
        return no_effects if callback.linear else _tap_effects

    def batch(args, axes, **params):
        require_tap(params["identity"], "batching rules are")
        return retap(args, params, ("batch", axes)), axes


@primitive("id_tap_dep")
class tap_dependency_p(Rules):
    """Operand 0, whose use counts as a use of the tapped values that follow it."""

    vary = as_they_are

    def result_type(result, *tapped):
        return result

    def impl(result, *tapped):
        return to_array(result)

    def expand(result, *tapped):
        return result

    def jvp(primals, tangents):
        result, tapped = (
            tap_dependency_p.bind(*primals),
            [t for t in tangents[1:] if type(t) is not Zero],
        )
        if not tapped or not taps_derivatives.value or result.aval.dtype not in dtypes.INEXACT:
            return result, tangents[0]
        return result, tap_dependency_p.bind(instantiate_zeros(tangents[0]), *tapped)

    def transpose(cotangent, result, *tapped):
        return [cotangent, *(zeros(x.aval) if is_undefined_primal(x) else None for x in tapped)]

    def batch(args, axes):
        return tap_dependency_p.bind(*args), axes[0]
