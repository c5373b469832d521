"""Inside a checked `shard_map`, a type lists the mesh axes over which its value may differ.

Staging gives the operands of each equation the same axes, by `pvary`. That costs nothing, but its
transpose is a `psum`, which is how a shared parameter collects the gradients of all devices.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from spile._impl.base import dtypes
from spile._impl.ir.avals import Varying, get_aval
from spile._impl.trace.core import Tracer, Value
from spile._impl.trace.declare import Rules, linear, primitive


def varying_of(values: Iterable[Value]) -> Varying:
    return frozenset().union(*[get_aval(x).varying for x in values])


def pvary(x: Value, axes: Varying) -> Value:
    """`x`, typed as varying over at least `axes`."""
    missing = axes and axes - get_aval(x).varying
    return pvary_p.bind(x, axes=tuple(sorted(missing, key=str))) if missing else x


def vary_alike(args: Sequence[Value], axes: Varying) -> list[Value]:
    """What can have no derivative needs no equation."""
    return [
        pvary(x, axes) if isinstance(x, Tracer) and x.aval.dtype in dtypes.INEXACT else x
        for x in args
    ]


def as_they_are(args: Sequence[Value], params: dict[str, Any]) -> Any:
    """The `vary` rule of a primitive whose type rule takes operands that vary differently."""
    return args, params


@primitive("pvary")
class pvary_p(Rules):
    """The identity. Its transpose is declared with the collectives."""

    jvp = linear
    can_make = ()

    def result_type(x, *, axes):
        return x.update(varying=x.varying.union(axes))

    def vary(args, params):
        return args, {
            "axes": tuple(a for a in params["axes"] if a not in get_aval(args[0]).varying)
        }

    def impl(x, *, axes):
        return x

    expand = impl

    def batch(args, batch_axes, *, axes):
        return pvary_p.bind(*args, axes=axes), batch_axes[0]
