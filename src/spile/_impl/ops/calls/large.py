"""Eager mode on large arrays: a primitive or a library function is traced, and runs compiled.

Compiled code rounds differently from NumPy, and a call must give the same bits each time. So what
rounds is compiled at its first call or never, by the sizes alone. What is exact stays with NumPy
until its calls have done enough work to repay a compilation.
"""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spile._impl.base import dtypes, faults
from spile._impl.base.config import settings
from spile._impl.base.pickling import is_ours_by_name
from spile._impl.base.placement.shardings import default_placement
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.ops.bitwise import clz_p
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.convert import convert_element_type_p
from spile._impl.ops.elementwise import div_p, rem_p, stop_gradient_p
from spile._impl.ops.indexing import gather_p
from spile._impl.trace import declare
from spile._impl.trace.basic import transpose_p
from spile._impl.trace.core import Tracer, Value
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.forms import Staged, stage
from spile._impl.transforms.structure import structural_key
from spile._impl.transforms.tracing import function_name, make_room
from spile._native import LARGE_SIZE, ArrayImpl, PyTreeDef, current_trace, flatten

Function = Callable[..., Any]

# Work is counted in elements, for each of which a pass of NumPy takes about a nanosecond.
_LEAST_WORK = 2**16  # A few hundred such calls repay the compilation.
_WORK_PER_EQUATION = 2**11  # Longer programs take longer to compile.
_WORK_OF_BINDING = 2**14  # Of Python, for each primitive. It counts beside a large argument.
_WORK_OF_COMPILING = 2**24
LARGE_FOR_LONG_FUNCTIONS = LARGE_SIZE // 8  # Elements of an argument.
_MAX_PLANS = 4096
_MOST_ITEMS = 64  # Of a sequence among the arguments.

_NUMBERS = (int, float, complex, np.number)
_CONSTANTS = (str, type(None), type(...), np.dtype, np.bool_, enum.Enum)

_plans: dict[Hashable, _Plan | None] = {}


@dataclass(eq=False, repr=False)
class _Plan:
    staged: Staged
    out_tree: PyTreeDef
    work: float
    is_exact: bool
    work_done: float = 0  # By NumPy.


class _Unsuitable(Exception):
    """An argument that may change between calls, or whose use may have effects."""


def forget_plans() -> None:
    _plans.clear()


def call_large(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of the library, compiled if that pays."""
    return run_large(function, function, args, kwargs)


def is_large_and_eager(x: Value) -> bool:
    return current_trace() is eager_trace and x.size >= LARGE_SIZE


def call_if_large(function: Function, /, *operands: Value, **params: Any) -> Any:
    """For an operation of several primitives, which the size of its first operand speaks for."""
    if is_large_and_eager(operands[0]):
        return call_large(function, *operands, **params)
    return function(*operands, **params)


def run_large(
    traced: Function, plain: Function, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Call `traced` as compiled code, or else `plain`, which gives the same result."""
    if settings().disable_jit or faults.active_checks():
        return plain(*args, **kwargs)
    arrays: list[Value] = []
    try:
        described = [_describe(x, arrays) for x in (*args, *kwargs.values())]
    except _Unsuitable:
        return plain(*args, **kwargs)
    key = (traced, settings(), current_trace().axes, *kwargs, *described)
    if key not in _plans:
        make_room(_plans, _MAX_PLANS)
        _plans[key] = _make_plan(traced, args, kwargs, arrays)
    plan = _plans.get(key)
    if plan is None:
        return plain(*args, **kwargs)
    if current_trace() is not eager_trace:
        # Under a derivative, a call is worth its rules only if it keeps arrays from being stored.
        if plan.is_exact or len(plan.staged.jaxpr.eqns) == 1:
            return plain(*args, **kwargs)
    elif plan.is_exact and not (plan.work_done and plan.work_done + plan.work > _WORK_OF_COMPILING):
        result = plain(*args, **kwargs)
        if not plan.work_done and _has_view(flatten(result)[0], arrays):
            _plans[key] = None
        plan.work_done += plan.work
        return result
    if np.ndarray in map(type, arrays):
        check_host_to_device(explicit=False)
    jaxpr, consts = plan.staged
    name = function_name(traced)
    return plan.out_tree.unflatten(jit_p.bind(*consts, *arrays, jaxpr=jaxpr, name=name))


def _is_array(x: Any) -> bool:
    return type(x) in (ArrayImpl, np.ndarray) or isinstance(x, Tracer)


def _describe(x: Any, arrays: list[Value]) -> Any:
    """All that tracing can see of an argument. Its arrays are appended to `arrays`."""
    kind = type(x)
    if kind is ArrayImpl:
        if x._placement is not None:  # Each primitive says where its results lie.
            raise _Unsuitable
    elif kind is np.ndarray:
        if x.dtype not in dtypes.ALL or get_aval(x).dtype != x.dtype:
            raise _Unsuitable
    elif not isinstance(x, Tracer):
        if isinstance(x, _NUMBERS):
            return kind, x if isinstance(x, int) else repr(x)  # As text, 0.0 is not -0.0.
        if isinstance(x, (tuple, list)) and len(x) <= _MOST_ITEMS:
            return kind, *[_describe(item, arrays) for item in x]
        if isinstance(x, (type, *_CONSTANTS)) or is_ours_by_name(x):
            return kind, x
        # Its structure leaves out custom derivatives, so it stands for a jaxpr only outside `grad`.
        if kind is ClosedJaxpr and not x.consts and current_trace() is eager_trace:
            return structural_key(x)
        raise _Unsuitable
    arrays.append(x)
    return get_aval(x)


def _make_plan(
    function: Function, args: Sequence[Any], kwargs: dict[str, Any], arrays: Sequence[Value]
) -> _Plan | None:
    if (site := default_placement()) and site.sharding._accelerator:
        return None
    numbers: list[Any] = []
    out_trees = []

    def flat_function(*tracers: Value) -> list[Value]:
        pending = iter(tracers)

        def replace(x: Any) -> Any:
            if isinstance(x, (tuple, list)):
                return getattr(x, "_make", type(x))(map(replace, x))
            if isinstance(x, _NUMBERS):
                numbers.append(x)
            return next(pending) if _is_array(x) else x

        positional = list(map(replace, args))  # Python would unpack a lazy one after the keywords.
        result = function(*positional, **{k: replace(x) for k, x in kwargs.items()})
        leaves, tree = flatten(result)
        if not all(isinstance(x, (Tracer, ArrayImpl)) for x in leaves):
            raise _Unsuitable
        out_trees.append(tree)
        return leaves

    try:
        staged = stage(flat_function, list(map(get_aval, arrays)))
    except Exception:  # It needs its arguments' values, or will raise again when it is called.
        return None
    eqns = staged.jaxpr.eqns
    if staged.jaxpr.effects or not all(is_static(v.aval.size) for e in eqns for v in e.outvars):
        return None
    work, count = sum(map(_work, eqns)), sum(map(_count, eqns))
    if any(x.size >= LARGE_FOR_LONG_FUNCTIONS for x in arrays):
        work += _WORK_OF_BINDING * (count - 1)
    if work < _LEAST_WORK + _WORK_PER_EQUATION * (len(eqns) - 1):
        return None
    return _Plan(
        _with_numbers_as_inputs(staged, numbers), out_trees[0], work, all(map(_is_exact, eqns))
    )


def _count(eqn: Equation) -> int:
    return 1 + sum(_count(inner) for called in eqn.subjaxprs() for inner in called.eqns)


def _work(eqn: Equation) -> float:
    primitive = eqn.primitive
    if primitive.is_call or primitive.stage:
        return sum(_work(inner) for called in eqn.subjaxprs() for inner in called.eqns)
    if primitive.reference is None:
        # A routine is native code either way. A loop would be compiled by itself.
        return 0 if primitive.routine or primitive.transparent else math.inf
    touched = eqn.outvars if primitive.element else [*eqn.invars, *eqn.outvars]
    sizes = [x.aval.size for x in touched]
    is_pass = primitive.elementwise or primitive.element or primitive.reduction
    return max(sizes) * (_slowness(eqn) if is_pass else 2)


def _slowness(eqn: Equation) -> int:
    """How many plain passes the primitive's rule in NumPy costs."""
    primitive = eqn.primitive
    if primitive is gather_p:  # Each window has a price, beside its elements.
        return 1 + 16 * eqn.invars[1].aval.size // max(eqn.outvars[0].aval.size, 1)
    if primitive in (div_p, rem_p, clz_p) and eqn.outvars[0].aval.dtype in dtypes.INTEGERS:
        return 8
    return 3 if primitive is transpose_p else 1


def _is_exact(eqn: Equation) -> bool:
    """Whether it only moves elements, or computes integers and truths one by one."""
    primitive = eqn.primitive
    if primitive in (convert_element_type_p, stop_gradient_p):
        if eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype:
            return True
    return primitive.element is not None or (
        primitive.elementwise and eqn.outvars[0].aval.dtype not in dtypes.INEXACT
    )


def _has_view(results: Sequence[Value], arrays: Sequence[Value]) -> bool:
    """NumPy reshapes and slices without a copy, which compiled code cannot do."""
    operands = [x._value for x in arrays if type(x) is ArrayImpl]
    return any(np.may_share_memory(y._value, x) for y in results for x in operands)


def _with_numbers_as_inputs(staged: Staged, numbers: Sequence[Any]) -> Staged:
    """Make inputs of the literals that came from the caller, so that one program serves for all
    their values: `x * rate` and `dynamic_update_slice(x, row, (i, 0))` are compiled once.
    """
    lifted: dict[Var, Value] = {}

    def lift(x: Operand, eqn: Equation) -> Operand:
        if type(x) is not Literal:
            return x
        is_position = x.aval.dtype in dtypes.INTEGERS and not eqn.primitive.elementwise
        if not is_position and not any(_rounds_to(number, x.val._value) for number in numbers):
            return x
        var = Var(x.aval)
        lifted[var] = x.val
        return var

    if not numbers:
        return staged
    jaxpr = staged.jaxpr.jaxpr
    eqns = [eqn.replace(invars=[lift(x, eqn) for x in eqn.invars]) for eqn in jaxpr.eqns]
    closed = ClosedJaxpr(Jaxpr((), [*lifted, *jaxpr.invars], jaxpr.outvars, eqns))
    return Staged(closed, [*lifted.values(), *staged.consts])


def _rounds_to(number: Any, value: np.ndarray) -> bool:
    if value.dtype not in dtypes.INEXACT or isinstance(number, (complex, np.complexfloating)):
        return value.dtype in dtypes.NUMBERS and bool(value.item() == number)
    with np.errstate(over="ignore"):
        return abs(number) <= sys.float_info.max and bool(value.dtype.type(float(number)) == value)


declare.install_large_runner(run_large)
