"""The tables of rules as other packages see them: the rules in them take JAX's parameters."""

from __future__ import annotations

import functools
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any

from spile._impl.api.protocol.equations import JaxprEqn
from spile._impl.base.pickling import Constant
from spile._impl.ir.jaxpr import Equation
from spile._impl.trace import rules
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.transforms.batching import batch_call
from spile._impl.transforms.forms import stage
from spile._impl.transforms.jvp import jvp_call
from spile._impl.transforms.masks import chosen, merge, others
from spile._impl.transforms.transpose import linear_mask, spread_cotangents, transpose_jaxpr


def _listed(primitive: Primitive, result: Any) -> list[Any]:
    return list(result) if primitive.multiple_results else [result]


def _unlisted(primitive: Primitive, groups: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    return tuple(group if primitive.multiple_results else group[0] for group in groups)


def _flat(primitive: Primitive, params: dict[str, Any]) -> Rule:
    return lambda *args: _listed(primitive, primitive.bind(*args, **params))


def _derived_jvp(primitive: Primitive, primals: Any, tangents: Any, /, **params: Any) -> Any:
    return _unlisted(primitive, jvp_call(_flat(primitive, params), primals, tangents))


def _derived_batch(
    primitive: Primitive, axis_data: Any, args: Any, axes: Any, /, **params: Any
) -> Any:
    return _unlisted(primitive, batch_call(_flat(primitive, params), axis_data, args, axes))


def _derived_transpose(primitive: Primitive, cotangent: Any, /, *args: Value, **params: Any) -> Any:
    linear, function = linear_mask(args), _flat(primitive, params)
    known, avals = others(args, linear), [x.aval for x in chosen(args, linear)]
    jaxpr, consts = stage(lambda *xs: function(*merge(linear, xs, known)), avals)
    cotangents = [instantiate_zeros(x) for x in _listed(primitive, cotangent)]
    mask = (False,) * len(consts) + (True,) * len(avals)
    transposed, nonzero = transpose_jaxpr(
        jaxpr, mask, (True,) * len(cotangents), (True,) * len(avals), True
    )
    return spread_cotangents(linear, nonzero, transposed(*consts, *cotangents))


class RuleTable(MutableMapping[Primitive, Rule], Constant):
    """A view of a table of native rules.

    Where a primitive's parameters are the same in both dialects, so is its rule. Otherwise the rule
    is derived, by transforming what binding the primitive does.
    """

    def __init__(self, native: dict[Primitive, Rule], derived: Rule) -> None:
        self._native, self._derived = native, derived

    def __getitem__(self, primitive: Primitive) -> Rule:
        if getattr(primitive, "accept", None) is None:
            return self._native[primitive]
        derived = functools.partial(self._derived, primitive)
        if not hasattr(primitive, "are_native"):
            return self._native.get(primitive, derived)
        native, hints = self._native[primitive], getattr(primitive, "hints", {})

        def rule(*args: Any, **params: Any) -> Any:
            own = {key: x for key, x in params.items() if key not in hints or x is not hints[key]}
            is_native = primitive.are_native(own)
            return native(*args, **own) if is_native else derived(*args, **params)

        vars(rule)["native"] = native
        return rule

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        self._native[primitive] = getattr(rule, "native", rule)

    def __delitem__(self, primitive: Primitive) -> None:
        del self._native[primitive]

    def __iter__(self) -> Iterator[Primitive]:
        return iter(self._native)

    def __len__(self) -> int:
        return len(self._native)

    def copy(self) -> dict[Primitive, Rule]:
        return dict(self)


primitive_jvps = RuleTable(rules.primitive_jvps, _derived_jvp)
primitive_transposes = RuleTable(rules.primitive_transposes, _derived_transpose)
fancy_primitive_batchers = RuleTable(rules.fancy_primitive_batchers, _derived_batch)


class _PruningTable(dict[Primitive, Rule], Constant):
    """Rules `(used_outputs, eqn) -> (used_inputs, new eqn or None)`, for foreign primitives."""

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        def prune(eqn: Equation, used: Sequence[bool]) -> Equation:
            fields = eqn.__getstate__()[1]
            new = rule(list(used), JaxprEqn(**fields))[1] or eqn
            return type(eqn)(**new.__getstate__()[1])

        super().__setitem__(primitive, rule)
        primitive.prune = prune


dce_rules = _PruningTable()
