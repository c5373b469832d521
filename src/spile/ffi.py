"""Calling compiled code that was written for XLA's foreign function interface."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from spile import _native
from spile._impl.api.lowering_rules import LoweringRuleContext
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.callbacks import foreign
from spile._impl.ops.callbacks.members import VMAP_METHODS
from spile._impl.trace.core import Value

__all__ = [
    "ffi_call",
    "ffi_lowering",
    "include_dir",
    "pycapsule",
    "register_ffi_target",
    "register_ffi_target_as_batch_partitionable",
    "register_ffi_type",
    "register_ffi_type_id",
]

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_kept_alive: list[Any] = []  # A capsule holds only an address.


def pycapsule(funcptr: Any) -> Any:
    """A capsule for `register_ffi_target`, from a function of a library that ctypes has loaded."""
    if not ctypes.cast(funcptr, ctypes.c_void_p):
        raise ValueError(explain("pycapsule got a null pointer.", "Pass a function of a library."))
    _kept_alive.append(funcptr)
    return _new_capsule(funcptr, None, None)


def include_dir() -> str:
    """The folder of XLA's headers in an installed jaxlib. spile has no copy of them."""
    for entry in sys.path:
        if (folder := Path(entry, "jaxlib", "include")).joinpath("xla", "ffi").is_dir():
            return str(folder.resolve())
    problem = "Building a handler needs XLA's headers, and jaxlib, which has them, is absent."
    raise FileNotFoundError(explain(problem, "Install jaxlib==0.10.2. It is never imported."))


def _is_for_cpu(platform: str) -> bool:
    return platform.lower() in ("cpu", "host")


def _require_capsule(x: Any, role: str) -> None:
    if type(x).__name__ != "PyCapsule":
        problem = f"{role} must be a PyCapsule, and is {x!r:.200}."
        raise TypeError(explain(problem, "Wrap a function from ctypes with jax.ffi.pycapsule."))


def register_ffi_target(
    name: str, fn: Any, platform: str = "cpu", api_version: int = 1, **kwargs: Any
) -> None:
    """Make a handler callable by `name`. Those for other platforms than the CPU are ignored.

    `fn` is a capsule, or a dictionary of them for "execute" and any of the stages before it:
    "instantiate", "prepare" and "initialize".
    """
    if not _is_for_cpu(platform):
        return
    stages = fn if isinstance(fn, Mapping) else {"execute": fn}
    if "execute" not in stages or stages.keys() - foreign.STAGES:
        problem = f"The target {name!r} has the stages {list(stages)}."
        raise ValueError(explain(problem, f"Choose from {foreign.STAGES}. The last is required."))
    for capsule in stages.values():
        _require_capsule(capsule, f"The handler of {name!r}")
    foreign.register(name, tuple(map(stages.get, foreign.STAGES)) if api_version else None)


def register_ffi_type(
    name: str, type_registration: Mapping[str, Any], platform: str = "cpu"
) -> None:
    """Register a type of state, by its library's capsules "type_id" and "type_info"."""
    if _is_for_cpu(platform):
        capsules = type_registration["type_id"], type_registration.get("type_info")
        _native.register_foreign_type(name, *capsules)


def register_ffi_type_id(name: str, obj: Any, platform: str = "cpu") -> None:
    """The older name of `register_ffi_type`, which also takes the capsule of the id alone."""
    register_ffi_type(name, obj if isinstance(obj, Mapping) else {"type_id": obj}, platform)


def register_ffi_target_as_batch_partitionable(name: str) -> None:
    """Changes nothing: a handler sees whole arrays, or one device's part inside `shard_map`."""


def _layouts(given: Any, avals: Sequence[ShapedArray], role: str, step: int = 1) -> tuple[Any, ...]:
    """With a `step` of -1, a plain sequence lists the fastest axis first."""
    given = [None] * len(avals) if given is None else given
    if len(given) != len(avals):
        problem = f"A foreign call has {len(avals)} {role}s, and {len(given)} layouts for them."
        raise ValueError(explain(problem, "Give one for each, or None for row-major."))

    def order(layout: Any, aval: ShapedArray) -> foreign.Layout | None:
        if layout is None:
            return None
        axes = tuple(map(operator.index, getattr(layout, "major_to_minor", None) or layout[::step]))
        if sorted(axes) != list(range(aval.ndim)):
            problem = f"{layout} is not a layout for an {role} of type {aval}."
            raise ValueError(explain(problem, "List each axis once."))
        return axes

    return tuple(map(order, given, avals))


def _bind(
    target_name: str,
    args: Sequence[Value],
    results: Sequence[ShapedArray],
    layouts: tuple[Any, Any, int],
    aliases: Mapping[int, int] | None,
    attributes: Mapping[str, Any],
    **params: Any,
) -> list[Value]:
    avals = [get_aval(x) for x in args]
    for aval in (*avals, *results):
        foreign.dtype_code(aval.dtype)
    inputs = _layouts(layouts[0], avals, "input", layouts[2])
    outputs = _layouts(layouts[1], results, "output", layouts[2])
    pairs = tuple(sorted((aliases or {}).items()))
    for i, o in pairs:
        if not (
            0 <= i < len(avals)
            and 0 <= o < len(results)
            and avals[i].matches(results[o])
            and list(dict(pairs).values()).count(o) == 1
            and len({x or tuple(range(avals[i].ndim)) for x in (inputs[i], outputs[o])}) == 1
        ):
            problem = f"input_output_aliases maps {i} to {o}, among {avals} and {list(results)}."
            raise ValueError(explain(problem, "Pair each with one of the same type and layout."))
    return foreign.ffi_call_p.bind(
        *args,
        target_name=target_name,
        result_avals=tuple(results),
        input_layouts=inputs,
        output_layouts=outputs,
        input_output_aliases=pairs,
        attributes=foreign.encode_attributes(attributes),
        **params,
    )


def _require_typed(api_version: int, backend_config: Any) -> None:
    if api_version != 4 or isinstance(backend_config, (str, bytes)):
        problem = "spile lacks XLA's older, untyped custom calls."
        raise NotImplementedError(explain(problem, "Use the typed FFI, whose version is 4."))


def _result_type(x: Any) -> ShapedArray:
    if not (hasattr(x, "shape") and hasattr(x, "dtype")):
        problem = f"result_shape_dtypes has {x!r:.200}, which has no shape and dtype."
        raise ValueError(explain(problem, "Describe each result by a jax.ShapeDtypeStruct."))
    # Never narrowed to 32 bits: the handler writes the dtype that was asked for.
    return ShapedArray(x.shape, x.dtype)


def ffi_call(
    target_name: str,
    result_shape_dtypes: Any,
    *,
    has_side_effect: bool = False,
    vmap_method: str | None = None,
    input_layouts: Sequence[Any] | None = None,
    output_layouts: Any = None,
    input_output_aliases: Mapping[int, int] | None = None,
    custom_call_api_version: int = 4,
    legacy_backend_config: str | None = None,
) -> Callable[..., Any]:
    """A function that calls a registered handler, with arrays by position and attributes by name.

    It gives one array, or a list if `result_shape_dtypes` is a sequence. `vmap_method` is as in
    `pure_callback`. A layout lists the axes from the slowest to the fastest. An aliased result
    starts as a copy of its operand, and the handler sees both at one address.
    """
    _require_typed(custom_call_api_version, legacy_backend_config)
    if vmap_method is not None and vmap_method not in VMAP_METHODS:
        problem = f"vmap_method must be one of {', '.join(VMAP_METHODS)}, and is {vmap_method!r}."
        raise ValueError(explain(problem, "Use 'sequential' for a handler of one batch element."))
    is_single = not isinstance(result_shape_dtypes, Sequence)
    results = list(map(_result_type, [result_shape_dtypes] if is_single else result_shape_dtypes))
    layouts = input_layouts, [output_layouts] if is_single else output_layouts, 1
    params = {"has_side_effect": bool(has_side_effect), "vmap_method": vmap_method}

    def call(*args: Value, **attributes: Any) -> Any:
        made = _bind(
            target_name, args, results, layouts, input_output_aliases, attributes, **params
        )
        return made[0] if is_single else made

    return call


def ffi_lowering(
    call_target_name: str,
    *,
    operand_layouts: Sequence[Any] | None = None,
    result_layouts: Sequence[Any] | None = None,
    backend_config: Mapping[str, Any] | None = None,
    skip_ffi_layout_processing: bool = False,
    **lowering_args: Any,
) -> Callable[..., list[Value]]:
    """A rule for `mlir.register_lowering` that calls a handler, with the parameters as attributes.

    Here a layout lists the axes from the fastest to the slowest. Of `lowering_args`,
    `has_side_effect` and `operand_output_aliases` have a meaning.
    """

    def rule(ctx: LoweringRuleContext, /, *operands: Value, **params: Any) -> list[Value]:
        _require_typed(lowering_args.get("api_version", 4), backend_config)
        return _bind(
            call_target_name,
            operands,
            list(map(_result_type, ctx.avals_out)),
            (operand_layouts, result_layouts, -1),
            lowering_args.get("operand_output_aliases"),
            {**(backend_config or {}), **params},
            has_side_effect=bool(lowering_args.get("has_side_effect")),
            vmap_method=None,
        )

    return rule
