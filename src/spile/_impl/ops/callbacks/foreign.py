"""Calls of handlers that were built for XLA's C interface. Compiled code makes them directly.

`ffi_call` expands into a `host_call` of a `ForeignFunction`, for which the back end puts native
code in the slot where a Python function would be.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.base import dtypes
from spile._impl.base.errors import JaxRuntimeError
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import no_effects
from spile._impl.ops.callbacks.host import Avals, call_host
from spile._impl.ops.callbacks.members import (
    IOEffect,
    batch_by_method,
    bind_guarded,
    call_if,
    is_sequential,
)
from spile._impl.trace.basic import reshape, transpose
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive

STAGES = ("instantiate", "prepare", "initialize", "execute")
ARRAY, DICTIONARY, SCALAR, STRING = range(1, 5)
_BASIC = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()
DTYPE_CODES = {name: code for code, name in enumerate(_BASIC, 1)} | {
    "complex64": 15,
    "bfloat16": 16,
    "complex128": 18,
    "float8_e5m2": 19,
    "float8_e4m3fn": 20,
    "float8_e4m3b11fnuz": 23,
    "float8_e5m2fnuz": 24,
    "float8_e4m3fnuz": 25,
    "float8_e4m3": 28,
    "float8_e3m4": 29,
    "float8_e8m0fnu": 33,
}

Attributes = tuple[tuple[bytes, int, int, int, Any], ...]  # As `_native.ForeignCall` takes them.
Layout = tuple[int, ...]  # The axes in the order in which they lie, the slowest first.

# The capsules of each target's stages, or None if it has the older, untyped interface.
targets: dict[str, tuple[Any, ...] | None] = {}

_effects = frozenset({IOEffect()})


def register(name: str, handlers: tuple[Any, ...] | None) -> None:
    targets[name] = handlers
    _runner.cache_clear()


def dtype_code(dtype: Any) -> int:
    if dtype.name not in DTYPE_CODES:
        problem = f"A foreign function cannot take or give the dtype {dtype}."
        raise TypeError(explain(problem, "Convert it first. For a key, use random.key_data."))
    return DTYPE_CODES[dtype.name]


def encode_attributes(given: Mapping[str, Any]) -> Attributes:
    return tuple(sorted((name.encode(), *_encode(name, x)) for name, x in given.items()))


def _encode(name: str, x: Any) -> tuple[int, int, int, Any]:
    if isinstance(x, (str, bytes)):
        return STRING, 0, 0, x.encode() if isinstance(x, str) else bytes(x)
    if isinstance(x, Mapping) and all(isinstance(key, str) for key in x):
        return DICTIONARY, 0, 0, encode_attributes(x)
    if isinstance(x, (int, float, np.generic, np.ndarray)):
        value = np.asarray(x, np.int64 if type(x) is int else None)
        if value.dtype.name in DTYPE_CODES:
            kind = ARRAY if value.ndim else SCALAR
            data = value.astype(value.dtype.newbyteorder("=")).tobytes()
            return kind, dtype_code(value.dtype), value.size, data
    problem = f"The attribute {name} of a foreign call is {x!r:.200}."
    fix = "Use a number, a string, a NumPy array or a dictionary. Pass traced values by position."
    raise TypeError(explain(problem, fix))


@dataclasses.dataclass(frozen=True)
class ForeignFunction:
    """A target with all that is fixed about a call of it, bar the types of the operands."""

    name: str
    attributes: Attributes
    aliases: tuple[tuple[int, int], ...]
    out_avals: Avals

    def instantiate(self, in_avals: Avals, out_avals: Avals) -> _native.ForeignCall:
        if self.name not in targets:
            problem = f"NOT_FOUND: No FFI handler is registered as {self.name!r} for the CPU."
            raise JaxRuntimeError(explain(problem, "Call jax.ffi.register_ffi_target first."))
        if (handlers := targets[self.name]) is None:
            problem = f"{self.name!r} was registered with api_version=0, which spile lacks."
            raise NotImplementedError(explain(problem, "Build it for XLA's typed FFI."))
        avals = [*in_avals, *out_avals]
        codes = [dtype_code(aval.dtype) for aval in avals]
        return _native.ForeignCall(
            self.name, handlers, avals, codes, len(in_avals), self.aliases, self.attributes
        )

    def __call__(self, *args: Value) -> list[Value]:
        arrays = list(map(to_array, args))
        header, run = _runner(self, tuple(x.aval for x in arrays))
        return run(header, *arrays)


@functools.lru_cache(1024)
def _runner(function: ForeignFunction, avals: Avals) -> tuple[Value, _native.Executable]:
    """A program that only calls the function, and its first argument."""
    request = np.array([_native.ROUTINES.index("callback"), 0], np.int64)
    header = _native.adopt(ShapedArray(request.shape, dtypes.int64), request)
    slots = [function.instantiate(avals, function.out_avals)]
    return header, _native.Executable(
        _native.RUN_ROUTINE, None, [header.aval, *avals], [], function.out_avals, slots, True
    )


def _laid_out(x: Value, layout: Layout | None) -> Value:
    """With its own shape, which the handler is told, and its elements in the layout's order."""
    return x if layout is None else reshape(transpose(x, layout), get_aval(x).shape)


def _row_major(x: Value, layout: Layout | None) -> Value:
    if layout is None:
        return x
    return transpose(
        reshape(x, tuple(x.shape[k] for k in layout)), tuple(np.argsort(layout).tolist())
    )


def _call(
    *args: Value,
    target_name: str,
    result_avals: Avals,
    has_side_effect: bool,
    input_layouts: Sequence[Layout | None],
    output_layouts: Sequence[Layout | None],
    input_output_aliases: tuple[tuple[int, int], ...],
    attributes: Attributes,
    vmap_method: str | None,
    guarded: bool = False,
    is_eager: bool = False,
) -> list[Value]:
    function = ForeignFunction(target_name, attributes, input_output_aliases, result_avals)

    def call(*operands: Value) -> list[Value]:
        laid_out = list(map(_laid_out, operands, input_layouts))
        if is_eager and not guarded:
            results = function(*laid_out)
        else:
            results = call_host(function, laid_out, result_avals, is_pure=not has_side_effect)
        return list(map(_row_major, results, output_layouts))

    return call_if(args[0], call, args[1:], result_avals) if guarded else call(*args)


@primitive("ffi_call")
class ffi_call_p(Rules):
    """Calls a registered handler. If `guarded`, operand 0 says whether to, as for a callback."""

    multiple_results = True
    speculable = False
    expand = _call
    impl = functools.partial(_call, is_eager=True)

    def result_type(*avals, result_avals, **_):
        return list(result_avals)

    def effects(*avals, has_side_effect, **_):
        return _effects if has_side_effect else no_effects

    def jvp(primals, tangents, *, target_name, **_):
        problem = f"The FFI call to `{target_name}` cannot be differentiated."
        raise ValueError(explain(problem, "Give it a rule with custom_jvp or custom_vjp."))

    def batch(args, axes, **params):
        def shifted(layout, gains_axis=True):
            return (0, *[k + 1 for k in layout]) if layout is not None and gains_axis else layout

        if not is_sequential(method := params["vmap_method"]):
            gains = [axis is not None or method != "legacy_vectorized" for axis in axes]
            params["input_layouts"] = tuple(map(shifted, params["input_layouts"], gains))
            params["output_layouts"] = tuple(map(shifted, params["output_layouts"]))
        return batch_by_method(ffi_call_p, args, axes, params)

    def guard(live, *args, **params):
        if is_sequential(params["vmap_method"]):
            return bind_guarded(ffi_call_p, live, args, params)
        return ffi_call_p.bind(*args, **params)
