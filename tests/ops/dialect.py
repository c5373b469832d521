"""Interpreters as other packages write them, and a jaxpr as source text that JAX can run."""

import enum
import itertools

import numpy as np

import spile as jax
from spile.extend import core


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def rebuilt(jaxpr):
    """A copy of every equation, so that nothing leads back to what was traced."""
    if isinstance(jaxpr, core.ClosedJaxpr):
        return jaxpr.map_jaxpr(rebuilt)
    if type(jaxpr) is tuple:
        return tuple(map(rebuilt, jaxpr))
    if not isinstance(jaxpr, core.Jaxpr):
        return jaxpr
    eqns = [
        eqn.replace(params={key: rebuilt(x) for key, x in eqn.params.items()}) for eqn in jaxpr.eqns
    ]
    return jaxpr.replace(eqns=eqns)


class Forwarding(jax.core.Trace):
    """Notes each primitive, and binds it under the trace that was current."""

    def __init__(self, outer):
        super().__init__()
        self.outer, self.seen = outer, []

    def process_primitive(self, primitive, args, params):
        self.seen.append((primitive, params))
        return primitive.bind_with_trace(self.outer, args, None, params)

    def process_custom_jvp_call(self, primitive, fun, jvp, args, **params):
        return self.process_primitive(primitive, args, params | {"subfuns": _disguised(fun, jvp)})

    def process_custom_vjp_call(self, primitive, fun, fwd, bwd, args, **params):
        subfuns = _disguised(fun, fwd, bwd)
        return self.process_primitive(primitive, args, params | {"subfuns": subfuns})

    def process_call(self, primitive, fun, args, params):
        return self.process_primitive(primitive, args, params | {"subfuns": (fun,)})


def _disguised(*functions):
    identity = jax.extend.linear_util.transformation2(lambda f, *args: f(*args))
    return tuple(map(identity, functions))


def forwarded(function, seen=None):
    def run(*args, **kwargs):
        with core.take_current_trace() as outer, core.set_current_trace(trace := Forwarding(outer)):
            trace.seen = [] if seen is None else seen
            return function(*args, **kwargs)

    return run


class Untranslatable(Exception):
    """The jaxpr holds one of the primitives in `DIFFERENT`."""


# These have spile's own parameters, which docs/compatibility.md says, or a function among them.
DIFFERENT = {"custom_linear_solve", "linear_call", "device_put", "reduce"}
_INLINED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_PRELUDE = """
from jax._src import core
from jax._src.lax import linalg
from jax._src.random import core as keys, prng
from jax.extend.core import primitives
from jax.extend.random import threefry_prng_impl
modules = [linalg, keys, prng, primitives, lax]
P = {x.name: x for m in modules for x in vars(m).values() if isinstance(x, core.Primitive)}
T = jax.ShapeDtypeStruct
def bind(name, /, *args, **params):
    result = P[name].bind(*args, **params)
    return result if P[name].multiple_results else [result]
"""


def as_source(closed, names):
    """Statements that bind each equation under JAX, and end in the list of results."""
    lines, numbers = [_PRELUDE], itertools.count()

    def dtype(x):
        return "jax.random.key(0).dtype" if "key" in str(x) else f"jnp.dtype('{np.dtype(x).name}')"

    def array(x):
        if "key" in str(x.dtype):
            return f"jax.random.wrap_key_data({array(jax.random.key_data(x))})"
        data = np.asarray(jax.numpy.asarray(x))
        return f"np.frombuffer({data.tobytes()!r}, {dtype(data.dtype)}).reshape({data.shape})"

    def parameter(x, indent):
        if isinstance(x, (core.Jaxpr, core.ClosedJaxpr)):
            types = ", ".join(f"T({a.shape}, {dtype(a.dtype)})" for a in x.in_avals)
            closed = f"jax.make_jaxpr({function(x, indent)})({types})"
            return closed if isinstance(x, core.ClosedJaxpr) else f"{closed}.jaxpr"
        if hasattr(x, "key_shape"):
            return "threefry_prng_impl"
        if isinstance(x, core.Primitive):
            return f"P[{x.name!r}]"
        if isinstance(x, enum.Enum):
            return f"lax.{type(x).__name__}.{x.name}"
        if isinstance(x, (tuple, list)):
            items = "".join(f"{parameter(item, indent)}, " for item in x)
            return f"lax.{type(x).__name__}({items})" if hasattr(x, "_fields") else f"({items})"
        if isinstance(x, np.dtype):
            return dtype(x)
        if isinstance(x, (float, complex)):
            return f"{type(x).__name__}('{x}')"
        if x is None or isinstance(x, (int, np.integer, str)):
            return repr(x)
        raise TypeError(f"JAX has no parameter such as {x!r}")

    def function(jaxpr, indent):
        name, inner = f"f{next(numbers)}", indent + " "
        env = {var: f"v{next(numbers)}" for var in (*jaxpr.constvars, *jaxpr.invars)}
        read = lambda xs: "".join(f"{env[x] if x in env else array(x.val)}, " for x in xs)
        lines.append(f"{indent}def {name}({', '.join(env.values())}):")
        for eqn in jaxpr.eqns:
            if eqn.primitive.name in DIFFERENT or eqn.params.keys() == {"pivoting"}:
                raise Untranslatable(eqn.primitive.name)
            if key := _INLINED.get(eqn.primitive.name):
                call = f"{function(eqn.params[key], inner)}({read(eqn.invars)})"
            else:
                params = ", ".join(f"{k}={parameter(x, inner)}" for k, x in eqn.params.items())
                call = f"bind({eqn.primitive.name!r}, {read(eqn.invars)}{params})"
            env |= {var: f"v{next(numbers)}" for var in eqn.outvars}
            lines.append(f"{inner}[{read(eqn.outvars)}] = {call}")
        lines.append(f"{inner}return [{read(jaxpr.outvars)}]")
        return name

    main = function(closed.jaxpr, "")
    return "\n".join([*lines, f"{main}({', '.join([*map(array, closed.consts), *names])})"])
