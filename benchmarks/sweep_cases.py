"""The expressions of the tests' table of operations, each with shapes that make it large."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import json
import math
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import spile
from tests.ops.rows import ALL, F32, FLOATS, NUMBERS, REALS, Row, each, needs_x64, rows, sample
from tests.ops.table import ROWS
from tests.oracle import function_of

Shapes = dict[str, tuple[int, ...]]

# Axes with the same letter grow together. A number is the length of an axis that has grown.
AXES: dict[str, tuple[str | int, ...]] = {
    **dict.fromkeys("xypqfnbj", ("a", "b")),
    **dict.fromkeys("vw", ("b",)),
    **dict.fromkeys("urz", ("d",)),
    "m": ("b", "b"),
    "t": ("c", "a", "b"),
    "i": ("e",),
    "image": ("d", 32, 32, 32),
    "kernel": (3, 2, 32, 48),
}
# Many expressions fix the length of some axis. These sets of axes are tried in turn.
GROWING = ("abde", "abd", "ade", "bde", "ad", "bd", "c")
LENGTHS = (2**20, 2**18, 2**16, 2**14, 2**12, 1000, 500, 250, 128, 64, 32, 16, 8)
MOST_ELEMENTS = 1_600_000
LEAST_WORK, MOST_WORK = 10**5, 10**7  # In nanoseconds, roughly.

# The table gives these a small shape as a literal, or has them only in one aspect ratio.
MORE_ROWS = [
    *each(
        FLOATS,
        "uniform normal exponential gumbel laplace logistic maxwell rademacher cauchy",
        "jax.random.{}(jax.random.key(k), u.shape, u.dtype)",
    ),
    *each(
        REALS,
        "jnp.sort jnp.argsort jnp.cumsum jnp.argmax jnp.median",
        "{}(u, 0), {}(u.reshape(-1, 32), 1), {}(u.reshape(-1, 4), 1), {}(u.reshape(-1, 4), 0)",
    ),
    *rows(
        REALS,
        """
        lax.top_k(u, 100), lax.top_k(u.reshape(-1, 64), 2), jnp.partition(u, 100)
        jnp.searchsorted(jnp.linspace(-3, 3, 1000), u), lax.associative_scan(jnp.maximum, u)
        jax.ops.segment_sum(u, i % 1000, 1000), jax.ops.segment_max(u, i % 1000, 1000)
        """,
    ),
    *rows(NUMBERS, "jnp.convolve(u, u[:100]), u.at[i].add(u), x.at[i[:len(x)]].add(y)"),
    *rows(ALL, "u[i], u.at[i].set(u), jnp.tri(len(v)), jnp.eye(len(v)), jnp.arange(len(u))"),
    *rows(
        F32,
        """
        jnp.fft.rfft(x), jnp.linspace(s, 1, len(u))
        jnp.linalg.eigh(u.reshape(-1, 4, 4)), jnp.linalg.svd(u.reshape(-1, 4, 4))
        jnp.linalg.inv(u.reshape(-1, 16, 16) + 20 * jnp.eye(16))
        jax.random.bits(jax.random.key(k), u.shape), jax.random.permutation(jax.random.key(k), u)
        jax.random.randint(jax.random.key(k), u.shape, 0, 1000)
        jax.random.choice(jax.random.key(k), len(v), x.shape, p=p[0])
        jax.random.choice(jax.random.key(k), u, (100,), replace=False)
        jax.scipy.special.exp1(p), jax.scipy.special.expi(p), jax.scipy.special.expn(2, p)
        """,
    ),
]


class Case(NamedTuple):
    source: str
    dtype: str
    shapes: Shapes
    modes: tuple[str, ...]  # Of "eager", "jit" and "vmap", which is `jit` of a batch of samples.
    program: int  # A hash, by which another spelling of the same program is left out.


class Demands(NamedTuple):
    elements: int  # Of the largest array.
    work: float
    variables: int


def cases(dtype: str | None, is_wanted: Callable[[str], bool], path: Path) -> Iterator[Case]:
    """The wanted expressions, in `dtype` or else in their row's first.

    Shapes are found by tracing, and kept at `path` so that they stay as the peers were timed on.
    """
    known = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    seen = set()
    for row in [*ROWS, *MORE_ROWS]:
        chosen = dtype or row.dtypes[0]
        for part in expressions(row) if chosen in row.dtypes else ():
            if "e" in part.names or not is_wanted(part.source):
                continue
            if (key := f"{chosen} {part.source}") not in known:
                with spile.enable_x64(needs_x64(chosen)), warnings.catch_warnings(action="ignore"):
                    known[key] = enlarged(part, chosen)
                with path.open("a") as file:
                    print(json.dumps([key, known[key]]), file=file)
            if known[key] and (case := Case(*known[key])).program not in seen:
                seen.add(case.program)
                yield case


def expressions(row: Row) -> Iterator[Row]:
    """Each expression of a row, after the definitions that it needs."""
    *definitions, last = ast.parse(row.source).body
    assert isinstance(last, ast.Expr)
    for part in last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]:
        kept: list[ast.AST] = [part]
        for definition in reversed(definitions):
            if names_in([definition], ast.Store) & names_in(kept, ast.Load):
                kept.insert(0, definition)
        yield dataclasses.replace(row, source="; ".join(map(ast.unparse, kept)))


def names_in(trees: list[ast.AST], use: type) -> set[str]:
    nodes = [node for tree in trees for node in ast.walk(tree)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def enlarged(row: Row, dtype: str) -> Case | None:
    """The largest case within the limits, if any is large."""
    samples = {name: sample(name, dtype) for name in row.names}
    small = {name: x.shape for name, x in samples.items()}
    function = function_of(row.source)
    if not row.traceable:
        shapes = grown(small, "abde", 250 if "x" in small else 2**16)
        is_large = 2**14 < max(map(math.prod, shapes.values()), default=0) < MOST_ELEMENTS
        return Case(row.source, dtype, shapes, ("eager",), crc(row.source)) if is_large else None

    def call(inputs: dict[str, Any]) -> Any:
        return function(**inputs)

    def trace(letters: str | None, length: int) -> Any:
        shapes = grown(small, letters, length)
        types = {name: spile.ShapeDtypeStruct(shapes[name], x.dtype) for name, x in samples.items()}
        return spile.make_jaxpr(call if letters else spile.vmap(call))(types).jaxpr

    tried = [small]
    for letters in (*GROWING, None):
        if grown(small, letters, 16) in tried:
            continue
        tried.append(grown(small, letters, 16))
        with contextlib.suppress(Exception):  # The expression does not take these shapes.
            if found := longest(functools.partial(trace, letters)):
                modes = ("jit", "eager") if letters else ("vmap",)
                return Case(row.source, dtype, grown(small, letters, found[0]), modes, found[1])
    return None


def longest(trace: Callable[[int], Any]) -> tuple[int, int] | None:
    """The greatest length within the limits and its program's hash, if that has enough work."""
    short, long = demands(trace(32)), demands(trace(64))
    if long.variables > 1.5 * short.variables:  # Python loops over the axis.
        return None
    for length in LENGTHS:
        doublings = math.log2(length / 64)
        growth = round(long.elements / short.elements) ** doublings
        if long.elements * growth > 2 * MOST_ELEMENTS:
            continue
        jaxpr = trace(length)
        elements, work, _ = demands(jaxpr)
        if elements <= MOST_ELEMENTS and work <= MOST_WORK:
            return (length, crc(str(jaxpr))) if work >= LEAST_WORK else None
    return None


def crc(text: str) -> int:
    return zlib.crc32(text.encode())


def grown(small: Shapes, letters: str | None, length: int) -> Shapes:
    """The shapes with the axes of these letters at about `length`, or else a batch of as many."""
    if letters is None:
        return {name: (length, *shape) for name, shape in small.items()}

    def axis(letter: str | int, size: int) -> int:
        if isinstance(letter, int):
            return letter
        return size if letter not in letters else length * 3 // 4 if letter == "a" else length

    return {name: tuple(map(axis, AXES.get(name, ()), shape)) for name, shape in small.items()}


def demands(jaxpr: Any) -> Demands:
    """What a program needs, with a guess at its time."""
    largest, total, variables = max([1, *[x.aval.size for x in jaxpr.invars]]), 0.0, 0
    for eqn in jaxpr.eqns:
        name, shape = eqn.primitive.name, eqn.invars[0].aval.shape if eqn.invars else ()
        size = max((x.aval.size for x in eqn.outvars), default=0)
        read = max(size, math.prod(shape))
        inner = [demands(called) for called in spile.core.jaxprs_in_params(eqn.params)]
        largest = max(largest, size, *[x.elements for x in inner])
        variables += len(eqn.outvars) + sum(x.variables for x in inner)
        if name == "dot_general":
            (contracted, _), _ = eqn.params["dimension_numbers"]
            total += read / 4 + size * math.prod(shape[axis] for axis in contracted) / 40
        elif name == "conv_general_dilated":
            kernel, layout = eqn.invars[1].aval, eqn.params["dimension_numbers"]
            total += size * kernel.size / kernel.shape[layout.rhs_spec[0]] / 20
        elif hasattr(spile.lax.linalg, f"{name}_p") and len(shape) > 1:
            is_iterative = name in ("eig", "eigh", "svd", "schur")
            total += read * (50 + min(shape[-2:])) * (3 if is_iterative else 0.2)
        elif inner and not name.startswith(("scatter", "reduce")):
            steps = eqn.params.get("length", 20 if name == "while" else 1)
            total += steps * sum(x.work + 5 for x in inner)
        elif name.startswith(("sort", "igamma", "regularized", "random_gamma", "zeta", "polyg")):
            total += 100 * read
        else:
            is_slow = name.startswith(("fft", "scatter", "top_k", "cum", "random", "reduce_window"))
            total += 5 * read if is_slow else (size if "slice" in name else read) / 4
    return Demands(largest, total, variables)
