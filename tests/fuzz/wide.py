"""Evaluates a jaxpr in float64, whatever its dtypes: the truth that errors are measured from.

With a random generator it also moves what each operation rounds by an ulp of the operation's own
dtype, which shows how far a few ulps carry through the rest of the program.
"""

import ml_dtypes
import numpy as np

from spile._impl.base import config, dtypes
from spile._impl.ir.jaxpr import ClosedJaxpr, Literal
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import to_array

# These depend on how a float is represented, or hold code for it, so they run in their own dtype.
NATIVE = set(
    "bitcast_convert_type nextafter convert_element_type pure_callback io_callback outside_call "
    "shard_map custom_linear_solve sized_call".split()
)
# These round nothing. The same goes for every primitive that only moves elements.
EXACT = set(
    "neg sign floor ceil round max min clamp rem select_n real imag conj complex stop_gradient "
    "reduce_max reduce_min cummax cummin optimization_barrier name pure_callback".split()
)


def widen(x):
    x = to_array(x)
    if x.dtype not in dtypes.INEXACT:
        return x
    return convert_element_type(x, np.result_type(np.float64, x.dtype.char.replace("E", "f")))


def evaluate(closed, args, rng=None, rounds_alike=False):
    """With `rounds_alike`, equal elements move the same way, so their errors add up in a sum."""
    with config.enable_x64(), config.disable_jit():  # The truth comes from NumPy alone.
        results = _Interpreter(rng, rounds_alike).run(closed, [widen(x) for x in args])
        return [np.asarray(x) for x in results]


class _Interpreter:
    def __init__(self, rng, rounds_alike):
        self.rng = rng
        self.rounds_alike = rounds_alike

    def run(self, closed, args):
        jaxpr, consts = (
            (closed.jaxpr, closed.consts) if type(closed) is ClosedJaxpr else (closed, ())
        )
        env = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*map(widen, consts), *args], strict=True)
        )

        def read(operands):
            return [widen(x.val) if type(x) is Literal else env[x] for x in operands]

        for eqn in jaxpr.eqns:
            control = getattr(self, f"run_{eqn.primitive.name}", None)
            bodies = [x for key, x in eqn.params.items() if key in ("jaxpr", "call_jaxpr")]
            if control:
                results = control(read(eqn.invars), eqn, **eqn.params)
            elif bodies and eqn.primitive.name not in NATIVE:
                results = self.run(bodies[0], read(eqn.invars))
            else:
                results = self.apply(eqn, read(eqn.invars))
            env.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def apply(self, eqn, args):
        primitive, params = eqn.primitive, dict(eqn.params)
        if primitive.name == "convert_element_type" and params["new_dtype"] in dtypes.INEXACT:
            params["new_dtype"] = widen(np.zeros((), params["new_dtype"])).dtype
        elif primitive.name in NATIVE:
            args = [convert_element_type(x, v.aval.dtype) for x, v in zip(args, eqn.invars)]
        if "preferred_element_type" in params and args[0].dtype in dtypes.INEXACT:
            params["preferred_element_type"] = None
        moves = primitive.element or params.get("combine") == "set"
        rounds = self.rng and not moves and primitive.name not in EXACT
        rounds = rounds and any(v.aval.dtype in dtypes.INEXACT for v in eqn.outvars)
        # The terms of a sum round, not only the total.
        if rounds and not primitive.elementwise and primitive.name not in NATIVE:
            args = [self.nudge(x, v.aval.dtype) for x, v in zip(args, eqn.invars)]
        results = primitive.bind(*args, **params)
        results = [widen(x) for x in (results if primitive.multiple_results else [results])]
        if not rounds:
            return results
        return [self.nudge(x, v.aval.dtype) for x, v in zip(results, eqn.outvars)]

    def nudge(self, x, dtype):
        if dtype not in dtypes.INEXACT:
            return x
        x, limits = np.asarray(x), ml_dtypes.finfo(dtype)
        ulp = np.where(np.isfinite(x), abs(x), 0) * float(limits.eps)
        ulp = np.where(x == 0, 0, np.maximum(ulp, float(limits.smallest_subnormal)))
        noise = self.rng.uniform(-1.5, 1.5, (2, *x.shape))
        if self.rounds_alike:
            _, kinds = np.unique(x, return_inverse=True)
            noise = noise.reshape(2, -1)[:, kinds.reshape(x.shape)]
        step = ulp * (noise[0] + 1j * noise[1] if dtype in dtypes.COMPLEXES else noise[0])
        return to_array(np.where(ulp == 0, x, x + step))

    def run_reduce_sum(self, args, eqn, *, axes):
        """In long doubles, or a float64 reference would be measured against itself."""
        (x,), dtype = args, eqn.outvars[0].aval.dtype
        if dtype not in dtypes.INEXACT or self.rng:
            return self.apply(eqn, args)
        total = np.sum(np.asarray(x), axes, np.result_type(x.dtype, np.longdouble))
        return [to_array(np.asarray(total, x.dtype))]

    def run_scatter(self, args, eqn, **params):
        """Sums into one element are in long doubles too."""
        if params["combine"] != "add" or args[0].dtype not in dtypes.INEXACT or self.rng:
            return self.apply(eqn, args)
        operand, updates, *starts = map(np.asarray, args)
        longer = [x.astype(np.result_type(x.dtype, np.longdouble)) for x in (operand, updates)]
        total = eqn.primitive.reference(*longer, *starts, **params)
        return [to_array(total.astype(operand.dtype))]

    def run_cond(self, args, eqn, *, branches):
        return self.run(branches[int(args[0])], args[1:])

    def run_while(self, args, eqn, *, cond_jaxpr, body_jaxpr, cond_nconsts, body_nconsts, **_):
        tested, args = args[:cond_nconsts], args[cond_nconsts:]
        constants, carry = args[:body_nconsts], args[body_nconsts:]
        while (going := np.asarray(*self.run(cond_jaxpr, tested + carry))).any():
            carry = [
                to_array(np.where(going.T, np.asarray(new).T, np.asarray(old).T).T)
                for new, old in zip(self.run(body_jaxpr, constants + carry), carry)
            ]
        return carry

    def run_scan(self, args, eqn, *, jaxpr, num_consts, num_carry, length, reverse, **_):
        constants, args = args[:num_consts], args[num_consts:]
        carry, rows = args[:num_carry], args[num_carry:]
        stacks = [
            np.array(widen(np.zeros(v.aval.shape, v.aval.dtype))) for v in eqn.outvars[num_carry:]
        ]
        for step in reversed(range(length)) if reverse else range(length):
            results = self.run(jaxpr, constants + carry + [x[step] for x in rows])
            carry = results[:num_carry]
            for stack, result in zip(stacks, results[num_carry:]):
                stack[step] = result
        return carry + [to_array(stack) for stack in stacks]
