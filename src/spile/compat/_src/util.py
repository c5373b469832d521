"""The helpers of `jax._src.util` that libraries borrow."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import spile.numpy as jnp
from spile._impl.base.config import settings
from spile._impl.transforms.tracing import function_name

Function = Callable[..., Any]


def safe_zip(*iterables: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*iterables, strict=True))


def safe_map(f: Function, *iterables: Iterable[Any]) -> list[Any]:
    return list(itertools.starmap(f, safe_zip(*iterables)))


def foreach(f: Function, *iterables: Iterable[Any]) -> None:
    safe_map(f, *iterables)


def unzip2(xys: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
    return tuple(zip(*xys, strict=True)) or ((), ())


def unzip3(xyzs: Iterable[Any]) -> tuple[tuple[Any, ...], ...]:
    return tuple(zip(*xyzs, strict=True)) or ((), (), ())


def concatenate(xs: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(xs))


def split_list(args: Iterable[Any], ns: Sequence[int]) -> list[list[Any]]:
    """Pieces of these lengths, and then the rest."""
    items = iter(args)
    return [list(itertools.islice(items, n)) for n in (*ns, None)]


def split_list_checked(args: Iterable[Any], ns: Sequence[int]) -> list[list[Any]]:
    *pieces, rest = split_list(args, ns)
    if rest or list(map(len, pieces)) != list(ns):
        raise ValueError(f"The lengths {ns} do not add up to that of the list.")
    return pieces


def partition_list(bs: Sequence[bool], items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    pairs = safe_zip(bs, items)
    return [x for flag, x in pairs if not flag], [x for flag, x in pairs if flag]


def merge_lists(bs: Sequence[bool], l0: Sequence[Any], l1: Sequence[Any]) -> list[Any]:
    sources = iter(l0), iter(l1)
    return [next(sources[bool(flag)]) for flag in bs]


def subvals(lst: Sequence[Any], replace: Iterable[tuple[int, Any]]) -> tuple[Any, ...]:
    items = list(lst)
    for position, value in replace:
        items[position] = value
    return tuple(items)


def tuple_insert(t: tuple[Any, ...], idx: int, val: Any) -> tuple[Any, ...]:
    return (*t[:idx], val, *t[idx:])


def tuple_delete(t: tuple[Any, ...], idx: int) -> tuple[Any, ...]:
    return t[:idx] + t[idx + 1 :]


def tuple_update(t: tuple[Any, ...], idx: int, val: Any) -> tuple[Any, ...]:
    return subvals(t, [(idx, val)])


def stable_unique(it: Iterable[Any]) -> Iterable[Any]:
    return dict.fromkeys(it).keys()


def ceil_of_ratio(x: int, y: int) -> int:
    return -(-x // y)


def canonicalize_axis(axis: Any, num_dims: int) -> int:
    if not -num_dims <= (axis := operator.index(axis)) < num_dims:
        raise ValueError(f"axis {axis} is out of bounds for array of dimension {num_dims}")
    return int(axis % num_dims)


def moveaxis(x: Any, src: Any, dst: Any) -> Any:
    return jnp.moveaxis(x, src, dst)


def curry(f: Function) -> Function:
    return functools.wraps(f)(lambda *args, **kwargs: functools.partial(f, *args, **kwargs))


def cache(max_size: int | None = 4096, trace_context_in_key: Any = True) -> Function:
    """A decorator like `lru_cache`, whose key also holds the options that are in force."""

    def decorate(f: Function) -> Function:
        cached = functools.lru_cache(max_size)(lambda _, /, *args, **kwargs: f(*args, **kwargs))

        @functools.wraps(f)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return cached(trace_context_in_key and settings(), *args, **kwargs)

        vars(wrapper).update(cache_clear=cached.cache_clear, cache_info=cached.cache_info)
        return wrapper

    return decorate


def memoize(f: Function) -> Function:
    return cache(None)(f)


def weakref_lru_cache(
    f: Function | None = None, *, maxsize: int | None = 2048, **options: Any
) -> Function:
    """Unlike JAX's, it keeps its first argument alive until the entry is evicted."""
    return cache(maxsize) if f is None else cache(maxsize)(f)


def fun_name(fun: Function, default_name: str = "<unnamed function>") -> str:
    is_named = hasattr(fun, "__name__") or isinstance(fun, functools.partial)
    return function_name(fun) if is_named else default_name


def wrap_name(transform_name: str, name: str) -> str:
    return f"{transform_name}({name})"


def wraps(
    wrapped: Function, namestr: str | None = None, docstr: str | None = None, **kwargs: Any
) -> Function:
    """As `functools.wraps`, with templates for the name and the docstring."""

    def decorate(f: Function) -> Function:
        functools.update_wrapper(f, wrapped)
        if namestr is not None:
            f.__name__ = namestr.format(fun=fun_name(wrapped))
        if docstr is not None:
            f.__doc__ = docstr.format(fun=fun_name(wrapped), doc=wrapped.__doc__ or "", **kwargs)
        return f

    return decorate


def set_module(module: str) -> Function:
    def decorate(x: Any) -> Any:
        x.__module__ = module
        return x

    return decorate


class HashablePartial(functools.partial[Any]):
    """Equal to another that has the same code and the same arguments."""

    def _key(self) -> Any:
        return getattr(self.func, "__code__", self.func), self.args, (*self.keywords.items(),)

    def __eq__(self, other: object) -> bool:
        return type(other) is HashablePartial and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())
