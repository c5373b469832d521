"""Failures as values, and the primitive that reports one until `checkify` makes it a result."""

# mypy: allow-untyped-defs

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.pytrees.nodes import register_pytree_node_class
from spile._impl.base.source import Location, describe, explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import Effect
from spile._impl.ops.compare import select
from spile._impl.trace.basic import batch_at, batch_size
from spile._impl.trace.core import Value, literal
from spile._impl.trace.declare import Rules, primitive
from spile._native import PyTreeDef


class JaxRuntimeError(ValueError):
    """What `Error.throw` raises."""


class JaxException(Exception):
    """A failure. Its class is the kind of check."""


class FailedCheckError(JaxException):
    """The predicate of a `check` was false."""


class NaNError(JaxException):
    """An operation gave NaN."""


class OOBError(JaxException):
    """An index was out of range."""


class DivisionByZeroError(JaxException):
    """A divisor was zero."""


class BatchedError(JaxException):
    """The failures of the elements of a batch, by their positions in `error_mapping`."""

    def __init__(self, error_mapping: dict[tuple[int, ...], JaxException]) -> None:
        super().__init__(error_mapping)
        self.error_mapping = error_mapping

    def __str__(self) -> str:
        return "\n".join(
            f"at mapped index {', '.join(map(str, index))}: {error}"
            for index, error in self.error_mapping.items()
        )


@dataclasses.dataclass(frozen=True)
class Site:
    """A check in a program. `tree` makes its arrays the `(args, kwargs)` of `template.format`."""

    category: type[JaxException]
    template: str
    tree: PyTreeDef
    location: Location = dataclasses.field(compare=False)

    def exception(self, payload: Sequence[Value]) -> JaxException:
        args, kwargs = self.tree.unflatten(payload)
        suffix = " (`check` failed)" * (self.category is FailedCheckError)
        exception = self.category(self.template.format(*args, **kwargs) + suffix)
        exception.add_note(f"  {describe(self.location)}")
        return exception


@register_pytree_node_class
class Error:
    """The first failure of a run, if there was one. Under `vmap` each batch element has its own."""

    def __init__(self, sites: tuple[Site, ...], code: Value, payloads: Sequence[Value]) -> None:
        """`code` counts the sites from 1, and is 0 if none failed. Each site has its arrays in
        `payloads`, of which only those of the failed one mean anything.
        """
        self._sites, self._code, self._payloads = sites, code, tuple(payloads)

    def tree_flatten(self) -> tuple[tuple[Value, ...], tuple[Site, ...]]:
        return (self._code, *self._payloads), self._sites

    @classmethod
    def tree_unflatten(cls, sites: tuple[Site, ...], leaves: Sequence[Value]) -> Error:
        return cls(sites, leaves[0], leaves[1:])

    def get_exception(self) -> JaxException | None:
        """The failure as an exception, or None."""
        codes = np.asarray(self._code)
        failed = [tuple(map(int, index)) for index in np.argwhere(codes)]
        found = {index: self._exception(int(codes[index]), index) for index in failed}
        return BatchedError(found) if found and codes.ndim else found.get(())

    def _exception(self, code: int, element: tuple[int, ...]) -> JaxException:
        site = self._sites[code - 1]
        start = sum(earlier.tree.num_leaves for earlier in self._sites[: code - 1])
        payload: Any = self._payloads[start : start + site.tree.num_leaves]
        return site.exception([jnp.asarray(x)[element] for x in payload])

    def get(self) -> str | None:
        """The failure's message, or None."""
        exception = self.get_exception()
        return None if exception is None else str(exception)

    def throw(self) -> None:
        """Raise the failure, if there is one. Inside `checkify`, pass it on."""
        report(self, debug=False)

    def __str__(self) -> str:
        return f"Error({self.get()})"

    def __repr__(self) -> str:
        return f"Error(code={self._code!r}, of {len(self._sites)} checks)"


class _CheckEffect(Effect):
    repeatable = False


CHECKS = _CheckEffect()


def report(error: Error, debug: bool) -> None:
    leaves, sites = error.tree_flatten()
    if sites:
        check_p.bind(*leaves, sites=sites, debug=debug)


def first_failure(error: Error) -> Error:
    """Of a batch of errors, the first that failed."""
    (code, *payloads), sites = error.tree_flatten()
    aval = get_aval(code)
    if not aval.ndim:
        return error
    if aval.size == 0:
        return Error((), literal(0, dtypes.int32), ())
    element = jnp.argmax(jnp.ravel(code) != 0)
    leaves = [jnp.reshape(x, (aval.size, *x.shape[aval.ndim :])) for x in (code, *payloads)]
    return Error.tree_unflatten(sites, [x[element] for x in leaves])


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
        report(first_failure(Error.tree_unflatten(sites, leaves)), debug)
        return [], []

    def guard(live, code, *payloads, **params):
        return check_p.bind(select(live, code, 0), *payloads, **params)
