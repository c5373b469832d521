"""Integer polynomials with floor division: symbolic dimensions, and the loop IR's indices.

A `Size` is a plain `int` whenever it is constant, so static shapes never meet this module.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from spile._impl.base.errors import InconclusiveDimensionOperation
from spile._impl.base.source import explain
from spile._native import Array

Size: TypeAlias = Any  # int | Poly; mypy cannot follow arithmetic on the union through NumPy.
Monomial = tuple["Atom", ...]


class Atom(str):
    """A factor that polynomials do not look into. It is its own text, so it hashes and sorts fast.

    `low` and `high` are inclusive bounds. `limit`, if known, is a size that it stays below.
    """

    low: float
    high: float
    limit: Size  # Or None.
    operation: str | None
    operands: tuple[Size, ...]
    variables: frozenset[Atom]
    payload: Any


def variable(
    name: str, low: float, high: float, limit: Size | None = None, payload: Any = None
) -> Poly:
    """An unknown integer of the compiler's own. Variables of one name are one variable.

    The name gets a mark that no identifier has, so that it cannot be that of a user's dimension.
    """
    return _unknown(f"%{name}", low, high, limit, payload)


def _unknown(name: str, low: float, high: float, limit: Size = None, payload: Any = None) -> Poly:
    atom = Atom(name)
    atom.low, atom.high, atom.limit, atom.payload = low, high, limit, payload
    atom.operation, atom.operands, atom.variables = None, (), frozenset({atom})
    return Poly({(atom,): 1})


def dimension(name: str, low: float = 1, high: float = math.inf) -> Poly:
    """A symbolic dimension. Its bounds are part of its name, since proofs rest on them."""
    if not name.isidentifier() or not 1 <= low <= high:
        problem = f"There is no dimension called {name!r} that lies between {low} and {high}."
        raise ValueError(explain(problem, "Use an identifier, and bounds from 1 up."))
    limits = "" if (low, high) == (1, math.inf) else f"[{low}:{high + 1}]".replace("inf", "")
    return _unknown(name + limits, low, high)


def _derived(operation: str, a: Size, b: Size, low: float, high: float) -> Size:
    if low == high:
        return int(low)
    atom = Atom(f"{operation}({a}, {b})")
    atom.low, atom.high, atom.payload = low, high, None
    atom.limit = b if operation == "mod" else None
    atom.operation, atom.operands = operation, (a, b)
    atom.variables = variables(a) | variables(b)
    return Poly({(atom,): 1})


def from_terms(terms: dict[Monomial, int]) -> Size:
    terms = {m: c for m, c in terms.items() if c} if 0 in terms.values() else terms.copy()
    if not terms or (len(terms) == 1 and () in terms):
        return terms.get((), 0)
    return Poly(terms)


def terms_of(size: Size) -> Mapping[Monomial, int]:
    if type(size) is Poly:
        return size.terms
    return {(): int(size)} if size else {}


def _is_size(x: Any) -> bool:
    return isinstance(x, (int, Poly, np.integer))


class Poly:
    """A non-constant polynomial in normal form. `==` compares normal forms."""

    __slots__ = ("_hash", "terms")
    __array_priority__ = 1000
    as_value: ClassVar[Callable[[Poly], Array]]  # The size as a traced scalar, from `numpy`.

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash = 0

    def __hash__(self) -> int:
        if not self._hash:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Poly and self.terms == other.terms

    def __repr__(self) -> str:
        parts = []
        for monomial in sorted(self.terms, key=lambda m: (len(m), m[::-1]), reverse=True):
            c, powers = self.terms[monomial], {x: monomial.count(x) for x in monomial}
            factors = [x if n == 1 else f"{x}^{n}" for x, n in powers.items()]
            number = [str(abs(c))] if abs(c) != 1 or not factors else []
            parts += ["+" if c > 0 else "-", "*".join(number + factors)]
        return " ".join(parts).removeprefix("+ ")

    def __add__(self, other: Size) -> Size:
        if type(other) is int and not other:
            return self
        if not _is_size(other):
            return self.as_value() + other if isinstance(other, float) else NotImplemented
        terms = dict(self.terms)
        for monomial, c in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + c
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if type(other) is int and other:
            return self if other == 1 else Poly({m: c * other for m, c in self.terms.items()})
        if not _is_size(other):
            return self.as_value() * other if isinstance(other, float) else NotImplemented
        terms: dict[Monomial, int] = {}
        for right, d in terms_of(other).items():
            for left, c in self.terms.items():
                monomial = tuple(sorted(left + right)) if right else left
                terms[monomial] = terms.get(monomial, 0) + c * d
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other if _is_size(other) or isinstance(other, float) else NotImplemented

    def __rsub__(self, other: Size) -> Size:
        return -self + other if _is_size(other) or isinstance(other, float) else NotImplemented

    def __truediv__(self, other: Any) -> Array:
        return self.as_value() / other

    def __rtruediv__(self, other: Any) -> Array:
        return other / self.as_value()

    def __pow__(self, other: Any) -> Any:
        whole = type(other) is int and other >= 0
        return math.prod([self] * other) if whole else self.as_value() ** other

    def __floordiv__(self, other: Size) -> Size:
        return divide(self, other)[0] if _is_size(other) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return divide(other, self)[0] if _is_size(other) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return divide(self, other)[1] if _is_size(other) else NotImplemented

    def __rmod__(self, other: Size) -> Size:
        return divide(other, self)[1] if _is_size(other) else NotImplemented

    def __ge__(self, other: Size) -> bool:
        return _decide(self - other, f"{self} >= {other}")

    def __le__(self, other: Size) -> bool:
        return _decide(other - self, f"{self} <= {other}")

    def __gt__(self, other: Size) -> bool:
        return _decide(self - other - 1, f"{self} > {other}")

    def __lt__(self, other: Size) -> bool:
        return _decide(other - self - 1, f"{self} < {other}")

    def __bool__(self) -> bool:
        low, high = bounds(self)
        if low > 0 or high < 0:
            return True
        raise _inconclusive(f"{self} != 0")

    def __int__(self) -> int:
        raise _inconclusive(f"int({self})")


def _inconclusive(question: str) -> InconclusiveDimensionOperation:
    fix = "Use a static size here, or min_dim and max_dim."
    return InconclusiveDimensionOperation(explain(f"{question} depends on a symbolic size.", fix))


def _decide(difference: Size, question: str) -> bool:
    answer = is_nonnegative(difference)
    if answer is None:
        raise _inconclusive(question)
    return answer


def is_dimension(atom: Atom) -> bool:
    """Whether it is fixed for a whole run, unlike a loop's variable or an index from data."""
    return atom.operation is None and atom.limit is None


def is_static(*sizes: Size) -> bool:
    return Poly not in map(type, sizes)


def variables(size: Size) -> frozenset[Atom]:
    return frozenset().union(*[atom.variables for atom in atoms(size)])


def atoms(size: Size) -> Iterator[Atom]:
    if type(size) is Poly:
        for monomial in size.terms:
            yield from monomial


def as_atom(size: Size) -> Atom | None:
    if type(size) is Poly and len(size.terms) == 1:
        ((monomial, c),) = size.terms.items()
        if c == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def bounds(size: Size) -> tuple[float, float]:
    """Inclusive bounds, which may be infinite and need not be tight."""
    if type(size) is not Poly:
        return size, size
    total_low: float = 0
    total_high: float = 0
    for monomial, c in size.terms.items():
        low: float = c
        high: float = c
        for atom in monomial:
            corners = [x * y if x and y else 0 for x in (low, high) for y in (atom.low, atom.high)]
            low, high = min(corners), max(corners)
        total_low += low
        total_high += high
    return total_low, total_high


def is_nonnegative(size: Size) -> bool | None:
    """Whether `size >= 0`, or None if that cannot be told."""
    low, high = bounds(size)
    if low >= 0 or high < 0:
        return low >= 0
    # A variable below a symbolic limit has no numeric bound, so try it at that limit.
    for monomial, c in size.terms.items():
        for atom in monomial:
            if c < 0 and type(atom.limit) is Poly and all(a.low >= 0 for a in monomial):
                rest = list(monomial)
                rest.remove(atom)
                at_limit = from_terms({tuple(rest): c}) * (atom.limit - 1)
                return is_nonnegative(size - Poly({monomial: c}) + at_limit) or None
    return None


_assumed: contextvars.ContextVar[list[Size]] = contextvars.ContextVar("assumed")


def assume_nonnegative(*sizes: Size) -> bool:
    """For type rules: false if one is known to be negative. The rest waits for the real sizes."""
    for size in sizes:
        if (answer := is_nonnegative(size)) is False:
            return False
        if answer is None:
            _assumed.get([]).append(size)
    return True


@contextlib.contextmanager
def assumptions() -> Iterator[list[Size]]:
    """The sizes that type rules take to be nonnegative in this block."""
    token = _assumed.set([])
    try:
        yield _assumed.get()
    finally:
        _assumed.reset(token)


def _split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`(q, r)` with `size == q * divisor + r`, where q takes the terms that divide evenly."""
    if len(terms_of(divisor)) != 1:
        return (1, 0) if size == divisor else (0, size)
    ((factors, d),) = terms_of(divisor).items()
    quotient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, c in terms_of(size).items():
        if not monomial and not factors:
            quotient[()], rest[()] = divmod(c, d)
        elif c % d == 0 and all(monomial.count(f) >= factors.count(f) for f in factors):
            left = list(monomial)
            for factor in factors:
                left.remove(factor)
            quotient[tuple(left)] = c // d
        else:
            rest[monomial] = c
    return from_terms(quotient), from_terms(rest)


def divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Python's `divmod`, for a positive divisor."""
    if is_static(size, divisor):
        return divmod(size, divisor)
    if type(divisor) is not Poly and divisor <= 0:
        raise _inconclusive(f"{size} // {divisor}")
    quotient, rest = _split_multiples(size, divisor)
    if is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest):
        return quotient, rest
    low, high = bounds(rest)
    if type(divisor) is Poly:
        whole = _derived("floordiv", rest, divisor, min(low, 0), max(high, 0))
        return quotient + whole, _derived("mod", rest, divisor, 0, bounds(divisor)[1] - 1)
    divisor = int(divisor)
    low, high = (x // divisor if math.isfinite(x) else x for x in (low, high))
    if low == high:
        return quotient + int(low), rest - int(low) * divisor
    # An index that runs backwards through whole rows is divided as the one that runs forwards.
    forwards = divisor - 1 - rest
    if math.isfinite(low) and all(m and c > 0 for m, c in terms_of(forwards).items()):
        whole, part = divide(forwards, divisor)
        return quotient - whole, divisor - 1 - part
    # (g*a + b) // (g*d) is a // d when 0 <= b < g, which keeps vector lanes out of divisions.
    for g in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = _split_multiples(rest, g)
        if g < divisor and is_nonnegative(fine) and is_nonnegative(g - 1 - fine):
            whole, part = divide(coarse, divisor // g)
            return quotient + whole, part * g + fine
    inner = as_atom(rest)
    if inner is not None and inner.operation == "floordiv":
        whole = divide(inner.operands[0], inner.operands[1] * divisor)[0]
    else:
        whole = _derived("floordiv", rest, divisor, low, high)
    return quotient + whole, _derived("mod", rest, divisor, 0, divisor - 1)


def is_multiple(size: Size, factor: int) -> bool:
    """Whether `factor` is known to divide `size`."""
    for monomial, c in terms_of(size).items():
        rest = factor // math.gcd(c, factor)
        choices = [atom for atom in monomial if atom.operation in ("min", "max")]
        if rest > 1 and not any(all(is_multiple(x, rest) for x in a.operands) for a in choices):
            return False
    return True


def maximum(a: Size, b: Size) -> Size:
    """The larger of two sizes, either of which may be symbolic."""
    if is_nonnegative(a - b):
        return a
    if is_nonnegative(b - a):
        return b
    return _derived("max", a, b, *map(max, bounds(a), bounds(b)))


def minimum(a: Size, b: Size) -> Size:
    """The smaller of two sizes, either of which may be symbolic."""
    if is_nonnegative(a - b):
        return b
    if is_nonnegative(b - a):
        return a
    return _derived("min", a, b, *map(min, bounds(a), bounds(b)))


def capped(size: Size, cap: int) -> Size:
    """`minimum`, in which the cap stays to be seen even if the size can never pass it."""
    if type(size) is not Poly:
        return min(int(size), cap)
    return _derived("min", size, cap, min(bounds(size)[0], cap), cap)


def reach(moves: Sequence[Size]) -> tuple[Size, Size]:
    """The least and the greatest sum of some of the moves."""
    return sum(minimum(move, 0) for move in moves), sum(maximum(move, 0) for move in moves)


OPERATIONS: dict[str | None, Callable[[Size, Size], Size]] = {
    "floordiv": lambda a, b: divide(a, b)[0],
    "mod": lambda a, b: divide(a, b)[1],
    "max": maximum,
    "min": minimum,
}


def substitute(size: Size, values: Mapping[Any, Size]) -> Size:
    """Replace variables, by name, and simplify."""
    if type(size) is not Poly:
        return size
    total: dict[Monomial, int] = {}
    for monomial, c in size.terms.items():
        term: Size = c
        for atom in monomial:
            if atom in values:
                term = values[atom] * term
            elif atom.operation is None or atom.variables.isdisjoint(values):
                term = Poly({(atom,): 1}) * term
            else:
                a, b = (substitute(operand, values) for operand in atom.operands)
                term = OPERATIONS[atom.operation](a, b) * term
        for factors, d in terms_of(term).items():
            total[factors] = total.get(factors, 0) + d
    return from_terms(total)


def recombine(size: Size) -> Size:
    """Turn `a // d * d + a % d` back into `a`, which undoes a reshape of dense memory."""
    for monomial, c in terms_of(size).items():
        for position, atom in enumerate(monomial):
            if atom.operation == "mod":
                a, d = atom.operands
                scale = from_terms({monomial[:position] + monomial[position + 1 :]: c})
                quotient = divide(a, d)[0] * d * scale
                if all(size.terms.get(m) == k for m, k in terms_of(quotient).items()):
                    return recombine(size - Poly({monomial: c}) - quotient + a * scale)
    return size
