"""`mask`: running a function on padded arrays as if they were shorter.

The function is traced with a symbolic dimension for each logical size. Its jaxpr is then replayed
on the padded arrays, with a neutral element in the padding wherever such an axis is reduced.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from spile._impl.api.arguments import Function, wraps
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Literal, Operand
from spile._impl.ir.sizes import Atom, Poly, Size
from spile._impl.ops.callbacks.tap import outside_call_p, require_tap, retap, tap_dependency_p
from spile._impl.ops.calls.custom import custom_jvp_call_p
from spile._impl.ops.calls.identity import name_p
from spile._impl.ops.compare import select
from spile._impl.ops.convert import convert_element_type, dimension_value_p
from spile._impl.ops.dot import dot_general_p
from spile._impl.ops.reductions import highest, lowest
from spile._impl.ops.shape import broadcasted_iota, filled, iota_p
from spile._impl.trace.basic import broadcast_in_dim_p, reshape_p, transpose_p
from spile._impl.trace.core import Value, on_behalf_of, to_array
from spile._impl.trace.rules import Zero
from spile._impl.transforms.forms import stage
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import chosen, cut
from spile._impl.transforms.tracing import trace_function
from spile._impl.transforms.transpose import fill_zeros
from spile._native import flatten

_NEUTRAL: dict[str, Function] = {
    "add": lambda dtype: 0,
    "mul": lambda dtype: 1,
    "max": lowest,
    "min": highest,
    "or": lambda dtype: 0,
    "and": lambda dtype: True if dtype == dtypes.bool_ else ~dtype.type(0),
}
_KEEP_POSITIONS = {broadcast_in_dim_p, transpose_p, iota_p, name_p, tap_dependency_p}


class _Masking(NamedTuple):
    padded: dict[Atom, int]
    logical: dict[Atom, Value]

    def replay(self, closed: ClosedJaxpr, *args: Value) -> list[Value]:
        env: dict[Operand, Value] = dict(zip(closed.jaxpr.invars, args, strict=True))

        def read(operands: Sequence[Operand]) -> list[Value]:
            return [x.val if isinstance(x, Literal) else env[x] for x in operands]

        for eqn in closed.eqns:
            results = on_behalf_of(eqn, self.apply, (eqn, read(eqn.invars)), {})
            env.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results]))
        return read(closed.jaxpr.outvars)

    def apply(self, eqn: Equation, args: list[Value]) -> Any:
        primitive, params = eqn.primitive, eqn.params
        shapes = [x.aval.shape for x in (*eqn.invars, *eqn.outvars)]
        if primitive is dimension_value_p:
            return convert_element_type(self.logical_size(params["size"]), params["dtype"], True)
        if primitive.is_call:
            return self.replay(params["jaxpr"], *args)
        if all(sizes.is_static(*shape) for shape in shapes):
            return primitive.bind(*args, **params)
        if primitive is outside_call_p:
            return self.tap(args, shapes[: len(args)], params)
        if primitive is custom_jvp_call_p:
            return self.custom_jvp(eqn, args)
        if primitive.reduction in _NEUTRAL:
            neutral = _NEUTRAL[primitive.reduction](eqn.invars[0].aval.dtype)
            args = [self.fill(args[0], shapes[0], params["axes"], neutral)]
        elif primitive is dot_general_p:
            contracted = zip(args, shapes, params["dimension_numbers"][0], strict=False)
            args = [self.fill(x, shape, axes, 0) for x, shape, axes in contracted]
        elif not (
            primitive.elementwise or primitive in _KEEP_POSITIONS or _adds_or_drops_ones(eqn)
        ):
            problem = f"Masking rule for {primitive.name} not implemented."
            raise NotImplementedError(
                explain(problem, "Use elementwise operations, reductions and dot.")
            )
        padded = {
            key: self.padded_shape(params[key]) for key in ("shape", "new_sizes") if key in params
        }
        return primitive.bind(*args, **params | padded)

    def padded_shape(self, shape: Shape) -> Shape:
        return tuple(sizes.substitute(size, self.padded) for size in shape)

    def logical_size(self, size: Size) -> Value:
        terms = sizes.terms_of(size).items()
        return sum(c * math.prod(self.logical[atom] for atom in atoms) for atoms, c in terms)

    def fill(self, x: Value, shape: Shape, axes: Sequence[int], neutral: Any) -> Value:
        for axis in axes:
            if type(shape[axis]) is Poly:
                position = broadcasted_iota(dtypes.int32, get_aval(x).shape, axis)
                x = select(position < self.logical_size(shape[axis]), x, filled(x, neutral))
        return x

    def tap(self, args: list[Value], shapes: list[Shape], params: dict[str, Any]) -> list[Value]:
        require_tap(params["identity"], "masking rules are")
        tree = params["arg_treedef"]
        logical = [tuple(map(self.logical_size, shape)) for shape in shapes]
        leaves, pair = flatten((tree.unflatten(args), tree.unflatten(logical)))
        return retap(leaves, params, ("mask",), arg_treedef=pair)[: len(args)]

    def custom_jvp(self, eqn: Equation, args: list[Value]) -> Any:
        """The logical sizes become operands, since the rule may run under another trace."""
        avals, count = [x.aval for x in eqn.invars], len(self.logical)
        padded, names = self.padded, list(self.logical)

        def replay(closed: ClosedJaxpr, logical: Sequence[Value], *args: Value) -> list[Value]:
            return _Masking(padded, dict(zip(names, logical, strict=True))).replay(closed, *args)

        def rule(primals: Any, tangents: Any) -> Any:
            nonzero, nonzero_out = nonzero_mask(tangents[count:]), list[bool]()

            def flat_rule(*xs: Value) -> list[Value]:
                results, derivatives = eqn.params["rule"](
                    xs[: len(avals)], fill_zeros(nonzero, xs[len(avals) :], avals)
                )
                nonzero_out.extend(type(t) is not Zero for t in derivatives)
                return [*results, *chosen(derivatives, nonzero_out)]

            jaxpr, consts = stage(flat_rule, avals + chosen(avals, nonzero))
            values = replay(
                jaxpr,
                primals[:count],
                *consts,
                *primals[count:],
                *chosen(tangents[count:], nonzero),
            )
            results, derivatives = cut(values, len(nonzero_out))
            return results, fill_zeros(tuple(nonzero_out), derivatives, map(get_aval, results))

        def function(*xs: Value) -> list[Value]:
            return replay(eqn.params["call_jaxpr"], xs[:count], *xs[count:])

        return eqn.primitive.bind(*self.logical.values(), *args, call_jaxpr=function, rule=rule)


def _adds_or_drops_ones(eqn: Equation) -> bool:
    if eqn.primitive is not reshape_p:
        return False
    before, after = ([n for n in x.aval.shape if n != 1] for x in (*eqn.invars, *eqn.outvars))
    return before == after


def _logical_shape(spec: str, shape: Shape) -> Shape:
    """`shape` with a symbolic dimension wherever `spec` has a name."""
    words = re.findall(r"[^\s(),]+", spec)
    fits = [word.isidentifier() or word == str(size) for word, size in zip(words, shape)]
    if len(words) != len(shape) or not all(fits):
        problem = f"The shape specification {spec!r} does not describe the shape {shape}."
        raise TypeError(explain(problem, "Give each axis a name, its size, or `_`."))
    is_named = [word.isidentifier() and word != "_" for word in words]
    return tuple(
        sizes.dimension(word) if named else n for word, n, named in zip(words, shape, is_named)
    )


def _match(specs: Any, values: Any, label: str) -> list[str]:
    (leaves, tree), expected = flatten(specs), flatten(values)[1]
    if len(leaves) != expected.num_leaves:
        problem = f"{label} has the structure {tree}, and should have {expected}."
        raise TypeError(explain(problem, "Give one shape specification for each array."))
    return leaves


def mask(fun: Function, in_shapes: Sequence[Any], out_shape: Any) -> Function:
    """A function `(padded args, logical sizes by name)` that ignores what lies in the padding.

    Each shape specification is a string such as `''`, `'n'` or `'(m, _, 3)'`. The padding of the
    result holds anything.
    """

    def masked(args: Sequence[Any], logical_sizes: Mapping[str, Any]) -> Any:
        leaves, in_tree = flatten(tuple(args))
        masking, avals = _Masking({}, {}), list[ShapedArray]()
        for x, spec in zip(leaves, _match(in_shapes, args, "in_shapes"), strict=True):
            aval = get_aval(x)
            avals.append(aval.update(_logical_shape(spec, aval.shape)))
            for size, padded in zip(avals[-1].shape, aval.shape, strict=True):
                if atom := sizes.as_atom(size):
                    if (
                        masking.padded.setdefault(atom, padded) != padded
                        or str(size) not in logical_sizes
                    ):
                        problem = (
                            f"The dimension {size} needs one padded size and one logical size."
                        )
                        raise ValueError(
                            explain(problem, "Pad its axes alike, and list it in the sizes.")
                        )
                    masking.logical[atom] = to_array(logical_sizes[str(size)])
        (jaxpr, consts), out_tree = trace_function(fun, in_tree, avals)
        for spec, aval in zip(_match(out_shape, jaxpr.out_avals, "out_shape"), jaxpr.out_avals):
            if _logical_shape(spec, masking.padded_shape(aval.shape)) != aval.shape:
                problem = (
                    f"A result has the logical shape {aval.shape}, and out_shape says {spec!r}."
                )
                raise TypeError(explain(problem, "Correct out_shape."))
        return out_tree.unflatten(masking.replay(jaxpr, *consts, *leaves))

    return wraps(masked, fun)
