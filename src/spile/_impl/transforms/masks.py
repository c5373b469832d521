"""Lists with one flag per value: the bookkeeping that every transformation shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
Mask = tuple[bool, ...]


def chosen(items: Iterable[T], mask: Iterable[bool]) -> list[T]:
    return [item for item, flag in zip(items, mask, strict=True) if flag]


def others(items: Iterable[T], mask: Iterable[bool]) -> list[T]:
    return [item for item, flag in zip(items, mask, strict=True) if not flag]


def merge(mask: Iterable[bool], where_true: Iterable[T], where_false: Iterable[T]) -> list[T]:
    """The inverse of `chosen` and `others`."""
    true, false = iter(where_true), iter(where_false)
    return [next(true if flag else false) for flag in mask]


def union(*masks: Sequence[bool]) -> Mask:
    return tuple(map(any, zip(*masks, strict=True)))


def cut(items: Sequence[T], *lengths: int) -> list[list[T]]:
    """Consecutive runs of these lengths, and then the rest."""
    runs, start = [], 0
    for length in lengths:
        runs.append(list(items[start : start + length]))
        start += length
    return [*runs, list(items[start:])]


def fixed_point(
    step: Callable[[Mask], tuple[T, Sequence[bool]]], start: Sequence[bool]
) -> tuple[T, Mask]:
    """The least mask above `start` to which `step` adds nothing, and what `step` made of it."""
    mask = tuple(start)
    while True:
        result, found = step(mask)
        grown = union(mask, found)
        if grown == mask:
            return result, mask
        mask = grown
