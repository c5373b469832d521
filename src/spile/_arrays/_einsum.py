"""Einstein summation, as a sequence of pairwise contractions."""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._arrays._dtypes import result_type
from spile._arrays._matrices import diagonal
from spile._arrays._operands import promote, reject_out, strong
from spile._arrays._reductions import sum
from spile._impl.base.array_types import DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.arguments import requested_dtype
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.dot import dot_general
from spile._impl.ops.precision import PrecisionLike
from spile._impl.ops.shape import squeeze
from spile._impl.trace.basic import transpose, without
from spile._impl.trace.core import Value
from spile._native import Array

# A label is a letter or a user's number. The axes of an ellipsis count back from -1.
Labels = tuple[Any, ...]


class Term(NamedTuple):
    array: Value
    labels: Labels


def _bad(problem: str) -> ValueError:
    return ValueError(explain(f"einsum: {problem}", "Check the subscripts against the shapes."))


def _letters(text: str) -> list[Any]:
    if not re.fullmatch(r"[^.>\-]*(\.\.\.)?[^.>\-]*", text):
        raise _bad(f"cannot read the subscripts {text!r}.")
    return [Ellipsis if letter == "." else letter for letter in text.replace("...", ".")]


def _with_ellipsis(labels: Sequence[Any], count: int) -> Labels:
    return tuple(
        x for label in labels for x in (range(-count, 0) if label is Ellipsis else [label])
    )


def _parse(arguments: Sequence[Any]) -> tuple[list[Term], Labels]:
    if isinstance(arguments[0], str):
        left, arrow, right = arguments[0].replace(" ", "").partition("->")
        arrays, inputs = arguments[1:], [_letters(text) for text in left.split(",")]
        output = _letters(right) if arrow else None
    else:
        paired = len(arguments) // 2 * 2
        arrays, inputs = arguments[:paired:2], [list(x) for x in arguments[1::2]]
        output = list(arguments[-1]) if len(arguments) > paired else None
    if len(arrays) != len(inputs):
        raise _bad(f"{len(inputs)} subscripts were given for {len(arrays)} operands.")
    terms, widest = [], 0
    for array, labels in zip(promote("einsum", *arrays), inputs, strict=True):
        spare = max(array.ndim - len(labels) + 1, 0) if Ellipsis in labels else 0
        terms.append(Term(array, _with_ellipsis(labels, spare)))
        widest = max(widest, spare)
        if len(terms[-1].labels) != array.ndim:
            raise _bad(f"the subscripts {labels} do not fit an operand of shape {array.shape}.")
    uses = collections.Counter(
        label for labels in inputs for label in labels if label is not Ellipsis
    )
    if output is None:
        output = [Ellipsis, *sorted(label for label, count in uses.items() if count == 1)]
    elif len(set(output)) != len(output) or not set(output) <= {Ellipsis, *uses}:
        raise _bad(f"the result's subscripts {output} must be distinct, and appear in an operand.")
    return terms, _with_ellipsis(output, widest)


def _label_sizes(terms: Sequence[Term]) -> dict[Any, Size]:
    sizes: dict[Any, Size] = {}
    for term in terms:
        for label, size in zip(term.labels, term.array.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise _bad(f"{label!r} has the sizes {sizes[label]} and {size}.")
    return sizes


def _tidy(term: Term, sizes: dict[Any, Size]) -> Term:
    """Drop the axes that are broadcast, and take the diagonal of each repeated label."""
    array, labels = term
    stretched = [d for d, label in enumerate(labels) if array.shape[d] != sizes[label]]
    array, labels = squeeze(array, stretched), without(labels, stretched)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [d for d, label in enumerate(labels) if label == repeated[0]][:2]
        array, labels = diagonal(array, 0, *pair), (*without(labels, pair), repeated[0])
    return Term(array, labels)


def _sum_out(term: Term, needed: set[Any], dtype: Any) -> Term:
    axes = [d for d, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return Term(sum(term.array, axes, dtype, promote_integers=False), without(term.labels, axes))


def _contract(
    x: Term, y: Term, needed: set[Any], output: Labels, dtype: Any, product: Callable[..., Value]
) -> Term:
    x, y = _sum_out(x, needed | set(y.labels), dtype), _sum_out(y, needed | set(x.labels), dtype)
    batch = [label for label in x.labels if label in y.labels and label in needed]
    summed = [label for label in x.labels if label in y.labels and label not in needed]
    own_x, own_y = ([label for label in t.labels if label not in batch + summed] for t in (x, y))
    if (*batch, *own_y, *own_x) == output:
        x, y, own_x, own_y = y, x, own_y, own_x
    numbers = tuple(
        tuple(tuple(map(t.labels.index, group)) for t in (x, y)) for group in (summed, batch)
    )
    return Term(product(x.array, y.array, numbers), (*batch, *own_x, *own_y))


def _order(terms: Sequence[Term], output: Labels, sizes: dict[Any, Size], optimize: Any) -> Any:
    """Groups of positions in the list of terms. Each is replaced by its product, at the end."""
    if len(terms) <= 2 or optimize is False:
        return [tuple(range(len(terms)))]
    import opt_einsum

    letters = {label: opt_einsum.get_symbol(number) for number, label in enumerate(sizes)}
    *inputs, result = (
        "".join(letters[x] for x in labels) for labels in [*(t.labels for t in terms), output]
    )
    shapes = [tuple(sizes[x] if is_static(sizes[x]) else 8 for x in t.labels) for t in terms]
    optimize = "optimal" if optimize is True else optimize
    return opt_einsum.contract_path(
        f"{','.join(inputs)}->{result}", *shapes, shapes=True, optimize=optimize
    )[0]


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: None = None,
    optimize: Any = "auto",
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    _dot_general: Callable[..., Value] = dot_general,
    out_sharding: Any = None,
) -> Array:
    """Multiply arrays with named axes, and sum over the names that the result does not have.

    Args:
        subscripts: A text such as "ij,jk->ik", with a letter for each axis. `...` stands for any
            other axes. Without "->", the result has the letters that occur once, in alphabetical
            order.
        *operands: The arrays.
        out: Must be None, since arrays are immutable.
        optimize: How to choose the order of the products: a strategy of `opt_einsum`, or a path.
        precision: On the CPU the product always has full precision, unless this is a
            `DotAlgorithm`, which rounds the factors.
        preferred_element_type: The dtype in which to add up, and that of the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the axes that follow "->".

    Examples:
        >>> x = jnp.array([[1, 2], [3, 4]])
        >>> jnp.einsum("ij,ij->i", x, x)
        Array([ 5, 25], dtype=int32)
    """
    reject_out("einsum", out)
    terms, output = _parse([subscripts, *operands])
    dtype, sizes = requested_dtype(preferred_element_type), _label_sizes(terms)
    is_weak = all(term.array.weak_type for term in terms)
    terms = [_tidy(term, sizes) for term in terms]

    def product(x: Value, y: Value, numbers: Any) -> Value:
        # A function of the caller's may narrow the operands, so it is told the result's dtype.
        is_told = dtype is None and _dot_general is not dot_general
        wanted = result_type(x, y) if is_told else dtype
        return _dot_general(x, y, numbers, precision, preferred_element_type=wanted)

    for positions in _order(terms, output, sizes, optimize):
        (total, *factors), terms = [terms[i] for i in positions], list(without(terms, positions))
        while factors:
            factor = factors.pop(0)
            needed = set(output).union(*[term.labels for term in terms + factors])
            total = _contract(total, factor, needed, output, dtype, product)
        terms.append(total)
    array, labels = _sum_out(terms[0], set(output), dtype)
    array = transpose(array, [labels.index(label) for label in output])
    return (
        convert_element_type(array, array.dtype, is_weak) if dtype is None else strong(array, dtype)
    )


def einsum_path(subscripts: Any, /, *operands: Any, optimize: Any = "auto") -> tuple[Any, Any]:
    """The order in which `einsum` would contract the operands, and a report of its cost."""
    import opt_einsum

    strategy = "optimal" if optimize is True else optimize
    return opt_einsum.contract_path(subscripts, *operands, optimize=strategy)
