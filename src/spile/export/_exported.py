"""An exported function: calling it, its derivative, and its bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.api import stages
from spile._impl.api.arguments import split_call
from spile._impl.api.differentiation.custom import custom_vjp
from spile._impl.api.differentiation.derivatives import vjp
from spile._impl.api.jit import PjitFunction, jit
from spile._impl.api.shapes import ShapeDtypeStruct
from spile._impl.backends.encoding import Decoder, Encoder, Opaque
from spile._impl.base import container
from spile._impl.base.placement.devices import current_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.dimensions import dimensions_of, fill_in, solve
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, constants_as_inputs
from spile._impl.ops import random  # noqa: F401 (a stored program may hold any primitive)
from spile._impl.ops.calls.call import jit_p
from spile._impl.passes.pipeline import expand
from spile._impl.trace.core import Value, using_trace
from spile._impl.trace.eager import eager_trace, placement_of
from spile._impl.transforms.forms import call_jaxpr
from spile._native import PyTreeDef, current_trace
from spile.export._trees import decode_tree, encode_tree
from spile.lax import linalg  # noqa: F401 (likewise)

_FORMAT, _VERSION = b"SPILEXPT", 1


class Exported:
    """A traced function. It is compiled once, at its first call, whatever its dimensions are."""

    platforms = ("cpu",)

    def __init__(
        self,
        fun_name: str,
        closed: ClosedJaxpr,
        trees: Sequence[PyTreeDef],
        make_vjp: Callable[[], Exported] | None,
    ) -> None:
        self.fun_name, (self.in_tree, self.out_tree) = fun_name, trees
        self.in_avals, self.out_avals = tuple(closed.in_avals), tuple(closed.out_avals)
        self._closed, self._make_vjp = closed, make_vjp and functools.cache(make_vjp)
        self._program: Callable[..., list[Value]] | None = None

    def __repr__(self) -> str:
        return f"Exported(fun_name={self.fun_name}, ...)"

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Run the function. Under a transformation it becomes part of the caller's program."""
        leaves, tree, _ = split_call(args, kwargs)
        if tree != self.in_tree:
            problem = (
                "The invocation args and kwargs must have the same pytree structure as when "
                f"{self.fun_name} was exported: {self.in_tree}, and not {tree}."
            )
            raise ValueError(explain(problem, "Pass arguments of that structure."))
        if current_trace() is not eager_trace:
            return self.out_tree.unflatten(self._call_traced(leaves))
        stages.require_concrete(leaves)
        homes = [x for x in map(placement_of, leaves) if x and x.committed]
        if current_device().is_accelerator or any(x.sharding._accelerator for x in homes):
            return self.out_tree.unflatten(self._call_traced(leaves))  # It goes where `jit` would.
        if self._program is None or not dimensions_of(self.in_avals):
            solve(self.in_avals, [get_aval(x) for x in leaves])
        self._program = self._program or stages.compile_jaxpr(self._closed, self.fun_name)
        return self.out_tree.unflatten(self._program(*leaves))

    def _call_traced(self, leaves: list[Value]) -> list[Value]:
        values = solve(self.in_avals, [get_aval(x) for x in leaves])
        closed = fill_in(self._closed, values) if values else self._closed
        jaxpr = constants_as_inputs(closed.jaxpr)

        @custom_vjp
        def run(*args: Value) -> list[Value]:
            return list(jit_p.bind(*closed.consts, *args, jaxpr=jaxpr, name=self.fun_name))

        def backward(args: Sequence[Value], cotangents: Sequence[Value]) -> Any:
            return self.vjp().call(*args, *cotangents)

        run.defvjp(lambda *args: (run(*args), args), backward)
        return list(run(*leaves))

    def mlir_module(self) -> str:
        """The function as StableHLO, with `?` for each symbolic size."""
        from spile._impl.backends.stablehlo.module import to_stablehlo  # Few programs need it.

        return to_stablehlo(self._closed, self.fun_name)

    def has_vjp(self) -> bool:
        """False if it was stored without its derivative."""
        return self._make_vjp is not None

    def vjp(self) -> Exported:
        """From the flat arguments and the flat results' cotangents, the arguments' cotangents."""
        if self._make_vjp is None:
            problem = f"No VJP is available for {self.fun_name}."
            raise ValueError(explain(problem, "Store it with serialize(vjp_order=1) or more."))
        return self._make_vjp()

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """Bytes for `deserialize`, on any processor, with derivatives up to this order."""
        encoder, functions, exported = Encoder(), [], self
        for order in range(vjp_order + 1):
            exported = exported.vjp() if order else self
            with using_trace(eager_trace):
                closed = expand(exported._closed)
            try:
                number = encoder.jaxpr(closed.jaxpr)
            except Opaque as error:
                problem = f"Cannot serialize {self.fun_name}, since it holds {error}."
                raise NotImplementedError(explain(problem, "Export it without that.")) from None
            trees = [encode_tree(tree) for tree in (exported.in_tree, exported.out_tree)]
            constants = [encoder.array(x) for x in closed.consts]
            functions.append([exported.fun_name, number, constants, trees])
        content = {"functions": functions, "jaxprs": encoder.jaxprs}
        return bytearray(container.pack(_FORMAT, _VERSION, content, encoder.blobs))


def default_export_platform() -> str:
    """Name the platform on which exported functions run.

    Returns:
        Always "cpu".

    Examples:
        >>> jax.export.default_export_platform()
        'cpu'
    """
    return "cpu"


def export(
    fun_jit: Any, *, platforms: Sequence[str] | None = None, disabled_checks: Sequence[Any] = ()
) -> Callable[..., Exported]:
    """Trace a jitted function once, so that it can be stored, or called with many sizes.

    Args:
        fun_jit: A function that `jax.jit` returned.
        platforms: None or `["cpu"]`. Unlike in JAX, there is no other.
        disabled_checks: Ignored. It names checks of XLA's, which are not made here.

    Returns:
        A function that takes the arguments, or a `ShapeDtypeStruct` for each, whose sizes may be
        symbolic. It returns an `Exported`.

    Examples:
        >>> vector = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
        >>> exported = jax.export.export(jax.jit(jnp.sum))(vector)
        >>> print(exported.call(jnp.ones(3)), exported.call(jnp.ones(50)))
        3.0 50.0
    """
    if not isinstance(fun_jit, PjitFunction):
        problem = f"Function to be exported must be the result of `jit` but is: {fun_jit!r}"
        raise ValueError(explain(problem, "Wrap it in jax.jit."))
    if platforms is not None and list(platforms) != ["cpu"]:
        problem = f"spile exports for the platform 'cpu', and was asked for {platforms!r}."
        raise ValueError(explain(problem, "Leave `platforms` out."))

    def trace(*args: Any, **kwargs: Any) -> Exported:
        traced = fun_jit.trace(*args, **kwargs)
        if traced._state is not None:
            problem = f"Cannot export {traced.fun_name}, which takes or closes over a reference."
            raise NotImplementedError(
                explain(problem, "Pass its value in, and return the new one.")
            )
        name, closed = traced.fun_name, traced._closed
        stages.require_concrete(closed.consts)
        solve(closed.in_avals, closed.in_avals)  # Says now if some dimension cannot be found.
        trees = traced.in_tree, traced.out_tree
        return Exported(name, closed, trees, functools.partial(_export_vjp, name, closed))

    return trace


def _export_vjp(name: str, closed: ClosedJaxpr) -> Exported:
    count = len(closed.in_avals)

    def pull_back(*args: Value) -> Any:
        return vjp(functools.partial(call_jaxpr, closed), *args[:count])[1](list(args[count:]))

    pull_back.__name__ = f"{name}_vjp"
    avals = [*closed.in_avals, *[aval.to_tangent_aval() for aval in closed.out_avals]]
    return export(jit(pull_back))(*[ShapeDtypeStruct(a.shape, a.dtype) for a in avals])


def deserialize(blob: bytes | bytearray) -> Exported:
    """Read what `Exported.serialize` wrote. The whole program is checked before it is used.

    Args:
        blob: The bytes. The format is spile's own, so those that JAX wrote cannot be read.

    Returns:
        An `Exported`, which needs none of the Python code that was traced.

    Examples:
        >>> blob = jax.export.export(jax.jit(lambda x: 2 * x))(jnp.ones(2)).serialize()
        >>> jax.export.deserialize(blob).call(jnp.array([1.0, 2.0]))
        Array([2., 4.], dtype=float32)
    """
    if not isinstance(blob, (bytes, bytearray, memoryview)):
        problem = f"deserialize takes bytes, and got {type(blob).__name__}."
        raise TypeError(explain(problem, 'Read the file in the mode "rb".'))
    try:
        content, blobs = container.unpack(_FORMAT, _VERSION, bytes(blob))
        decoder, exported = Decoder(content["jaxprs"], blobs), None
        for function in reversed(content["functions"]):
            exported = _decode(decoder, function, exported)
        if exported is None:
            raise container.FormatError("it holds no function")
        return exported
    except container.FormatError as error:
        problem = f"This is not an exported function that can be read: {error}."
        raise ValueError(explain(problem, "Export it again, or use a newer spile.")) from None
    except Exception as error:
        problem = f"This exported function is malformed: {type(error).__name__}: {error}"
        raise ValueError(explain(problem, "Export it again.")) from error


def _decode(decoder: Decoder, function: Any, derivative: Exported | None) -> Exported:
    name, number, arrays, trees = function
    flat, constants = decoder.jaxprs[number].jaxpr, [decoder.array(x) for x in arrays]
    constvars, invars = flat.invars[: len(constants)], flat.invars[len(constants) :]
    closed = ClosedJaxpr(Jaxpr(constvars, invars, flat.outvars, flat.eqns), constants)
    solve([var.aval for var in constvars], [x.aval for x in constants])
    solve(closed.in_avals, closed.in_avals)
    trees = [decode_tree(tree) for tree in trees]
    counts = [tree.num_leaves for tree in trees]
    if counts != [len(invars), len(flat.outvars)] or dimensions_of([x.aval for x in constvars]):
        raise ValueError("its trees and constants do not fit its program")
    return Exported(str(name), closed, trees, None if derivative is None else lambda: derivative)
