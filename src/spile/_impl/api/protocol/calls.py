"""The primitives that carry functions, in JAX's dialect."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.api.placement.transfers import with_sharding_constraint
from spile._impl.api.protocol.showing import eval_jaxpr, is_native, show_closed, to_native
from spile._impl.api.protocol.wrapped import WrappedFun
from spile._impl.base.pickling import Constant
from spile._impl.base.placement.shardings import Sharding
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr
from spile._impl.ops.calls.call import closed_call_p, jit_p
from spile._impl.ops.calls.remat import remat_p
from spile._impl.ops.control.cond import cond_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.while_ import while_p
from spile._impl.trace.core import Primitive, Rule, Trace, Value
from spile._impl.trace.dialect import operation, spelling_of, takes_jax_parameters
from spile._impl.transforms.forms import Staged, rearrange_inputs, stage
from spile._native import current_trace


def _map_jaxprs(function: Callable[[Any], Any], params: dict[str, Any]) -> dict[str, Any]:
    def mapped(x: Any) -> Any:
        if isinstance(x, (ClosedJaxpr, Jaxpr)):
            return function(x)
        return tuple(map(mapped, x)) if type(x) is tuple else x

    return {key: mapped(x) for key, x in params.items()}


def _have_native_jaxprs(params: dict[str, Any]) -> bool:
    for value in params.values():
        if type(value) in (int, bool):
            continue
        for x in value if type(value) is tuple else (value,):
            if type(x) is ClosedJaxpr and (x.consts or not is_native(x.jaxpr)):
                return False
            if isinstance(x, Jaxpr):
                return False
    return True


def carries_jaxprs(
    primitive: Primitive, accept: Rule | None = None, keys: str = "", more: Rule | None = None
) -> None:
    """Have the jaxprs among a primitive's parameters shown, and taken, in JAX's dialect.

    `accept` gets each as a native `Staged`, whose constants it has to pass as operands. `keys` are
    the parameters that only JAX has, and `more` is a `translate` rule that adds them.
    """
    lacks_keys = frozenset(keys.split()).isdisjoint

    def without_constants(staged: Any) -> ClosedJaxpr:
        jaxpr, consts = to_native(staged)
        if consts:
            problem = f"A jaxpr that is a parameter of {primitive} cannot have constants."
            raise TypeError(explain(problem, "Pass them as operands."))
        return jaxpr

    def accept_any(*args: Value, **params: Any) -> Any:
        if accept is None:
            return primitive.bind(*args, **_map_jaxprs(without_constants, params))
        return accept(*args, **_map_jaxprs(to_native, params))

    def translate(count: int, **params: Any) -> dict[str, Any]:
        params = _map_jaxprs(show_closed, params)
        return more(count, **params) if more else params

    primitive.translate = translate
    takes_jax_parameters(
        primitive, lambda params: lacks_keys(params) and _have_native_jaxprs(params), accept_any
    )


class UnspecifiedValue(Constant):
    """In the parameters of `jit`, a sharding that is left to the compiler."""

    def __repr__(self) -> str:
        return "UnspecifiedValue"


UNSPECIFIED = UnspecifiedValue()


def _jit_parameters(count, *, jaxpr, name):
    results = len(jaxpr.out_avals)
    return {
        "jaxpr": jaxpr,
        "in_shardings": (UNSPECIFIED,) * count,
        "out_shardings": (UNSPECIFIED,) * results,
        "in_layouts": (None,) * count,
        "out_layouts": (None,) * results,
        "donated_invars": (False,) * count,
        "ctx_mesh": None,
        "name": name,
        "keep_unused": False,
        "inline": False,
        "compiler_options_kvs": (),
    }


def _placed(values: Sequence[Value], shardings: Sequence[Any]) -> list[Value]:
    if not any(isinstance(x, Sharding) for x in shardings):
        return list(values)
    return [
        with_sharding_constraint(x, where) if isinstance(where, Sharding) else x
        for x, where in zip(values, shardings, strict=True)
    ]


def _accept_jit(*args, jaxpr, name, in_shardings=(), out_shardings=(), **hints):
    operands = [*jaxpr.consts, *_placed(args, in_shardings)]
    return _placed(jit_p.bind(*operands, jaxpr=jaxpr.jaxpr, name=name), out_shardings)


def _accept_closed_call(*args, jaxpr=None, call_jaxpr=None, subfuns=None, **hints):
    if subfuns is not None:
        return list(subfuns[0].call_wrapped(*args))
    body = jaxpr or call_jaxpr
    return closed_call_p.bind(*body.consts, *args, jaxpr=body.jaxpr)


def _accept_remat(*args, jaxpr, prevent_cse, **params):
    prevent_cse = any(prevent_cse) if isinstance(prevent_cse, tuple) else prevent_cse
    return remat_p.bind(*jaxpr.consts, *args, jaxpr=jaxpr.jaxpr, prevent_cse=prevent_cse, **params)


def _accept_scan(*args, jaxpr, num_consts, linear=None, _split_transpose=False, **params):
    count = len(jaxpr.consts) + num_consts
    return scan_p.bind(*jaxpr.consts, *args, jaxpr=jaxpr.jaxpr, num_consts=count, **params)


def _accept_while(*args, cond_jaxpr, cond_nconsts, body_jaxpr, body_nconsts):
    return while_p.bind(
        *cond_jaxpr.consts,
        *args[:cond_nconsts],
        *body_jaxpr.consts,
        *args[cond_nconsts:],
        cond_jaxpr=cond_jaxpr.jaxpr,
        cond_nconsts=len(cond_jaxpr.consts) + cond_nconsts,
        body_jaxpr=body_jaxpr.jaxpr,
        body_nconsts=len(body_jaxpr.consts) + body_nconsts,
    )


def _accept_cond(index, *args, branches, **hints):
    """Every branch takes the constants of all."""
    consts = [x for branch in branches for x in branch.consts]
    avals, start, widened = [get_aval(x) for x in consts], 0, []
    for jaxpr, own in branches:
        count = len(own)
        shared = [*avals[:start], *range(count), *avals[start + count :]]
        layout = (*shared, *range(count, count + len(args)))
        widened.append(rearrange_inputs(jaxpr, layout) if consts else jaxpr)
        start += count
    return cond_p.bind(index, *consts, *args, branches=tuple(widened))


carries_jaxprs(jit_p, _accept_jit, "in_shardings inline donated_invars", _jit_parameters)
carries_jaxprs(
    closed_call_p,
    _accept_closed_call,
    "call_jaxpr subfuns",
    lambda count, *, jaxpr: {"call_jaxpr": jaxpr},
)
carries_jaxprs(
    remat_p, _accept_remat, more=lambda count, *, jaxpr, **params: {"jaxpr": jaxpr.jaxpr} | params
)
carries_jaxprs(scan_p, _accept_scan, "linear")
carries_jaxprs(while_p, _accept_while)
carries_jaxprs(cond_p, _accept_cond, "branches_platforms linear")


def as_wrapped(body: Any) -> WrappedFun:
    if isinstance(body, Jaxpr):
        body = ClosedJaxpr(body)
    if isinstance(body, ClosedJaxpr):
        return WrappedFun(functools.partial(eval_jaxpr, body.jaxpr, body.consts))
    return WrappedFun(body)


@operation
def _staged_call(*args: Value, primitive: Primitive, jaxpr: ClosedJaxpr, params: Any) -> Any:
    return Staged(jaxpr, [])(*args)


@spelling_of(_staged_call)
def _(*args: Value, primitive: Primitive, jaxpr: ClosedJaxpr, params: Any) -> Any:
    shown = params | {"call_jaxpr": show_closed(jaxpr).jaxpr}
    return primitive.bind(*args, **primitive.get_bind_params(shown))


class CallPrimitive(Primitive):
    """A call of `subfuns[0]`. Only foreign traces and readers of jaxprs tell it from its body."""

    multiple_results = call_primitive = True

    def bind(self, *args: Value, **params: Any) -> Any:
        if "subfuns" not in params:
            body = params.pop("jaxpr", None)
            params = self.get_bind_params(params if body is None else params | {"call_jaxpr": body})
        return current_trace().process_jax(self, args, params)

    def accept(self, *args: Value, subfuns: Any, **params: Any) -> Any:
        if not current_trace().follows_operations:
            return list(subfuns[0].call_wrapped(*args))
        jaxpr, consts = stage(subfuns[0].call_wrapped, [get_aval(x) for x in args])
        return _staged_call(*consts, *args, primitive=self, jaxpr=jaxpr, params=params)

    def hand_to(self, trace: Trace, args: Sequence[Value], params: dict[str, Any]) -> Any:
        rest = {key: x for key, x in params.items() if key != "subfuns"}
        return trace.process_call(self, params["subfuns"][0], args, rest)

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        rest = {key: x for key, x in params.items() if key != "call_jaxpr"}
        return rest | {"subfuns": Subfunctions([as_wrapped(params["call_jaxpr"])], params)}

    def abstract_eval(self, *avals: Any, call_jaxpr: Any, **params: Any) -> Any:  # type: ignore[override]
        return call_jaxpr.out_avals, call_jaxpr.effects


def call_impl(f: WrappedFun, *args: Value, **params: Any) -> Any:
    """Call `f`. The parameters are the primitive's, and not the function's."""
    return f.call_wrapped(*args)


call_p = CallPrimitive("call")


class Subfunctions(tuple[WrappedFun, ...]):
    """The functions that `bind` takes, with the parameters of the equation that they came from."""

    params: dict[str, Any]

    def __new__(cls, functions: Sequence[WrappedFun], params: dict[str, Any]) -> Subfunctions:
        self = super().__new__(cls, functions)
        self.params = params
        return self
