"""Decides whether some inequalities between sizes imply another. Each is a size that is `>= 0`.

The proof is by contradiction, with Fourier-Motzkin elimination. Divisions, remainders, minima and
maxima are unknowns with the inequalities that define them. It is sound, and not complete.
"""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Container, Iterable

from spile._impl.ir import sizes
from spile._impl.ir.sizes import Atom, Poly, Size

_MOST_INEQUALITIES = 400
_MOST_CASE_SPLITS = 6
_TRIALS = 300


def implies(facts: frozenset[Size], goal: Size) -> bool:
    return bool(sizes.is_nonnegative(goal)) or goal in facts or _refutes(facts, -goal - 1)


def _as_size(atom: Atom) -> Poly:
    return Poly({(atom,): 1})


def _unknowns(size: Size) -> set[Atom]:
    """The variables of a size, and those of their limits."""
    own = sizes.variables(size)
    return set(own).union(*[_unknowns(v.limit) for v in own])


def _related(facts: Iterable[Size], goal: Size) -> list[Size]:
    """The goal, and the facts that share variables with it, directly or not."""
    found, names = [goal], _unknowns(goal)
    pending = [(fact, _unknowns(fact)) for fact in sorted(facts, key=str)]
    while joining := [x for x in pending if not x[1] or not x[1].isdisjoint(names)]:
        pending = [x for x in pending if x not in joining]
        found += [fact for fact, _ in joining]
        names.update(*[own for _, own in joining])
    return found


class _System:
    """Inequalities in which every atom is a plain unknown."""

    def __init__(self, inequalities: Iterable[Size]) -> None:
        self.inequalities: list[Size] = []
        self.alternatives: list[tuple[Size, Size]] = []  # One of each pair holds.
        self._meanings: dict[Atom, Size] = {}
        self.inequalities += [self._plain(x) for x in inequalities]

    def _plain(self, size: Size) -> Size:
        terms = sizes.terms_of(size).items()
        return sum(c * math.prod(map(self._meaning, monomial)) for monomial, c in terms)

    def _meaning(self, atom: Atom) -> Size:
        if atom not in self._meanings:
            self._meanings[atom] = x = self._define(atom)
            known = [x - int(atom.low)] if math.isfinite(atom.low) else []
            known += [int(atom.high) - x] if math.isfinite(atom.high) else []
            known += [self._plain(atom.limit) - 1 - x] if type(atom.limit) is Poly else []
            self.inequalities += known
        return self._meanings[atom]

    def _define(self, atom: Atom) -> Size:
        x = _as_size(atom)
        if sizes.is_dimension(atom):  # Counted from 0, `n*n - n` has no negative term.
            return int(atom.low) + sizes.variable(f"above {atom}", 0, atom.high - atom.low)
        if atom.operation is None:
            return x
        a, b = map(self._plain, atom.operands)
        if atom.operation == "mod":
            remainder = a - b * self._plain(sizes.divide(*atom.operands)[0])
            self.inequalities += [remainder, b - 1 - remainder]
            return remainder
        if atom.operation == "floordiv":
            self.inequalities += [a - b * x, b * x + b - 1 - a]
        else:
            sign = 1 if atom.operation == "max" else -1
            self.inequalities += [sign * (x - a), sign * (x - b)]
            self.alternatives.append((sign * (a - x), sign * (b - x)))
        return x


@functools.lru_cache(16384)
def _refutes(facts: frozenset[Size], claim: Size) -> bool:
    system = _System(_related(facts, claim))

    def refute(inequalities: list[Size], alternatives: list[tuple[Size, Size]]) -> bool:
        if _is_contradictory(inequalities):
            return True
        return bool(alternatives) and all(
            refute([*inequalities, case], alternatives[:-1]) for case in alternatives[-1]
        )

    return refute(system.inequalities, system.alternatives[-_MOST_CASE_SPLITS:])


def _tightened(size: Size) -> Size:
    """`2*x - 1 >= 0` is `x - 1 >= 0`, for integers."""
    terms = sizes.terms_of(size)
    divisor = math.gcd(*[c for monomial, c in terms.items() if monomial])
    return sizes.from_terms({m: c // divisor for m, c in terms.items()}) if divisor > 1 else size


def _is_contradictory(inequalities: list[Size]) -> bool:
    while len(inequalities) <= _MOST_INEQUALITIES:
        strongest: dict[Size, int] = {}  # Of those that differ only in their constant term.
        for inequality in map(_tightened, inequalities):
            if sizes.bounds(inequality)[1] < 0:
                return True
            if type(inequality) is Poly:
                constant = inequality.terms.get((), 0)
                rest = inequality - constant
                strongest[rest] = min(constant, strongest.get(rest, constant))
        inequalities = [rest + constant for rest, constant in strongest.items()]
        unknowns = sorted({atom for x in inequalities for atom in sizes.atoms(x)})
        if not unknowns:
            break
        nonnegative = {sizes.as_atom(rest) for rest, constant in strongest.items() if constant <= 0}
        eliminations = [_Elimination(atom, inequalities, nonnegative) for atom in unknowns]
        inequalities = min(eliminations, key=_Elimination.cost).result()
    return False


class _Elimination:
    """The inequalities as bounds on one unknown: `factor * unknown + rest >= 0`."""

    def __init__(
        self, unknown: Atom, inequalities: list[Poly], nonnegative: Container[Atom | None]
    ) -> None:
        self.lower: list[tuple[Size, Size]] = []
        self.upper: list[tuple[Size, Size]] = []
        self.others: list[Size] = []
        self.lost = 0  # Those that say nothing plain about it, and are dropped.
        self.is_factor = False  # It multiplies other unknowns, as the extent of an axis does.
        for inequality in inequalities:
            own = {m: c for m, c in inequality.terms.items() if unknown in m}
            if not own:
                self.others.append(inequality)
                continue
            factor = sizes.from_terms({tuple(a for a in m if a != unknown): own[m] for m in own})
            low, high = sizes.bounds(factor)
            if low < 0 < high and all(a.low >= 0 or a in nonnegative for a in sizes.atoms(factor)):
                low, high = min(own.values()), max(own.values())  # Only their signs matter.
            if any(m.count(unknown) > 1 for m in own) or low < 0 < high:
                self.lost += 1
            else:
                rest = inequality - Poly(own)
                (self.lower if low >= 0 else self.upper).append((factor, rest))
            is_extent = sizes.is_dimension(unknown) or unknown.operation in ("min", "max")
            self.is_factor |= type(factor) is Poly and is_extent

    def cost(self) -> tuple[int, ...]:
        """With factors of 1 on either side, nothing is lost by reasoning over the reals."""
        is_exact = all(c == 1 for c, _ in self.lower) or all(c == -1 for c, _ in self.upper)
        return self.is_factor, self.lost, not is_exact, len(self.lower) * len(self.upper)

    def result(self) -> list[Size]:
        return self.others + [c * s - d * r for c, r in self.lower for d, s in self.upper]


def counterexample(facts: frozenset[Size], goal: Size) -> dict[Atom, int] | None:
    """Values for which the facts hold and the goal does not, if a short search finds some."""
    rng, inequalities = random.Random(0), [goal, *facts]
    names = sorted(set().union(*map(_unknowns, inequalities)))
    names.sort(key=lambda name: len(_unknowns(name.limit)))  # Each after those in its limit.
    for _ in range(_TRIALS):
        values: dict[Atom, int] = {}
        for name in names:
            low, high = int(name.low), name.high if name.limit is None else None
            high = sizes.substitute(name.limit, values) - 1 if high is None else high
            high = int(high) if math.isfinite(high) else low + 100
            if high < low:
                break
            values[name] = rng.choice([low, high, rng.randint(low, high)])
        else:
            try:
                found, *given = (sizes.substitute(x, values) for x in inequalities)
            except ZeroDivisionError:  # An empty axis.
                continue
            if found < 0 and min(given, default=0) >= 0:
                return {name: values[name] for name in sorted(_unknowns(goal))}
    return None
