"""The primitive that reports a failure, until `checkify` makes that a result."""

# mypy: allow-untyped-defs

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import Effect
from spile._impl.ops.compare import select
from spile._impl.trace.basic import batch_at, batch_size
from spile._impl.trace.core import literal
from spile._impl.trace.declare import Rules, primitive
from spile.experimental._checkify.errors import Error, JaxRuntimeError


class _CheckEffect(Effect):
    repeatable = False


CHECKS = _CheckEffect()


def report(error: Error, debug: bool) -> None:
    leaves, sites = error.tree_flatten()
    if sites:
        check_p.bind(*leaves, sites=sites, debug=debug)


def first_member(error: Error) -> Error:
    """Of a batch of errors, the first that failed."""
    (code, *payloads), sites = error.tree_flatten()
    aval = get_aval(code)
    if not aval.ndim:
        return error
    if aval.size == 0:
        return Error((), literal(0, dtypes.int32), ())
    member = jnp.argmax(jnp.ravel(code) != 0)
    leaves = [jnp.reshape(x, (aval.size, *x.shape[aval.ndim :])) for x in (code, *payloads)]
    return Error.tree_unflatten(sites, [x[member] for x in leaves])


@primitive("check")
class check_p(Rules):
    """Its operands are the leaves of an `Error`."""

    multiple_results = True
    speculable = False

    def result_type(*avals, sites, debug):
        return []

    def effects(*avals, sites, debug):
        return {CHECKS}

    def impl(*args, sites, debug):
        exception = None if debug else Error.tree_unflatten(sites, args).get_exception()
        if exception is not None:
            raise JaxRuntimeError(str(exception)) from exception
        return []

    def expand(*args, sites, debug):
        if debug:
            return []
        problem = (
            "Cannot abstractly evaluate a checkify.check which was not functionalized: compiled "
            f"code has nowhere to put the failure {sites[0].template!r:.200}."
        )
        raise ValueError(explain(problem, "Wrap the function in checkify.checkify."))

    def jvp(primals, tangents, **params):
        return check_p.bind(*primals, **params), []

    def transpose(cotangents, *args, **params):
        return [None] * len(args)

    def batch(args, axes, *, sites, debug):
        size = batch_size(args, axes)
        leaves = [batch_at(x, axis, size, 0) for x, axis in zip(args, axes, strict=True)]
        report(first_member(Error.tree_unflatten(sites, leaves)), debug)
        return [], []

    def guard(live, code, *payloads, **params):
        return check_p.bind(select(live, code, 0), *payloads, **params)
