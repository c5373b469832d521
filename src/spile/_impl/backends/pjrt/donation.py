"""Letting results take over the buffers of donated arguments."""

from __future__ import annotations

import collections
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from spile._impl.backends.pjrt.buffers import Buffer
from spile._impl.ir.avals import ShapedArray


def pair_up(
    in_avals: Sequence[ShapedArray], out_avals: Sequence[ShapedArray], donated: Iterable[int]
) -> dict[int, int]:
    """For each donated argument, the first result of its shape and dtype that is still free."""
    free: dict[Any, collections.deque[int]] = collections.defaultdict(collections.deque)
    for position, aval in enumerate(out_avals):
        if aval.size:
            free[aval.shape, aval.dtype].append(position)
    return {
        k: results.popleft()
        for k in sorted(donated)
        if (results := free[in_avals[k].shape, in_avals[k].dtype])
    }


def shared_among(inputs: list[Buffer], donors: Iterable[int]) -> list[int]:
    """The positions of the donors that something else holds too, and that must be left intact.

    That may be another array, a second place in `inputs`, or a call in another thread. Delete the
    donated arrays first, so that nothing can get hold of a buffer after it has been counted.
    """
    alone = [object()]  # How references are counted differs between versions of Python.
    return [k for k in donors if sys.getrefcount(inputs[k]) > sys.getrefcount(alone[0])]
