"""Functions under a stack of transformations: what JAX's tracing functions and calls take."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from spile._impl.api.arguments import Function, as_positions, split_call, spread_prefix
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.debug_info import DebugInfo
from spile._impl.transforms.tracing import function_name
from spile._native import PyTreeDef, flatten

_EMPTY: Any = object()


class StoreException(Exception):
    """A store was read before it was written, or written twice."""


class Store:
    """Where a transformation leaves its auxiliary result."""

    def __init__(self, may_repeat: bool = False) -> None:
        self._value, self._may_repeat = _EMPTY, may_repeat

    def store(self, val: Any) -> None:
        if self and not (self._may_repeat and self._value == val):
            raise StoreException("Store occupied")
        self._value = val

    def reset(self) -> None:
        self._value = _EMPTY

    @property
    def val(self) -> Any:
        if not self:
            raise StoreException("Store empty")
        return self._value

    def __bool__(self) -> bool:
        return self._value is not _EMPTY


class WrappedFun:
    """`f`, and `f_transformed`, which is `f` under `transforms`, the outermost first."""

    def __init__(
        self,
        f: Any = None,
        f_transformed: Function | None = None,
        transforms: tuple[tuple[Function, tuple[Hashable, ...]], ...] = (),
        stores: tuple[Store | None, ...] = (),
        params: tuple[tuple[str, Any], ...] = (),
        in_type: Any = None,
        debug_info: DebugInfo | None = None,
        *,
        call_wrapped: Function | None = None,  # The first release's name for `f`.
    ) -> None:
        f = call_wrapped if f is None else f
        self.f, self.f_transformed = f, f if f_transformed is None else f_transformed
        self.transforms, self.stores, self.params, self.in_type = (
            transforms,
            stores,
            params,
            in_type,
        )
        self.debug_info = debug_info or DebugInfo("unknown", describe_function(f), None, None)

    @property
    def __name__(self) -> str:
        return function_name(self.f)

    def call_wrapped(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.f_transformed(*args, **kwargs)

    def _replace(self, **changes: Any) -> WrappedFun:
        return WrappedFun(**vars(self) | changes)

    def wrap(self, gen: Function, gen_static_args: Any, out_store: Store | None) -> WrappedFun:
        """One more transformation: `gen(inner, [store], *static, *args, **kwargs)`."""
        stores = () if out_store is None else (out_store,)
        return self._replace(
            f_transformed=functools.partial(gen, self.f_transformed, *stores, *gen_static_args),
            transforms=((gen, gen_static_args), *self.transforms),
            stores=(out_store, *self.stores),
        )

    def populate_stores(self, stores: Sequence[Store | None]) -> None:
        """Take the auxiliary results of an equal function that has run."""
        for own, other in zip(self.stores, stores, strict=True):
            if own is not None and other is not None:
                own.store(other.val)

    def replace_debug_info(self, dbg: DebugInfo) -> WrappedFun:
        return self._replace(debug_info=dbg)

    def with_unknown_names(self) -> WrappedFun:
        return self.replace_debug_info(self.debug_info.with_unknown_names())

    def _key(self) -> Hashable:
        return self.f, self.transforms, self.params

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WrappedFun) and self._key() == other._key()

    def __repr__(self) -> str:
        return f"<wrapped {self.__name__}>"


def wrap_init(
    f: Function, params: dict[str, Any] | None = None, *, debug_info: Any = None
) -> WrappedFun:
    """`f`, wrapped, with `params` as its keyword arguments."""
    bound, pairs = functools.partial(f, **params or {}), tuple(sorted((params or {}).items()))
    return WrappedFun(f, bound, params=pairs, debug_info=debug_info)


def transformation2(gen: Function) -> Function:
    """From `gen(f, *static, *args, **kwargs)`, a function of a `WrappedFun` and `static`."""
    return functools.wraps(gen)(lambda fun, *static: fun.wrap(gen, static, None))


def transformation_with_aux2(gen: Function) -> Function:
    """Like `transformation2`, for `gen(f, store, ...)`. It also gives a reader of that store."""

    @functools.wraps(gen)
    def transform(
        fun: WrappedFun,
        *static: Any,
        use_eq_store: bool = False,
        unk_names: bool = False,
        **named: Any,
    ) -> tuple[WrappedFun, Callable[[], Any]]:
        if named:  # Static arguments by name, as in `flatten_fun(fun, in_tree=tree)`.
            static = inspect.signature(gen).bind(None, None, *static, **named).args[2:]
        store = Store(use_eq_store)
        fun = fun.wrap(gen, static, store)
        return fun.with_unknown_names() if unk_names else fun, lambda: store.val

    return transform


def _drive(gen: Function, f: Function, /, *args: Any, **kwargs: Any) -> Any:
    steps = gen(*args, **kwargs)
    try:
        inner_args, inner_kwargs = next(steps)
        return steps.send(f(*inner_args, **inner_kwargs))
    finally:
        steps.close()  # Its `with` blocks end now, and not whenever it is collected.


def transformation(gen: Function) -> Function:
    """Like `transformation2`, for a generator.

    That yields the inner function's `(args, kwargs)`, is sent its result, and yields its own.
    """
    return transformation2(functools.wraps(gen)(functools.partial(_drive, gen)))


def transformation_with_aux(gen: Function) -> Function:
    """Like `transformation`, where the second yield is a result and an auxiliary one."""

    @functools.wraps(gen)
    def drive(f: Function, store: Store, /, *args: Any, **kwargs: Any) -> Any:
        result, auxiliary = _drive(gen, f, *args, **kwargs)
        store.store(auxiliary)
        return result

    return transformation_with_aux2(drive)


def merge_linear_aux(aux1: Callable[[], Any], aux2: Callable[[], Any]) -> tuple[bool, Any]:
    """Of two stores, exactly one is full. Gives whether that is the first, and its value."""
    found = []
    for is_first, read in ((True, aux1), (False, aux2)):
        try:
            found.append((is_first, read()))
        except StoreException:
            continue
    if len(found) != 1:
        raise StoreException("both stores occupied" if found else "neither store occupied")
    return found[0]


def cache(call: Function, *, explain: Any = None) -> Function:
    """Remember `call(fun, *hashable)`, and the stores it filled, for as long as `fun.f` lives."""
    functions: weakref.WeakKeyDictionary[Function, dict[Hashable, Any]] = (
        weakref.WeakKeyDictionary()
    )

    @functools.wraps(call)
    def remembering(fun: WrappedFun, *args: Hashable) -> Any:
        known, key = functions.setdefault(fun.f, {}), (fun.transforms, fun.params, args, settings())
        if key in known:
            fun.populate_stores(known[key][1])
        else:
            known[key] = call(fun, *args), fun.stores
        return known[key][0]

    vars(remembering)["cache_clear"] = functions.clear
    return remembering


def describe_function(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    place = f" at {code.co_filename}:{code.co_firstlineno}" if code else ""
    return function_name(function) + place


def debug_info(
    traced_for: str,
    fun: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    static_argnums: Sequence[int] = (),
    static_argnames: Sequence[str] = (),
    result_paths_thunk: Any = None,
    sourceinfo: str | None = None,
    signature: Any = None,
) -> DebugInfo:
    """The name of a function that is traced, and of each leaf of its arguments."""
    call = split_call(tuple(args), kwargs, as_positions(static_argnums), tuple(static_argnames))
    names = tuple(call.leaf_names(fun))
    return DebugInfo(traced_for, sourceinfo or describe_function(fun), names, result_paths_thunk)


def _flat_result(store: Store, result: Any) -> list[Any]:
    leaves, tree = flatten(result)
    store.reset()  # The function may run again.
    store.store(tree)
    return leaves


@transformation_with_aux2
def flatten_fun(f: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """A function on the leaves of `(args, kwargs)`, and one that then gives its result's tree."""
    args, kwargs = in_tree.unflatten(leaves)
    return _flat_result(store, f(*args, **kwargs))


@transformation_with_aux2
def flatten_fun_nokwargs(f: Function, store: Store, in_tree: PyTreeDef, *leaves: Any) -> list[Any]:
    """Like `flatten_fun`, where `in_tree` is the structure of the positional arguments."""
    return _flat_result(store, f(*in_tree.unflatten(leaves)))


class _Held:
    """An argument that is part of a cache's key: by its value if that is hashable."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = (type(value), value) if _is_hashable(value) else id(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Held and self.key == other.key


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


@transformation2
def _with_fixed(f: Function, moving: Any, fixed: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = {i: held.value for i, held in fixed} | dict(zip(moving, args, strict=True))
    return f(*[values[i] for i in range(len(values))], **kwargs)


def argnums_partial(
    f: WrappedFun, dyn_argnums: Any, args: Sequence[Any], require_static_args_hashable: bool = True
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """`f` as a function of the arguments at `dyn_argnums` alone, and those arguments."""
    moving = tuple(range(len(args))[i] for i in as_positions(dyn_argnums))
    fixed = tuple((i, _Held(x)) for i, x in enumerate(args) if i not in moving)
    for i, held in fixed if require_static_args_hashable else ():
        if not _is_hashable(held.value):
            problem = f"Non-hashable static arguments are not supported, and argument {i} is one."
            raise ValueError(explain(problem, "Pass require_static_args_hashable=False."))
    return _with_fixed(f, moving, fixed), tuple(args[i] for i in moving)


def flatten_axes(
    name: str, treedef: PyTreeDef, axis_tree: Any, *, kws: bool = False, tupled_args: bool = False
) -> list[Any]:
    """For each leaf of `treedef`, the entry above it in the prefix `axis_tree`."""
    return spread_prefix(axis_tree, treedef, name)


def donation_vector(
    donate_argnums: Sequence[int],
    donate_argnames: Sequence[str],
    in_tree: PyTreeDef,
    kws: bool = True,
) -> tuple[bool, ...]:
    """Whether each leaf of `(args, kwargs)`, or without `kws` of `args`, is donated."""
    numbered = in_tree.unflatten(range(in_tree.num_leaves))
    args, kwargs = numbered if kws else (numbered, {})
    given = [
        x
        for key, x in [*enumerate(args), *kwargs.items()]
        if key in (*donate_argnums, *donate_argnames)
    ]
    donated = set(flatten(given)[0])
    return tuple(leaf in donated for leaf in range(in_tree.num_leaves))


def rebase_donate_argnums(
    donate_argnums: Sequence[int], static_argnums: Sequence[int]
) -> tuple[int, ...]:
    """The positions of the donated arguments among those that are not static."""
    if both := set(donate_argnums) & set(static_argnums):
        problem = f"Static and donated arguments cannot intersect, and both have {both}."
        raise ValueError(explain(problem, "Only arrays can be donated."))
    return tuple(i - sum(s < i for s in set(static_argnums)) for i in sorted(set(donate_argnums)))


def safe_map(f: Function, *sequences: Any) -> list[Any]:
    """`map` as a list, over sequences that must have one length."""
    return [f(*items) for items in zip(*sequences, strict=True)]
