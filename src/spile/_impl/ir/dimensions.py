"""Symbolic dimensions at the boundary: written as text, solved from shapes, and filled in."""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spile._impl.base.errors import InconclusiveDimensionOperation
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, Literal, Var
from spile._impl.ir.sizes import Atom, Poly, Size

Bounds = Mapping[str, tuple[float, float]]

_MOST_DEGREE, _MOST_FACTORS, _MOST_TERMS, _MOST_LETTERS = 8, 64, 256, 2000


def _within_limits(size: Size) -> Size:
    terms = sizes.terms_of(size)
    is_wide = len(terms) > _MOST_TERMS or any(len(term) > _MOST_FACTORS for term in terms)
    if is_wide or any(abs(c) >= 2**63 for c in terms.values()):
        raise SyntaxError("a size is too large, or has too many terms or factors")
    return size


def _product(*factors: Size) -> Size:
    return functools.reduce(lambda a, b: _within_limits(a * b), factors, 1)


def _divided(size: Size, divisor: Size) -> tuple[Size, Size]:
    if type(divisor) is Poly and not sizes.is_nonnegative(divisor):
        raise SyntaxError(f"the divisor {divisor} may be negative")
    return sizes.divide(size, divisor)


_OPERATORS: dict[Any, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _product,
    **dict.fromkeys([ast.FloorDiv, "floordiv"], lambda a, b: _divided(a, b)[0]),
    **dict.fromkeys([ast.Mod, "mod"], lambda a, b: _divided(a, b)[1]),
    "max": sizes.maximum,
    "min": sizes.minimum,
}


def _parse(text: str) -> ast.expr:
    if len(text) > _MOST_LETTERS or "\0" in text:
        raise SyntaxError(f"it is not a text of at most {_MOST_LETTERS} characters")
    return ast.parse(text.replace("^", "**").strip(), mode="eval").body


def _evaluate(node: ast.expr, bounds: Bounds) -> Size:
    def of(*operands: ast.expr) -> list[Size]:
        return [_within_limits(_evaluate(operand, bounds)) for operand in operands]

    match node:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.Name(id=name):
            return sizes.dimension(name, *bounds.get(name, ()))
        case ast.UnaryOp(op=ast.USub()):
            return -of(node.operand)[0]
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(n))) if n <= _MOST_DEGREE:
            return _product(*of(node.left) * n)
        case ast.BinOp() if type(node.op) in _OPERATORS:
            return _OPERATORS[type(node.op)](*of(node.left, node.right))
        case ast.Call(func=ast.Name(id=name), args=[a, b], keywords=[]) if name in _OPERATORS:
            return _OPERATORS[name](*of(a, b))
    raise SyntaxError(f"{ast.unparse(node)} is not a size")


def parse_shape(spec: str | None, bounds: Bounds, like: Sequence[Size] | None) -> Shape:
    """`_` stands for one size of `like`, and a last `...` for all the rest of them."""
    if spec is not None and not isinstance(spec, str):
        problem = f"A symbolic shape is None or a string, and this is {spec!r}."
        raise ValueError(explain(problem, 'Write it as in "b, 4".'))
    try:
        parsed = _parse("..." if spec is None else spec.strip() or "()")
        shape: list[Size] = []
        items = parsed.elts if isinstance(parsed, (ast.Tuple, ast.List)) else [parsed]
        for item in items:
            text = ast.unparse(item)
            if text not in ("_", "..."):
                shape.append(_evaluate(item, bounds))
            elif like is None or (text == "_" and len(shape) >= len(like)):
                raise SyntaxError(f"there is no known size for {text} to stand for")
            elif text == "..." and item is not items[-1]:
                raise SyntaxError("... must come last")
            else:
                shape += like[len(shape) :][: 1 if text == "_" else None]
        if None in shape or any(sizes.is_nonnegative(n) is False for n in shape):
            raise SyntaxError("a size is unknown or negative")
        if like is not None and len(shape) != len(like):
            raise SyntaxError(f"it has {len(shape)} axes where {tuple(like)} has {len(like)}")
        for size, known in zip(shape, like or (), strict=False):
            if known is not None and sizes.is_static(size, known) and size != known:
                raise SyntaxError(f"it has {size} where {tuple(like or ())} has {known}")
    except (
        SyntaxError,
        ZeroDivisionError,
        InconclusiveDimensionOperation,
        RecursionError,
    ) as error:
        problem = f"syntax error in symbolic shape {spec!r:.300}: {error.args[0]}."
        raise ValueError(explain(problem, 'Write it as in "b, 2*n + 1, _, ...".')) from None
    return tuple(shape)


def parse_constraints(constraints: Sequence[str]) -> dict[str, tuple[float, float]]:
    bounds: dict[str, tuple[float, float]] = {}
    for text in constraints:
        try:
            node = _parse(text)
        except (SyntaxError, RecursionError):
            node = ast.Constant(None)
        match node:
            case ast.Compare(ast.Name(id=name), [ast.GtE() | ast.LtE()], [ast.Constant(int(n))]):
                low, high = bounds.get(name, (1, math.inf))
                is_low = isinstance(node.ops[0], ast.GtE)
                bounds[name] = (max(low, n), high) if is_low else (low, min(high, n))
            case _:
                problem = f"The constraint {text!r} is not a bound on one dimension."
                fix = 'Write "b >= 4" or "b <= 64". For "a >= b", give the shape "b + c" to a.'
                raise ValueError(explain(problem, fix))
    return bounds


def dimensions_of(avals: Sequence[ShapedArray]) -> list[Atom]:
    return sorted({name for aval in avals for n in aval.shape for name in sizes.variables(n)})


def assumed_sizes(jaxpr: Jaxpr) -> list[Size]:
    """The jaxpr is well typed for exactly the dimensions that leave none of these negative."""
    pending, seen = [jaxpr], {jaxpr}
    with sizes.assumptions() as assumed:
        while pending:
            jaxpr = pending.pop()
            made = [var for eqn in jaxpr.eqns for var in eqn.outvars]
            sizes.assume_nonnegative(*[n for x in (*jaxpr.invars, *made) for n in x.aval.shape])
            for eqn in jaxpr.eqns:
                if rule := eqn.primitive.result_type:  # Its cache would hide what it assumes.
                    inspect.unwrap(rule)(*[x.aval for x in eqn.invars], **eqn.params)
                pending += [x.jaxpr for x in eqn.subjaxprs() if x.jaxpr not in seen]
                seen.update(x.jaxpr for x in eqn.subjaxprs())
    return list(dict.fromkeys(assumed))


def solve(declared: Sequence[ShapedArray], given: Sequence[ShapedArray]) -> dict[Atom, Size]:
    """The dimensions for which the arguments have the declared shapes. They may be symbolic too."""
    pending: list[tuple[str, Size, Size]] = []
    for number, (expected, actual) in enumerate(zip(declared, given, strict=True)):
        if expected.ndim != actual.ndim or expected.dtype != actual.dtype:
            what = "Rank" if expected.ndim != actual.ndim else "Dtype"
            problem = f"{what} mismatch for args[{number}]: expected {expected}, and got {actual}."
            raise ValueError(explain(problem, "Pass an array of that type."))
        places = [f"args[{number}].shape[{axis}]" for axis in range(actual.ndim)]
        pending += zip(places, expected.shape, actual.shape, strict=True)
    values: dict[Atom, Size] = {}
    while pending:
        before, pending = pending, [x for x in pending if not _settle(*x, values)]
        if len(pending) == len(before):
            unknown = ", ".join(sorted(set(dimensions_of(declared)) - values.keys()))
            problem = f"Cannot solve for values of dimension variables {unknown}."
            raise ValueError(explain(problem, "Make each the only unknown of some axis, linearly."))
    return values


def _settle(place: str, expected: Size, actual: Size, values: dict[Atom, Size]) -> bool:
    """Check one size, or learn a dimension from it. False if it has to wait for others."""
    unknown = sizes.variables(expected) - values.keys()
    fix = f"{place} is {actual}, and must be of the form {expected}."
    if not unknown:
        if (size := sizes.substitute(expected, values)) != actual:
            raise ValueError(explain(f"Shape mismatch for {place}: expected {size}.", fix))
        return True
    name = min(unknown)
    factor = expected.terms.get((name,), 0)
    rest = expected - factor * Poly({(name,): 1})
    if len(unknown) > 1 or name in sizes.variables(rest):
        return False
    sign = 1 if factor > 0 else -1
    value, remainder = sizes.divide(sign * (actual - sizes.substitute(rest, values)), abs(factor))
    if remainder != 0:
        raise ValueError(explain(f"Division had remainder {remainder} when finding {name}.", fix))
    low, high = sizes.bounds(value)
    if low < name.low or high > name.high:
        limit = f">= {name.low}" if low < name.low else f"<= {name.high}"
        raise ValueError(explain(f"Expected value {limit} for dimension variable {name}.", fix))
    values[name] = value
    return True


def fill_in(value: Any, values: Mapping[Atom, Size]) -> Any:
    """A size, a type, a jaxpr or a tuple of them, with the dimensions replaced.

    A jaxpr is typed afresh, so what could not be checked of the symbols is checked of the numbers.
    """

    def fill(x: Any) -> Any:
        if type(x) is Poly:
            return sizes.substitute(x, values)
        if type(x) is ShapedArray:
            return x.update(map(fill, x.shape))
        if type(x) is ClosedJaxpr:
            return fill_jaxpr(x)
        if isinstance(x, tuple):
            return getattr(x, "_make", tuple)(map(fill, x))
        return x

    @functools.cache
    def fill_jaxpr(closed: ClosedJaxpr) -> ClosedJaxpr:
        jaxpr, eqns = closed.jaxpr, []
        new: dict[Any, Any] = {v: Var(fill(v.aval)) for v in (*jaxpr.constvars, *jaxpr.invars)}

        def read(operands: Sequence[Any]) -> list[Any]:
            return [x if type(x) is Literal else new[x] for x in operands]

        for eqn in jaxpr.eqns:
            invars, params = read(eqn.invars), {key: fill(x) for key, x in eqn.params.items()}
            found = eqn.primitive.abstract_eval(*[x.aval for x in invars], **params)[0]
            avals = found if eqn.primitive.multiple_results else [found]
            if [aval.shape for aval in avals] != [fill(var.aval.shape) for var in eqn.outvars]:
                problem = f"Shape mismatch: {eqn.primitive} has other shapes when {dict(values)}."
                raise ValueError(explain(problem, "Rule these sizes out with a constraint."))
            new.update(zip(eqn.outvars, map(Var, avals), strict=True))
            eqns.append(eqn.replace(invars=invars, outvars=read(eqn.outvars), params=params))
        filled = Jaxpr(read(jaxpr.constvars), read(jaxpr.invars), read(jaxpr.outvars), eqns)
        return ClosedJaxpr(filled, closed.consts)

    return fill(value)
