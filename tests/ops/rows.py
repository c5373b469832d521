"""What a row of the table of operations is, and the inputs that its source text may name."""

import ast
import dataclasses
import zlib

import ml_dtypes
import numpy as np

from tests.oracle import Weak

# The first dtype of a row is always tested. A weak one is named after its Python type.
F32 = ("float32",)
SINGLE_AND_DOUBLE = (*F32, "float64")
FLOATS = (*SINGLE_AND_DOUBLE, "float16", "bfloat16")
COMPLEXES = ("complex64", "complex128")
INEXACT = FLOATS + COMPLEXES
I32 = ("int32",)
SIGNED = (*I32, "int8", "int16", "int64")
INTEGERS = (*SIGNED, "uint8", "uint16", "uint32", "uint64")
BITS = (*INTEGERS, "bool")
REALS = FLOATS + INTEGERS
NUMBERS = INEXACT + INTEGERS
ORDERED = (*REALS, "bool")
ALL = (*NUMBERS, "bool")
WEAK = ("float", "int")

# Random values in the dtype under test: of either sign, positive, or between -1 and 1.
SIGNED_SHAPES = {
    **dict.fromkeys("xy", (3, 4)),
    **dict.fromkeys("vw", (4,)),
    "s": (),
    "e": (0, 3),
    "u": (7,),
    "m": (4, 4),
    "t": (2, 3, 4),
    "image": (2, 5, 6, 4),
    "kernel": (3, 2, 4, 6),
}
POSITIVE, FRACTIONS = ("p", "q"), ("f",)
# The same whatever the dtype under test.
FIXED = {
    "b": np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 1]], bool),
    "i": np.array([2, 0, -1, 2, 1], np.int32),
    "j": np.array([[2, 0, 1, 1], [0, 0, 2, 1], [1, 2, 0, 2]], np.int32),
    "k": np.array(1, np.int32),
}
# Besides: `r` has repeated values, `n` some NaN, and `z` the extremes of its dtype.
NAMES = {*SIGNED_SHAPES, *POSITIVE, *FRACTIONS, *FIXED, "r", "n", "z"}


@dataclasses.dataclass(frozen=True)
class Row:
    source: str
    dtypes: tuple
    traceable: bool = True  # Its inputs may be tracers.
    smooth: bool = True  # Finite differences approach its derivative.
    tolerance: float = 1
    costly: bool = False  # Without `--full`, only a sample of its tests runs.

    @property
    def names(self):
        used = {node.id for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.Name)}
        return sorted(used & NAMES)

    @property
    def seed(self):
        return zlib.crc32(self.source.encode())

    def parts(self):
        """A row for each of the expressions that commas separate."""
        (statement, *more) = ast.parse(self.source).body
        if more or not isinstance(statement.value, ast.Tuple):
            return [self]
        return [
            dataclasses.replace(self, source=ast.unparse(part)) for part in statement.value.elts
        ]

    def inputs(self, dtype, variant=0):
        return {name: sample(name, dtype, variant) for name in self.names}


def rows(dtypes, sources, **options):
    """One row for each line. A line that is indented further continues the one before."""
    lines = sources.strip().replace("\n" + " " * 12, " ").splitlines()
    return [Row(line.strip(), dtypes, **options) for line in lines]


def each(dtypes, names, template, **options):
    """One row for each name, which takes the place of `{}` in the template."""
    return [Row(template.replace("{}", name), dtypes, **options) for name in names.split()]


def with_definitions(definitions, table):
    """Each row, after those of the statements `name = ...` whose names it uses."""

    def completed(source):
        used = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
        return "; ".join([*[line for line in definitions if line.split()[0] in used], source])

    return [dataclasses.replace(row, source=completed(row.source)) for row in table]


def needs_x64(dtype):
    return dtype in ("float64", "int64", "uint64", "complex128")


def sample(name, dtype, variant=0):
    if name in FIXED:
        return np.roll(FIXED[name], variant) if name != "k" else np.array(1 + variant % 2, np.int32)
    if dtype in WEAK:
        return Weak(sample(name, f"{dtype}32", variant))
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    if name == "z":
        return np.roll(_extremes(dtype), variant)
    if name == "r":
        return np.roll([3, 1, 3, 0, 7, 1, 1, 5, 0], variant).astype(dtype)
    generator = np.random.default_rng([zlib.crc32(name.encode()), variant])
    shape = SIGNED_SHAPES.get(name, (3, 4))
    low, high = (0.3, 3) if name in POSITIVE else (-0.9, 0.9) if name in FRACTIONS else (-3, 3)
    real, imaginary = generator.uniform(low, high, (2, *shape))
    if dtype.kind in "biu":
        whole = np.ceil(real * 2)
        return np.asarray(
            real > 0 if dtype.kind == "b" else abs(whole) if dtype.kind == "u" else whole
        ).astype(dtype)
    values = np.array(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
    if name == "n":
        values[0, 1] = values[:, 2] = np.nan
    return values


def _extremes(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [limits.min, limits.min + 1, 0, 1, 2, 7, limits.max, *[-1, -7] * (dtype.kind == "i")],
            dtype,
        )
    large = float(ml_dtypes.finfo(dtype).max)
    ordinary = [0.0, 1.0, 0.5, 2.5, 20.0, large**-0.25, large, np.inf]
    return np.array([*ordinary, *[-x for x in ordinary], np.nan]).astype(dtype)
