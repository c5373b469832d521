"""Grows a well-typed program, one statement at a time.

Rounding may differ between eager and compiled code, and a comparison or a `floor` would blow that
up into a different answer. So each value knows whether it is exact, and such operations take only
exact operands.
"""

import contextlib
import enum
import itertools
import math
import random
import warnings

from spile._impl.base import dtypes
from spile._impl.base.errors import InconclusiveDimensionOperation
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.trace.staging import trace_to_jaxpr
from tests.fuzz.program import NAME, PRELUDE, SYMBOL, Function, Statement, Variable

N = sizes.dimension(SYMBOL)
MAX_RANK = 5
NAMESPACE = {}
exec(PRELUDE, NAMESPACE)


class Kind(enum.Enum):
    EXACT = "gives the same bits for the same operands"
    ROUNDED = "may round differently"
    KINKED = "is exact, and has a derivative that jumps"
    JUMPS = "is exact, and not continuous"
    INVARIANT = "gives the same answer however its operands were rounded"


class Rejected(Exception):
    """The statement that was being tried does not fit the values at hand."""


def require(condition):
    if not condition:
        raise Rejected


class Builder:
    def __init__(self, seed, palette, accepted, max_elements, symbol_size, transforms):
        self.rng = random.Random(seed)
        self.palette, self.accepted = palette, accepted
        self.max_elements, self.symbol_size = max_elements, symbol_size
        self.is_differentiated = "grad" in transforms or "jvp" in transforms
        self.transforms, self.is_symbolic = transforms, N in palette
        self.is_reversed = "grad" in transforms
        self.inputs, self.locals, self.body = [], [], []
        self.read = set()
        self.depth = 0
        self._numbers = itertools.count()

    def chance(self, probability):
        return self.rng.random() < probability

    def choice(self, *options):
        return self.rng.choice(options)

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def axes(self, x, least=1):
        return tuple(sorted(self.rng.sample(range(x.ndim), self.rng.randint(least, x.ndim))))

    def concrete(self, size):
        return sizes.substitute(size, {SYMBOL: self.symbol_size})

    def size(self, shape):
        return math.prod(map(self.concrete, shape))

    def has_elements(self, shape):
        """At every size of the symbolic axis."""
        return all(sizes.substitute(size, {SYMBOL: 1}) > 0 for size in shape)

    def dtype(self, among=dtypes.ALL):
        options = [dtype for dtype in self.accepted if dtype in among]
        require(options)
        return self.rng.choice(options)

    def shape(self, rank):
        shape = [self.rng.choice(self.palette) for _ in range(rank)]
        while self.size(shape) > self.max_elements:
            shape[self.rng.randrange(rank)] = self.choice(1, 2, 3)
        return tuple(shape)

    def variable(self, shape, dtype, exact=True, prefix="v"):
        exact = exact or dtype not in dtypes.INEXACT
        return Variable(f"{prefix}{next(self._numbers)}", tuple(shape), dtype, exact)

    def new_input(self, shape, dtype):
        require(all(sizes.is_static(n) or n == N for n in shape))
        require(self.size(shape) <= self.max_elements)
        self.inputs.append(self.variable(shape, dtype, prefix="a"))
        return self.inputs[-1]

    def existing(self, fits):
        """Recent and unread values are the likeliest, which makes long chains for fusion."""
        options = [x for x in self.inputs + self.locals if fits(x)]
        weights = [1.3**k * (1 if x.name in self.read else 4) for k, x in enumerate(options)]
        return self.rng.choices(options, weights)[0] if options else None

    def needs_exact(self, kind):
        return kind is Kind.JUMPS or (kind is Kind.KINKED and self.is_differentiated)

    def pick(self, among=dtypes.ALL, rank=0, kind=Kind.EXACT):
        """A value of one of these dtypes, and of at least this rank."""
        exact = self.needs_exact(kind)
        found = self.existing(lambda x: x.dtype in among and x.ndim >= rank and x.exact >= exact)
        if found and self.chance(0.95):
            return found
        return self.new_input(
            self.shape(max(rank, self.choice(0, 1, 1, 2, 2, 3))), self.dtype(among)
        )

    def of_type(self, shape, dtype, kind=Kind.EXACT, other_than=None):
        exact, shape = self.needs_exact(kind), tuple(shape)
        found = self.existing(lambda x: x.shape == shape and x.exact >= exact and x != other_than)
        if found and self.chance(0.8 if found.dtype == dtype else 0.4):
            with contextlib.suppress(Rejected):
                return self.convert(found, dtype)
        if all(sizes.is_static(n) or n == N for n in shape):
            return self.new_input(shape, dtype)
        require(other_than and other_than.shape == shape)
        return self.convert(other_than, dtype)

    def partner(self, x, kind=Kind.EXACT, dtype=None):
        """A second operand for `x`, which may be broadcast against it."""
        shape = x.shape
        if self.chance(0.3):
            shape = self.choice((), tuple(self.choice(1, n) for n in shape))
        return self.of_type(shape, dtype or x.dtype, kind, x if self.chance(0.9) else None)

    def convert(self, x, dtype):
        if x.dtype == dtype:
            return x
        real = ".real" * (x.dtype in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES)
        return self.let(f"{x}{real}.astype('{dtype}')")

    def let(self, expression, kind=Kind.EXACT, functions=()):
        """Add a statement. Returns its target, or a list of them if it has several."""
        source = Statement((), expression, functions).source().replace("\n = ", "\nresult = ")
        source = source if functions else f"result = {expression}"
        names = set(NAME.findall(source))
        operands = [x for x in self.inputs + self.locals if x.name in names]
        avals = _result_types(source, operands)
        exact = all(x.exact for x in operands)
        if not functions and kind is not Kind.INVARIANT:
            discrete = any(aval.dtype not in dtypes.INEXACT for aval in avals)
            require(exact or not (discrete or self.needs_exact(kind)))
        for aval in avals:
            require(aval.ndim <= MAX_RANK and self.size(aval.shape) <= self.max_elements)
        exact = exact and kind is not Kind.ROUNDED
        targets = [self.variable(aval.shape, aval.dtype, exact) for aval in avals]
        self.body.append(Statement(tuple(targets), expression, tuple(functions)))
        self.locals += targets
        self.read |= names
        return targets if len(targets) > 1 else targets[0]

    def function(self, parameters, write):
        """A nested function. `write()` adds its statements, and returns its result as source."""
        outer = self.locals, self.body
        self.locals, self.body = [*self.locals, *parameters], []
        self.depth += 1
        try:
            result = write()
            return Function(f"f{next(self._numbers)}", tuple(parameters), tuple(self.body), result)
        finally:
            self.locals, self.body = outer
            self.depth -= 1

    def grow(self, operations, count):
        for _ in range(20 * count):
            lengths = [len(items) for items in (self.inputs, self.locals, self.body)]
            try:
                self.rng.choices(list(operations), list(operations.values()))[0](self)
            except (Rejected, InconclusiveDimensionOperation):
                for items, length in zip((self.inputs, self.locals, self.body), lengths):
                    del items[length:]
            else:
                if not (count := count - 1):
                    return


def _result_types(source, operands):
    def run(*values):
        namespace = NAMESPACE | {x.name: value for x, value in zip(operands, values)}
        exec(source, namespace)
        result = namespace["result"]
        return list(result) if isinstance(result, (tuple, list)) else [result]

    with warnings.catch_warnings(action="ignore"):
        jaxpr, _ = trace_to_jaxpr(run, [ShapedArray(x.shape, x.dtype) for x in operands])
    require(not any(x.aval.weak_type for x in jaxpr.outvars))
    return [x.aval for x in jaxpr.outvars]
