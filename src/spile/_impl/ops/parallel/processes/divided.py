"""Arrays that processes divide among them, and programs that take and give them.

A process holds only its own blocks. They go in and out of a `shard_map`, and through elementwise
operations, as they are. Any other operation first gathers the whole array, in every process.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from spile import _native
from spile._impl.base.placement.divisions import Division, divide
from spile._impl.base.placement.shardings import (
    Placement,
    Sharding,
    placement,
    require_local_device,
)
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.dimensions import dimensions_of
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Literal, Operand
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.calls.execution import Program, compile_by_structure
from spile._impl.ops.convert import stage_p
from spile._impl.ops.parallel.launch import Region, spans_processes
from spile._impl.ops.parallel.processes.launch import gather, sharding_of, stacking_launcher
from spile._impl.ops.placement import Placements, device_put_p
from spile._impl.ops.shape import concatenate, slice
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import PartialArray, Primitive, Value, on_behalf_of, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.forms import Staged, cached_form, jaxpr_has, stage
from spile._native import current_trace

Shardings = tuple[Sharding | None, ...]  # None for an array that is whole.


class DividedArray(PartialArray):
    """While a program is being divided, its stack is a tracer."""

    __slots__ = ("_stack", "aval", "sharding")

    def __init__(self, shape: Sequence[int], sharding: Sharding, stack: Value) -> None:
        self.aval, self.sharding, self._stack = get_aval(stack).update(shape), sharding, stack

    @property
    def _division(self) -> Division:
        return divide(self.sharding, self.aval.shape)

    @property
    def _placement(self) -> Placement | None:
        return placement(self.sharding, True)

    def _whole(self) -> Value:
        aval, whole = self.aval, functools.partial(gather, self._division, self.aval)
        if current_trace() is eager_trace:
            return _native.place(whole(self._stack), self._placement)
        return call_host(lambda stack: [whole(stack)], [self._stack], [aval], is_pure=True)[0]

    def _apply(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        if primitive is jit_p:
            return primitive.impl(*args, **params)
        if primitive.is_region and params["mesh"].is_multi_process:
            return run_region(Region(**params), args)
        return apply(primitive, args, params)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        problem = f"The value of {self!r} spans non-addressable devices, in other processes."
        fix = "Use its addressable_shards, or call multihost_utils.process_allgather everywhere."
        raise RuntimeError(explain(problem, fix))

    __array__ = __bool__ = __int__ = __float__ = __index__ = __reduce__ = __dlpack__ = _refuse
    _value = property(_refuse)

    def block_until_ready(self) -> DividedArray:
        self._stack.block_until_ready()
        return self

    def delete(self) -> None:
        self._stack.delete()

    def is_deleted(self) -> bool:
        return bool(self._stack.is_deleted())

    def __repr__(self) -> str:
        return f"Array(shape={self.aval.shape}, dtype={self.aval.dtype})"


def whole(x: Value) -> Value:
    return x._whole() if type(x) is DividedArray else x


def _relabelled(x: DividedArray, sharding: Sharding) -> DividedArray:
    """On the same memory. Deleting one leaves the other."""
    is_concrete = type(x._stack) is _native.ArrayImpl
    return DividedArray(
        x.aval.shape, sharding, _native.place(x._stack, None) if is_concrete else x._stack
    )


def _is_divided_as(x: Value, sharding: Sharding) -> bool:
    return type(x) is DividedArray and x._division == divide(sharding, x.aval.shape)


def _own_blocks(x: Value, division: Division) -> Value:
    """The stack of a whole array."""
    blocks = [
        slice(x, corner, [part.stop for part in division.place(corner)]) for corner in division.own
    ]
    return concatenate([reshape(block, (1, *division.block)) for block in blocks], 0)


def run_region(region: Region, args: Sequence[Value]) -> list[Value]:
    shardings = [sharding_of(region, split) for split in region.in_splits]
    stacked = tuple(map(_is_divided_as, args, shardings))
    launcher = stacking_launcher(region.jaxpr, region, stacked)
    operands = [x._stack if keep else whole(x) for x, keep in zip(args, stacked, strict=True)]
    is_eager = current_trace() is eager_trace
    if is_eager:
        values = launcher(*operands)
    else:
        values = call_host(launcher, operands, launcher.out_avals, is_pure=not region.jaxpr.effects)
    results: list[Value] = []
    for x, blocks, split in zip(values, launcher.results, region.out_splits, strict=True):
        sharding = sharding_of(region, split)
        if blocks.division.is_partial:
            results.append(DividedArray(blocks.whole.shape, sharding, x))
        else:
            results.append(_native.place(x, placement(sharding, True)) if is_eager else x)
    return results


def apply(primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
    """Bind a primitive to operands of which some are divided."""
    first = next(x for x in args if type(x) is DividedArray)
    if primitive is stage_p:
        return first
    if primitive is device_put_p:
        target = params["target"] or first.sharding
        target = first.sharding.with_memory_kind(target) if isinstance(target, str) else target
        require_local_device("device_put", target._mesh)
        if target.memory_kind != "disk" and _is_divided_as(first, target):
            return _relabelled(first, target)
    shape, is_simple = first.aval.shape, primitive.elementwise and not primitive.multiple_results
    if not is_simple or any(get_aval(x).shape not in ((), shape) for x in args):
        return primitive.bind(*map(whole, args), **params)

    def stack_of(x: Value) -> Value:
        if _is_divided_as(x, first.sharding):
            return x._stack
        return _own_blocks(whole(x), first._division) if get_aval(x).ndim else x

    return DividedArray(shape, first.sharding, primitive.bind(*map(stack_of, args), **params))


def _run_equation(eqn: Equation, args: list[Value]) -> Any:
    primitive, has_divided = eqn.primitive, DividedArray in map(type, args)
    if spans_processes(eqn):
        return run_region(Region(**eqn.params), args)
    if primitive.is_call and (has_divided or jaxpr_has(eqn.params["jaxpr"], spans_processes)):
        return _evaluate(eqn.params["jaxpr"], args)
    params = primitive.get_bind_params(eqn.params)
    return apply(primitive, args, params) if has_divided else primitive.bind(*args, **params)


def _evaluate(closed: ClosedJaxpr, args: Sequence[Value]) -> list[Value]:
    env: dict[Operand, Value] = dict(zip(closed.jaxpr.invars, args, strict=True))

    def read(operands: Sequence[Operand]) -> list[Value]:
        return [x.val if type(x) is Literal else env[x] for x in operands]

    for eqn in closed.eqns:
        results = on_behalf_of(eqn, _run_equation, (eqn, read(eqn.invars)), {})
        env.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
    return read(closed.jaxpr.outvars)


@cached_form
def _on_stacks(
    closed: ClosedJaxpr, inputs: Shardings, name: str
) -> tuple[Program, Staged, Shardings]:
    """The program that this process runs, and how its results are divided."""
    outputs: list[Sharding | None] = []

    def run(*values: Value) -> list[Value]:
        args = [
            x if sharding is None else DividedArray(aval.shape, sharding, x)
            for x, aval, sharding in zip(values, closed.in_avals, inputs, strict=True)
        ]
        results = _evaluate(closed, args)
        outputs.extend(x.sharding if type(x) is DividedArray else None for x in results)
        return [x._stack if type(x) is DividedArray else x for x in results]

    def local_type(aval: ShapedArray, sharding: Sharding | None) -> ShapedArray:
        return aval if sharding is None else aval.update(divide(sharding, aval.shape).stack_shape)

    staged = stage(run, list(map(local_type, closed.in_avals, inputs)))
    return compile_by_structure(staged.jaxpr, name), staged, tuple(outputs)


class DividedProgram:
    """Compiled for each way in which its arguments are divided."""

    def __init__(self, closed: ClosedJaxpr, consts: Sequence[Value], name: str) -> None:
        self._closed, self._consts, self._name = closed, consts, name

    def _for(self, inputs: Shardings) -> tuple[Program, Staged, Shardings]:
        with using_trace(eager_trace):
            return _on_stacks(self._closed, inputs, self._name)

    def __call__(self, *args: Value) -> list[Value]:
        args = (*self._consts, *args)
        inputs = tuple(x.sharding if type(x) is DividedArray else None for x in args)
        if any(inputs) and dimensions_of(self._closed.in_avals):
            return self(*map(whole, args[len(self._consts) :]))
        program, staged, outputs = self._for(inputs)
        values = program(*staged.consts, *[x._stack if s else x for x, s in zip(args, inputs)])
        return [
            x if sharding is None else DividedArray(aval.shape, sharding, x)
            for x, aval, sharding in zip(values, self._closed.out_avals, outputs, strict=True)
        ]

    def executable_for(self, args: Sequence[Value]) -> None:
        """There is none that takes the arguments as they are."""

    def __getattr__(self, name: str) -> Any:
        """What `lower().compile()` tells is of the program for whole arguments."""
        return getattr(self._for((None,) * len(self._closed.in_avals))[0], name)


def divided_program(
    closed: ClosedJaxpr, consts: Sequence[Value], inputs: Placements, name: str
) -> DividedProgram | None:
    def may_be_divided(where: Placement | None) -> bool:
        sharding = where and where.sharding
        return bool(
            sharding and sharding._mesh.is_multi_process and not sharding.is_fully_replicated
        )

    is_needed = any(map(may_be_divided, inputs)) or jaxpr_has(closed, spans_processes)
    return DividedProgram(closed, consts, name) if is_needed else None
