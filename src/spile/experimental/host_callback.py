"""Taps, which show values to Python, and calls, which take a result back. See docs/callbacks.md."""

from __future__ import annotations

import dataclasses
import functools
import logging
import traceback
from typing import Any

import numpy as np

from spile._impl.api.arguments import Function
from spile._impl.api.host.tap_text import print_tapped
from spile._impl.api.shapes import typeof
from spile._impl.base import dtypes
from spile._impl.base.placement.devices import device_finder
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.callbacks.tap import Receiver, Transforms, outside_call_p, tap_dependency_p
from spile._impl.trace.core import Value
from spile._impl.transforms.tracing import require_callable
from spile._native import PyTreeDef, flatten

__all__ = [
    "CallbackException",
    "TapFunctionException",
    "barrier_wait",
    "call",
    "id_print",
    "id_tap",
    "stop_outfeed_receiver",
]


class CallbackException(Exception):
    """A callback failed since the last `barrier_wait`."""


TapFunctionException = CallbackException

_failure: dict[str, Exception] = {}  # At most one entry, which threads replace and take atomically.


def _on_device(function: Function, with_device: bool) -> Function:
    if not with_device:
        return function
    find_device = device_finder()
    return lambda *args: function(*args, device=find_device())


def _describe(name: str, axes: Any = None) -> tuple[str, dict[str, Any]]:
    return name, {"batch": {"batch_dims": axes}, "mask": {"logical_shapes": 5}}.get(name, {})


@dataclasses.dataclass(frozen=True)
class _Tap:
    function: Function
    with_device: bool

    def __call__(self, tree: PyTreeDef, transforms: Transforms) -> Function:
        function, unflatten = _on_device(self.function, self.with_device), tree.unflatten
        described = tuple(_describe(*transform) for transform in transforms)

        def tap(*arrays: np.ndarray) -> None:
            try:
                function(unflatten(arrays), described)
            except Exception as error:
                logging.getLogger(__name__).exception("The tap function %r failed.", self.function)
                _failure["latest"] = error

        return tap


@dataclasses.dataclass(frozen=True)
class _Call:
    function: Function
    with_device: bool
    result_tree: PyTreeDef
    result_avals: tuple[ShapedArray, ...]

    def __call__(self, tree: PyTreeDef, transforms: Transforms) -> Function:
        function, unflatten = _on_device(self.function, self.with_device), tree.unflatten
        is_single = self.result_tree.node_data() is None
        shape, dtype = (
            (self.result_avals[0].shape, self.result_avals[0].dtype) if is_single else (None, None)
        )

        def call(*arrays: np.ndarray) -> list[Any]:
            try:
                result = function(unflatten(arrays))
                if type(result) is np.ndarray and result.shape == shape and result.dtype is dtype:
                    return [result]
                return self._checked(result)
            except Exception as error:
                _failure["latest"] = error
                raise

        return call

    def _checked(self, result: Any) -> list[Any]:
        leaves, tree = flatten(result)
        should = f"Callback func {self.function} should have returned a result with"
        if tree != self.result_tree and not (result is None and not self.result_avals):
            raise TypeError(f"{should} pytree {self.result_tree} but returned {tree}")
        avals = [get_aval(x) for x in leaves]
        if not all(map(ShapedArray.matches, avals, self.result_avals)):
            expected, actual = tree.unflatten(self.result_avals), tree.unflatten(avals)
            raise TypeError(f"{should} abstract values {expected} but returned {actual}")
        return leaves


def _operands(tree: Any) -> tuple[list[Value], PyTreeDef]:
    leaves, structure = flatten(tree)
    if dtypes.key in [get_aval(x).dtype for x in leaves]:
        problem = "A typed key cannot be converted to NumPy, so host_callback cannot show it."
        raise TypeError(explain(problem, "Pass jax.random.key_data(key), or use debug.callback."))
    return leaves, structure


def id_tap(
    tap_func: Function,
    arg: Any,
    *,
    result: Any = None,
    tap_with_device: bool = False,
    **kwargs: Any,
) -> Any:
    """Run `tap_func(arg, transforms)` on NumPy arrays, and return `arg`, or `result` if given.

    An exception in `tap_func` is logged, and raised by the next `barrier_wait`.
    """
    if kwargs:
        problem = "Support for **kwargs in ``id_tap`` has been removed."
        raise TypeError(explain(problem, "Bind them to the function with functools.partial."))
    require_callable(tap_func, "the function of id_tap")
    (leaves, tree), (results, result_tree) = _operands(arg), flatten(result)
    for leaf in results:
        get_aval(leaf)
    receiver = Receiver(_Tap(tap_func, bool(tap_with_device)))
    tapped = outside_call_p.bind(*leaves, arg_treedef=tree, callback=receiver, identity=True)
    if result is None:
        return tree.unflatten(tapped)
    return result_tree.unflatten([tap_dependency_p.bind(x, *tapped) for x in results])


def id_print(
    arg: Any,
    *,
    result: Any = None,
    tap_with_device: bool = False,
    output_stream: Any = None,
    threshold: int | None = None,
    **labels: Any,
) -> Any:
    """`id_tap` with a function that prints the labels and then `arg`."""
    printer = functools.partial(print_tapped, labels, output_stream, threshold)
    return id_tap(printer, arg, result=result, tap_with_device=tap_with_device)


def _result_type(description: Any) -> ShapedArray:
    if isinstance(description, (str, bytes)) or not (
        isinstance(description, (int, float, complex))
        or (hasattr(description, "shape") and hasattr(description, "dtype"))
    ):
        problem = (
            f"result_shape has the leaf {description!r:.200}. The values must be either numeric "
            "scalars, or must have 'shape' and 'dtype' attributes."
        )
        raise ValueError(explain(problem, "Describe each result by a jax.ShapeDtypeStruct."))
    return typeof(description).update(weak_type=False, varying=frozenset())


def call(
    callback_func: Function, arg: Any, *, result_shape: Any = None, call_with_device: bool = False
) -> Any:
    """`callback_func(arg)`, computed on NumPy arrays. `result_shape` describes what it returns."""
    require_callable(callback_func, "the function of call")
    (leaves, tree), (descriptions, result_tree) = _operands(arg), flatten(result_shape)
    avals = tuple(map(_result_type, descriptions))
    receiver = Receiver(_Call(callback_func, bool(call_with_device), result_tree, avals))
    params = {"arg_treedef": tree, "callback": receiver, "identity": False, "result_avals": avals}
    return result_tree.unflatten(outside_call_p.bind(*leaves, **params))


def barrier_wait(logging_name: str | None = None) -> None:
    """Raise `CallbackException` if a callback has failed since the last time."""
    error = _failure.pop("latest", None)
    if error is not None:
        text = "".join(traceback.format_exception(error))
        message = f"There were exceptions during callback processing. Last one was: {text}"
        raise CallbackException(message) from error


def stop_outfeed_receiver() -> None:
    """There is nothing to stop, since callbacks run inline."""
