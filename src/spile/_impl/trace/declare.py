"""`@primitive`: one declaration with all the rules of an operation."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from spile._impl.ir.jaxpr import no_effects
from spile._impl.trace import rules
from spile._impl.trace.core import Primitive, Rule, Value, to_array
from spile._native import LARGE_SIZE, ArrayImpl, adopt

builtin_primitives: dict[str, Primitive] = {}

linear: Any = object()
"""As a `jvp` rule: the primitive is linear in its only operand."""

# The base of a declaration, which tells type checkers that the class is replaced by a primitive.
if TYPE_CHECKING:

    class _Declared(type, Primitive):
        pass

    class Rules(Any, metaclass=_Declared):
        pass

else:
    Rules = object

_FIELDS = frozenset(
    "multiple_results elementwise speculable result_type reference impl "
    "element reduction cumulation routine expand split prune "
    "is_control_flow is_index_arithmetic is_partwise right_identity "
    "can_make passes_on preconditions "
    "stage guard vary place is_call is_region transparent only_transposed".split()
)


def primitive(name: str) -> Callable[[type], Primitive]:
    """Turn a class body of plain functions into a primitive.

    Types and values:
      result_type(*avals, **params)  an aval, or a list if `multiple_results`; rejects bad input
      effects(*avals, **params)      a set of effects; none by default
      reference(*ndarrays, **params) the result by NumPy, in storage dtypes; never writes to an
                                     operand. Higher-order primitives give `impl` instead.
      speculable                     False if it must not be folded, or run where it might not have

    Transformations, with the signatures in `rules`:
      jvp, transpose, and `batch(args, axes, **params)` or `fancy_batch`
      split, prune                   partial evaluation and dead code, for higher-order primitives
      guard(live, *args, **params)   the same, skipping callbacks where `live` is false
      stage(args, params)            both again, with Python functions in `params` made jaxprs
      vary(args, params)             both again, fitted to the mesh axes over which `args` vary;
                                     without it, results vary wherever an operand does
      place(placements, **params)    where the results lie, if the primitive decides that
      is_call                        True if it means no more than its `jaxpr`, run once
      is_region                      True if each device of its `mesh` runs its `jaxpr`
      transparent                    True for an identity that staging records no equation for
      only_transposed                True if it cannot be run, so partial evaluation defers it

    What passes ask, since they never go by a primitive's name:
      is_control_flow                True if its jaxprs stay blocks of their own in compiled code
      is_index_arithmetic            True if indices and masks are made with it: on integers it is
                                     cheap to repeat, and the scheduler can see through it
      is_partwise                    True if it treats real and imaginary parts alike and apart
      right_identity                 the `y` for which it gives back `x`, if a pass may use that

    Faults, for `jax_spile_checks` and `checkify` alike (see `base/faults.py`):
      can_make                       which of "nan" and "inf" it can make of finite operands: both
                                     by default, and neither if it has an `element` rule
      passes_on                      which of them always leave the result not finite, in whatever
                                     operand they are; a check then need only test the result
      preconditions(*shapes, **params)   a `Precondition` for each operand that can be out of range

    Lowering, one of (see `lowering`):
      elementwise = True             the back end has a scalar operation of this name; operands are
                                     scalars, or of the result's rank with axes of size 1 broadcast
      element(b, index, *operands, **params)    one element of the result
      reduction = "add"              over `axes`, by the elementwise primitive of that name
      cumulation = "add"             along `axis`, backwards if `reverse`
      routine(*avals, **params)      a RoutineCall or a HostCall
      expand(*args, **params)        the result by other primitives. It is tried first, and may
                                     return NotImplemented to leave the case to one of the above.
    """

    def declare(body: type) -> Primitive:
        fields = {key: value for key, value in vars(body).items() if not key.startswith("__")}
        new = builtin_primitives[name] = Primitive(name)
        new.__doc__ = body.__doc__
        if "reference" in fields and not fields.keys() & {"elementwise", "multiple_results"}:
            # Checking shapes and axes costs more than a small operation, and programs repeat them.
            fields["result_type"] = functools.lru_cache(1024)(fields["result_type"])
        if "element" in fields:
            fields.setdefault("can_make", ())
        for key in _FIELDS & fields.keys():
            setattr(new, key, fields[key])
        new.def_effectful_abstract_eval(
            _type_rule(fields["result_type"], fields.pop("effects", None))
        )
        if "impl" not in fields:
            new.def_impl(_run_reference(new, fields["result_type"], fields["reference"]))
        vars(new).update(native_impl=new.impl, native_abstract_eval=new.abstract_eval)
        if "jvp" in fields:
            jvp = fields.pop("jvp")
            rules.primitive_jvps[new] = _linear_jvp(new) if jvp is linear else jvp
        if "transpose" in fields:
            rules.primitive_transposes[new] = fields.pop("transpose")
        if "batch" in fields:
            rules.register_batcher(new, fields.pop("batch"))
        if "fancy_batch" in fields:
            rules.fancy_primitive_batchers[new] = fields.pop("fancy_batch")
        if unknown := fields.keys() - _FIELDS:
            raise TypeError(f"primitive {name} declares unknown rules: {sorted(unknown)}")
        return new

    return declare


def _type_rule(result_type: Rule, effects: Rule | None) -> Rule:
    if effects is None:
        return lambda *avals, **params: (result_type(*avals, **params), no_effects)
    return lambda *avals, **params: (result_type(*avals, **params), effects(*avals, **params))


# NumPy keeps its error state in a context variable. Entering a copy of a context that ignores
# floating-point errors costs a tenth of `np.errstate`, and is as safe across threads.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


run_large: Rule


def install_large_runner(runner: Rule) -> None:
    """What compiles operations on large arrays lies above this layer, so it is handed down."""
    global run_large
    run_large = runner


def _run_reference(declared: Primitive, result_type: Rule, reference: Rule) -> Rule:
    # Others may make a small result of a large operand, and have to read all of that.
    is_by_result = (declared.elementwise or declared.element) and not declared.multiple_results

    def impl(*args: Value, may_compile: bool = True, **params: Any) -> Any:
        avals, values = [], []
        for x in args:
            array = x if type(x) is ArrayImpl else to_array(x)
            avals.append(array.aval)
            values.append(array._value)
        aval = result_type(*avals, **params)
        size = 0 if declared.multiple_results else aval.size
        if not is_by_result:
            for value in values:
                if value.size > size:
                    size = value.size
        if size >= LARGE_SIZE and may_compile:
            arrays = [unplaced(to_array(x)) for x in args]
            return run_large(bind, by_reference, arrays, params)
        result = _quiet.copy().run(reference, *values, **params)
        if declared.multiple_results:
            return [adopt(*pair) for pair in zip(aval, result, strict=True)]
        return adopt(aval, result)

    def bind(*args: Value, **params: Any) -> Any:
        return declared.bind(*args, **params)

    bind.__name__, by_reference = declared.name, functools.partial(impl, may_compile=False)
    return impl


def unplaced(x: Value) -> Value:
    """The same elements, for a program whose caller will place the results."""
    return x if x._placement is None else adopt(x.aval, x._value)


def _linear_jvp(declared: Primitive) -> Rule:
    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Value, Value]:
        return declared.bind(*primals, **params), declared.bind(*tangents, **params)

    return jvp
