"""Keeps a float32 scatter into a large array accurate, at little cost where it already is.

Updates that meet in one element are added one by one, and so drift. A float64 copy of a large array
would cost more than the scatter, so a sample of the updates is counted first, and only crowded ones
get it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom
from spile._impl.loops.lowering.builder import Lowering
from spile._impl.loops.lowering.context import Context
from spile._impl.loops.nodes import Index, Size, Tensor, domain_index, estimate
from spile._impl.loops.rebuild import Rebuilder
from spile._impl.loops.steps import Assignment, Block, Kind, Nest, Step, Switch, variables_of
from spile._impl.ops.indexing import MOST_COLLISIONS

_CROWD = MOST_COLLISIONS  # Updates to one element. Eager mode draws the same line.
_TURN, _GOLDEN_TURN = 2**24, 10_368_889  # A whole circle, and 0.618 of one.


def may_be_crowded(nest: Nest) -> bool:
    (update,) = nest.assignments
    if update.combine not in ("add", "mul") or update.target.dtype != dtypes.float32:
        return False
    apart = set(map(sizes.as_atom, update.index))  # A batch axis gives each step its own place.
    windows = math.prod(v.limit for v in nest.sequential if v not in apart)
    return not sizes.is_nonnegative(_CROWD - windows)


def widen_if_crowded(lowering: Lowering, nest: Nest) -> Step:
    """A branch between the nest and the same in float64."""
    context, (update,) = lowering.context, nest.assignments
    which = _is_crowded(lowering, nest)
    operands = [x for x in nest.reads if x.value is None]
    blocks = [_branch(context, nest, operands, dtype) for dtype in (dtypes.float32, dtypes.float64)]
    return Switch(blocks, [which, *operands], [update.target], False)


def _sample(windows: Sequence[Atom]) -> tuple[tuple[Atom, ...], dict[Atom, Size], int]:
    """Variables that take one window out of each run, the old ones in their terms, and its length.

    Which one it is advances by the golden ratio, so as not to fall in step with the indices.
    """
    longest = max(windows, key=lambda v: estimate(v.limit))
    # One in 32 leaves 16 of a crowd, so one of two thousand is all but sure to be seen.
    run = max(min(math.isqrt(2 * _CROWD), estimate(longest.limit)), 1)
    shape = [(v.limit + run - 1) // run if v is longest else v.limit for v in windows]
    index = domain_index(shape)
    values = dict(zip(windows, index, strict=True))
    number = Tensor(tuple(map(estimate, shape)), dtypes.int32, False).offset(index)
    chosen = number * _GOLDEN_TURN % _TURN * run // _TURN
    values[longest] = sizes.minimum(run * values[longest] + chosen, longest.limit - 1)
    return variables_of(index), values, run


def _is_crowded(lowering: Lowering, nest: Nest) -> Tensor:
    """1 or 0. Windows share counters by the remainder of their offset, which only overcounts."""
    context, b = lowering.context, lowering.elements
    windows = [v for v in nest.variables if v in nest.sequential]
    sampled, values, run = _sample(windows)
    values |= {v: 0 for v in nest.variables if v not in windows}
    update = Rebuilder(b, values, lambda *access: access).assignment(*nest.assignments)
    corner = update.target.offset(update.index)
    # A counter's usual share is a minor part of a crowd, which leaves few enough to stay in cache.
    share = max(_CROWD // context.machine.minor, 1)
    # Odd, so that rows of a power of two spread over all.
    count = math.prod(v.limit for v in windows)
    count = 2 * (count // (2 * share)) + 1
    zeros, counters = (Tensor((count,), dtypes.int32, False) for _ in range(2))
    most, which = (context.tensor((), dtypes.int32) for _ in range(2))
    index, zero, one = domain_index([count]), *(b.constant(k, dtypes.int32) for k in (0, 1))
    tally = replace(update, target=counters, index=(corner % count,), value=one, base=zeros)
    tally.combine = "add"
    every = frozenset(variables_of(index))
    largest = Assignment(Kind.REDUCE, most, (), b.read(counters, index), "max", every)
    crowd = b.constant(_CROWD // run, dtypes.int32)
    is_over = b.apply("gt", dtypes.bool_, b.read(most, ()), crowd)
    number = b.apply("convert_element_type", dtypes.int32, is_over)
    lowering.steps += [
        context.nest(variables_of(index), Assignment(Kind.STORE, zeros, index, zero)),
        Nest(sampled, [tally], sequential=frozenset(sampled)),
        context.nest(variables_of(index), largest),
        context.nest((), Assignment(Kind.STORE, which, (), number)),
    ]
    return which


def _branch(context: Context, nest: Nest, operands: list[Tensor], dtype: DType) -> Block:
    b, parameters, steps = context.elements, {x: replace(x) for x in operands}, list[Step]()

    def converted(source: Tensor, dtype: DType) -> Tensor:
        if source.dtype == dtype:
            return source
        target, index = context.tensor(source.shape, dtype), domain_index(source.shape)
        value = b.apply("convert_element_type", dtype, b.read(source, index))
        steps.append(
            context.nest(variables_of(index), Assignment(Kind.STORE, target, index, value))
        )
        return target

    def redirect(tensor: Tensor, index: Index) -> tuple[Tensor, Index]:
        return parameters.get(tensor, tensor), index

    update = Rebuilder(b, {}, redirect).assignment(*nest.assignments)
    assert update.base
    update.base = converted(parameters.get(update.base, update.base), dtype)
    update.target = context.tensor(update.target.shape, dtype)
    update.value = b.apply("convert_element_type", dtype, update.value)
    steps.append(context.nest(nest.variables, update, sequential=nest.sequential))
    result = converted(update.target, dtypes.float32)
    return Block(list(parameters.values()), steps, [result], is_rare=dtype != dtypes.float32)
