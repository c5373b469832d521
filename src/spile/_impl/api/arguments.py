"""Picking a function's arguments apart: by position, into leaves, and by name for messages."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from spile._impl.base.pytrees.paths import keystr, prefix_errors, tree_leaves_with_path
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.trace.core import Value
from spile._impl.trace.mutable import classes
from spile._impl.transforms.tracing import function_name
from spile._native import PyTreeDef, flatten

Function = Callable[..., Any]
Params = ParamSpec("Params")
Result = TypeVar("Result")
Argnums = int | Sequence[int]
Argnames = str | Iterable[str]


def wraps(wrapper: Any, function: Function) -> Any:
    """Give `wrapper` the name, documentation, signature and attributes of `function`."""
    if type(function) is FunctionType:
        for name, value in vars(function).items():
            if not hasattr(type(wrapper), name):
                vars(wrapper).setdefault(name, value)
    for name in functools.WRAPPER_ASSIGNMENTS:
        # A callable object may lack any of these, or hold something else under its name.
        try:
            setattr(wrapper, name, getattr(function, name))
        except (AttributeError, TypeError):
            pass
    wrapper.__wrapped__ = function
    if not isinstance(getattr(function, "__name__", None), str):
        wrapper.__name__ = function_name(function)
    return wrapper


def as_positions(argnums: Argnums | None) -> tuple[int, ...]:
    if argnums is None:
        return ()
    return tuple(map(operator.index, argnums if isinstance(argnums, Iterable) else [argnums]))


def as_names(argnames: Argnames | None) -> tuple[str, ...]:
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    if not all(isinstance(name, str) for name in names):
        problem = f"Argument names must be strings, and got {names}."
        raise TypeError(explain(problem, "Give positions through the option that ends in argnums."))
    return names


def signature_of(function: Function) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def resolve_arguments(
    function: Function, role: str, argnums: Argnums | None, argnames: Argnames | None
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The positions and names of the chosen parameters. If only one is given, it implies both."""
    positions, names = as_positions(argnums), as_names(argnames)
    signature = signature_of(function) if positions or names else None
    if signature is None:
        return positions, names
    parameters = list(signature.parameters.values())
    kinds = {p.kind for p in parameters}
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    keywords = {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    fix = f"The signature is {function_name(function)}{signature}."
    if inspect.Parameter.VAR_POSITIONAL not in kinds and any(
        not -count <= i < count for i in positions
    ):
        problem = f"{role}_argnums={positions} is out of range for {count} positional arguments."
        raise ValueError(explain(problem, fix))
    if inspect.Parameter.VAR_KEYWORD not in kinds and not keywords.issuperset(names):
        problem = f"{role}_argnames has invalid names: {sorted(set(names) - keywords)}."
        raise ValueError(explain(problem, fix))
    either = [(i, p.name) for i, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD]
    if argnames is None:
        names = tuple(name for i, name in either if i in positions)
    elif argnums is None:
        positions = tuple(i for i, name in either if name in names)
    return positions, names


def as_positional(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """The arguments of a call, defaults included, all by position."""
    signature = signature_of(function)
    if signature is not None:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, {name: kwargs[name] for name in bound.kwargs if name in kwargs}
    if kwargs:
        problem = f"The keyword arguments {sorted(kwargs)} could not be resolved to positions."
        raise TypeError(explain(problem, "Make them ordinary parameters, or close over them."))
    return args


def restrict(
    function: Function, args: Sequence[Any], positions: Sequence[int], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`function` of the arguments at `positions` alone, and the values of those."""

    def restricted(*free: Any) -> Any:
        full = list(args)
        for position, x in zip(positions, free, strict=True):
            full[position] = x
        return function(*full, **kwargs)

    return restricted, [args[position] for position in positions]


@dataclasses.dataclass(frozen=True)
class StaticArguments:
    """Calls a function with these values among its other arguments. Part of a trace's key."""

    positional: tuple[tuple[int, type, Any], ...]  # The type tells 1 from 1.0 and True.
    keywords: tuple[tuple[str, type, Any], ...]

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        full = list(args)
        for position, _, value in self.positional:
            full.insert(position, value)
        return function(*full, **kwargs, **{name: value for name, _, value in self.keywords})


NO_STATICS = StaticArguments((), ())


class CallArguments(NamedTuple):
    """The arguments of one call: the leaves of `(dynamic args, dynamic kwargs)`, and the rest."""

    leaves: list[Value]
    tree: PyTreeDef
    statics: StaticArguments

    def leaf_names(self, function: Function) -> list[str]:
        """For example `params['w']`."""
        signature = signature_of(function)
        parameters = signature.parameters.values() if signature else ()
        known = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        args, kwargs = self.tree.unflatten(range(self.tree.num_leaves))
        positional = zip(self.dynamic_positions(), args, strict=True)
        named = [
            (known[i] if i < len(known) else f"args[{i - len(known)}]", x) for i, x in positional
        ]
        return [
            name for label, x in named + sorted(kwargs.items()) for name in leaf_names(label, x)
        ]

    def dynamic_positions(self) -> list[int]:
        static = {position for position, _, _ in self.statics.positional}
        count = len(self.tree.children()[0].children()) + len(static)
        return [position for position in range(count) if position not in static]

    def avals(self, function: Function, type_of: Function = get_aval) -> list[ShapedArray]:
        types: dict[type, Function] = classes
        try:
            return [types.get(type(x), type_of)(x) for x in self.leaves]
        except TypeError:
            for name, x in zip(self.leaf_names(function), self.leaves, strict=True):
                _require_array(function, name, x, type_of)
            raise


def _require_array(function: Function, name: str, x: Any, type_of: Function) -> None:
    try:
        type_of(x)
    except TypeError:
        problem = (
            f"Error interpreting argument {name} of {function_name(function)} as an "
            "abstract array: "
            f"{x!r:.200} of type {type(x)} is not a valid JAX type."
        )
        raise TypeError(
            explain(problem, "Pass an array, or mark the argument as static.")
        ) from None


def leaf_names(label: str, tree: Any) -> list[str]:
    return [label + keystr(path) for path, _ in tree_leaves_with_path(tree)]


def split_call(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static_positions: Sequence[int] = (),
    static_names: Sequence[str] = (),
) -> CallArguments:
    if not static_positions and not static_names:
        return CallArguments(*flatten((args, kwargs)), NO_STATICS)
    static = [i in static_positions or i - len(args) in static_positions for i in range(len(args))]
    statics = StaticArguments(
        tuple((i, type(x), x) for i, x in enumerate(args) if static[i]),
        tuple(
            (name, type(kwargs[name]), kwargs[name])
            for name in sorted(kwargs)
            if name in static_names
        ),
    )
    args = tuple(x for i, x in enumerate(args) if not static[i])
    kwargs = {name: x for name, x in kwargs.items() if name not in static_names}
    return CallArguments(*flatten((args, kwargs)), statics)


def require_hashable(function: Function, statics: StaticArguments) -> None:
    for place, kind, value in (*statics.positional, *statics.keywords):
        try:
            hash(value)
        except TypeError as error:
            problem = (
                f"Non-hashable static arguments are not supported, and argument {place!r} of "
                f"{function_name(function)} is a {kind}."
            )
            raise ValueError(explain(problem, "Use a tuple or a frozen dataclass.")) from error


def spread_prefix(prefix: Any, tree: PyTreeDef, label: str) -> list[Any]:
    """For each leaf of `tree`, the entry of `prefix` above it, which may be None."""
    entries, prefix_tree = flatten(prefix, lambda x: x is None)
    if prefix_tree.num_nodes == 1 and entries:
        return entries * tree.num_leaves
    value = tree.unflatten([object()] * tree.num_leaves)
    try:
        subtrees = prefix_tree.flatten_up_to(value)
    except ValueError:
        places = prefix_errors(prefix, value, lambda x: x is None)[:1]
        problem = (
            f"{label} specification must be a tree prefix of the corresponding value, "
            f"got specification {prefix} for value tree {tree}."
        ) + "".join(f" {error(label)}" for error in places)
        raise ValueError(explain(problem, "Use the same containers in both.")) from None
    return [entry for entry, sub in zip(entries, subtrees, strict=True) for _ in flatten(sub)[0]]


def type_differences(
    label: str, tree: PyTreeDef, first: Sequence[Any], second: Sequence[Any], text: str
) -> str:
    """A line of `text` for each leaf whose two types differ."""
    names = leaf_names(label, tree.unflatten(range(tree.num_leaves)))
    triples = zip(names, first, second, strict=True)
    return "\n".join(
        text.format(n, a.str_short(), b.str_short()) for n, a, b in triples if not a.matches(b)
    )
