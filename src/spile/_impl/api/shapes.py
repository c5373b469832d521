"""Looking at what a function would do, without running it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from spile._impl.api.arguments import (
    Argnums,
    CallArguments,
    Function,
    as_positions,
    leaf_names,
    require_hashable,
    split_call,
    wraps,
)
from spile._impl.api.protocol.showing import show_closed
from spile._impl.api.protocol.wrapped import describe_function
from spile._impl.base import dtypes
from spile._impl.base.placement.layouts import Format
from spile._impl.base.placement.meshes import as_axis_names, split_of
from spile._impl.base.placement.shardings import NamedSharding
from spile._impl.base.pytrees.leaves import broadcast_prefix
from spile._impl.base.source import explain
from spile._impl.ir.avals import Description, ShapedArray, get_aval
from spile._impl.ir.debug_info import DebugInfo
from spile._impl.ir.dimensions import Bounds, parse_shape
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr
from spile._impl.ir.sizes import Size
from spile._impl.trace import mutable
from spile._impl.trace.core import NamedAxis
from spile._impl.trace.eager import placement_of
from spile._impl.trace.native import with_axes
from spile._impl.transforms.forms import Staged
from spile._impl.transforms.state import State
from spile._impl.transforms.tracing import (
    Stateful,
    Traced,
    require_callable,
    trace_function,
    trace_with_state,
)
from spile._native import Array, PyTreeDef, flatten


class ShapeDtypeStruct(Description):
    """The shape and dtype of an array, which stand for it where its value is not needed."""

    __slots__ = ("dtype", "shape", "sharding", "weak_type")

    def __init__(
        self, shape: Iterable[Size], dtype: Any, *, sharding: Any = None, weak_type: bool = False
    ) -> None:
        if dtype is None:
            raise ValueError(explain("ShapeDtypeStruct: dtype must be specified.", "Give one."))
        sharding = sharding.sharding if isinstance(sharding, Format) else sharding
        self.shape, self.sharding, self.weak_type = tuple(shape), sharding, weak_type
        self.dtype: Any = dtype if isinstance(dtype, dtypes.ExtendedDType) else np.dtype(dtype)

    @classmethod
    def like(cls, x: Any) -> ShapeDtypeStruct:
        """The description of an array or a number."""
        aval = typeof(x)
        sharding = x.sharding if isinstance(getattr(x, "sharding", None), NamedSharding) else None
        return cls(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def format(self) -> Format:
        return Format(None, self.sharding)

    def __len__(self) -> Size:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def update(self, **changes: Any) -> ShapeDtypeStruct:
        return ShapeDtypeStruct(**self._fields() | changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtypeStruct) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(tuple(self._fields().values()))

    def __repr__(self) -> str:
        extras = f", sharding={self.sharding}" * (self.sharding is not None)
        extras += ", weak_type=True" * self.weak_type
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={self.dtype.name}{extras})"


class _ShardedType(ShapedArray):
    """The type of an array on a mesh with explicit axes. It equals the type without the label."""

    __slots__ = ("_sharding",)
    _sharding: NamedSharding

    @classmethod
    def of(cls, aval: ShapedArray, sharding: NamedSharding) -> _ShardedType:
        self, mesh = object.__new__(cls), sharding.mesh.abstract_mesh
        for name in ShapedArray.__slots__:
            setattr(self, name, getattr(aval, name))
        split = split_of("the array", sharding.spec, aval.ndim)
        parts = [[name for name in names if name in mesh.explicit_axes] for names in split]
        self._sharding = NamedSharding(mesh, sharding.spec.update(parts))
        return self

    @property
    def sharding(self) -> NamedSharding:
        return self._sharding

    def __repr__(self) -> str:
        parts = zip(self.shape, map(as_axis_names, self._sharding.spec), strict=True)
        axes = [f"{n}@{','.join(map(str, names))}" if names else f"{n}" for n, names in parts]
        return f"{self.dtype.name}[{','.join(axes)}]"

    __str__ = __repr__

    def __eq__(self, other: object) -> bool:
        return self.update() == (other.update() if type(other) is _ShardedType else other)

    __hash__ = ShapedArray.__hash__


def typeof(x: Any) -> ShapedArray:
    """The type of an array, or of anything else that has a shape and a dtype."""
    where = placement_of(x)
    if where and isinstance(where.sharding, NamedSharding) and where.sharding.mesh.explicit_axes:
        return _ShardedType.of(x.aval, where.sharding)
    return plain_type(x)


def plain_type(x: Any) -> ShapedArray:
    """`typeof` without a sharding, as tracing needs it."""
    if isinstance(x, Array):
        return x.aval
    if type(x) in mutable.classes:
        return mutable.type_of(x).shown()
    if hasattr(x, "shape") and hasattr(x, "dtype") and not isinstance(x, Description):
        return ShapedArray(x.shape, dtypes.canonicalize(x.dtype), getattr(x, "weak_type", False))
    return get_aval(x)


def symbolic_avals(args: Any, specs: Any, bounds: Bounds) -> list[ShapedArray]:
    """The types of the leaves of `args`, with the shapes that `specs`, a prefix, gives as text."""
    if type(args) is tuple and type(specs) is list:
        specs = tuple(specs)
    texts = broadcast_prefix(specs, args, is_leaf=lambda spec: spec is None)
    avals = [plain_type(x) for x in flatten(args)[0]]
    return [a.update(parse_shape(t, bounds, a.shape)) for a, t in zip(avals, texts, strict=True)]


def describe_arrays(tree: PyTreeDef, avals: Iterable[ShapedArray]) -> Any:
    return tree.unflatten(
        [ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in avals]
    )


def trace_call(function: Function, call: CallArguments, type_of: Function = get_aval) -> Traced:
    require_hashable(function, call.statics)
    return trace_function(function, call.tree, call.avals(function, type_of), call.statics)


def trace_stateful_call(
    function: Function, call: CallArguments, type_of: Function = get_aval
) -> Stateful:
    require_hashable(function, call.statics)
    return trace_with_state(function, call.tree, call.avals(function, type_of), call.statics)


def own_results(staged: Staged, state: State | None) -> list[ShapedArray]:
    """The types of the results, without the values of the references that were written."""
    return state.split(staged.jaxpr.out_avals)[0] if state else staged.jaxpr.out_avals


def close(staged: Staged) -> ClosedJaxpr:
    """The jaxpr of a traced function, holding the values that it closed over."""
    if not staged.consts:
        return staged.jaxpr
    jaxpr, count = staged.jaxpr.jaxpr, len(staged.consts)
    constvars, invars = jaxpr.invars[:count], jaxpr.invars[count:]
    return ClosedJaxpr(Jaxpr(constvars, invars, jaxpr.outvars, jaxpr.eqns), staged.consts)


def eval_shape(fun: Function, *args: Any, **kwargs: Any) -> Any:
    """Find the shapes and dtypes of a function's result, without computing anything.

    Args:
        fun: The function to trace.
        *args: Its arguments. A `ShapeDtypeStruct` can stand for an array.
        **kwargs: Its keyword arguments, likewise.

    Returns:
        The result of `fun`, with a `ShapeDtypeStruct` in place of each array.

    Examples:
        >>> tall = jax.ShapeDtypeStruct((1_000_000, 3), jnp.float32)
        >>> jax.eval_shape(lambda x: x.T @ x, tall).shape
        (3, 3)
    """
    require_callable(fun, "the function of eval_shape")
    staged, out_tree, state = trace_stateful_call(fun, split_call(args, kwargs), plain_type)
    return describe_arrays(out_tree, own_results(staged, state))


def make_jaxpr(
    fun: Function, static_argnums: Argnums = (), axis_env: Any = None, return_shape: bool = False
) -> Function:
    """Make a function that shows the jaxpr of `fun`: the list of primitives that tracing records.

    Args:
        fun: The function to trace.
        static_argnums: The positions of arguments that stay Python values, as in `jit`.
        axis_env: A name and a size for each mapped axis that collectives may use. A boolean in its
            place is taken for `return_shape`.
        return_shape: Whether to return the shapes of the result too, as `eval_shape` gives them.

    Returns:
        A function that takes the arguments of `fun`, and returns a `ClosedJaxpr` or the pair
        `(jaxpr, shapes)`.

    Examples:
        >>> jax.make_jaxpr(lambda x: jnp.sin(x) * x)(jnp.ones(3))
        { lambda ; a:f32[3]. let b:f32[3] = sin a; c:f32[3] = mul b a in (c,) }
    """
    if isinstance(axis_env, int):
        axis_env, return_shape = None, bool(axis_env)
    axes = tuple(NamedAxis(name, size) for name, size in axis_env or ())
    require_callable(fun, "the function of make_jaxpr")
    static = as_positions(static_argnums)

    def jaxpr_of(*args: Any, **kwargs: Any) -> Any:
        call = split_call(args, kwargs, static)
        with with_axes(axes):
            staged, out_tree, state = trace_stateful_call(fun, call, plain_type)
        closed = show_closed(close(staged))
        if closed.debug_info.arg_names is None and state is None:
            results = leaf_names("result", out_tree.unflatten(closed.out_avals))
            names = tuple(call.leaf_names(fun)), tuple(results)
            closed.jaxpr.debug_info = DebugInfo("jit", describe_function(fun), *names)
        if return_shape:
            return closed, describe_arrays(out_tree, own_results(staged, state))
        return closed

    return wraps(jaxpr_of, fun)
