"""A random program: statements of Python source, with its inputs and the settings to run it in."""

import dataclasses
import random
import re
import textwrap
from dataclasses import dataclass

from spile._impl.base import dtypes

NAME = re.compile(r"\b[av]\d+\b")  # Inputs are a0, a1 ... and all other values are v0, v1 ...
SYMBOL = "n"
PRELUDE = """\
import numpy as np
import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.experimental import sparse
from tests.fuzz.check import compare
from tests.fuzz.inputs import *
"""


@dataclass(frozen=True)
class Variable:
    name: str
    shape: tuple
    dtype: object
    exact: bool = True  # Whether eager and compiled code must agree on every bit of it.

    def __str__(self):
        return self.name

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def is_inexact_type(self):
        return self.dtype in dtypes.INEXACT


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[Variable, ...]
    body: tuple["Statement", ...]
    result: str

    def source(self):
        lines = [statement.source() for statement in self.body] + [f"return {self.result}"]
        header = f"def {self.name}({', '.join(map(str, self.parameters))}):\n"
        return header + textwrap.indent("\n".join(lines), "    ")

    def pruned(self):
        """Without the statements that the result does not need."""
        needed, kept = set(NAME.findall(self.result)), []
        for statement in reversed(self.body):
            if any(target.name in needed for target in statement.targets):
                functions = tuple(function.pruned() for function in statement.functions)
                kept.append(dataclasses.replace(statement, functions=functions))
                needed.update(NAME.findall(kept[-1].source()))
        return dataclasses.replace(self, body=tuple(reversed(kept)))


@dataclass(frozen=True)
class Statement:
    targets: tuple[Variable, ...]
    expression: str
    functions: tuple[Function, ...] = ()

    def source(self):
        assignment = f"{', '.join(map(str, self.targets))} = {self.expression}"
        return "\n".join([*[function.source() for function in self.functions], assignment])


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple[Variable, ...]
    body: tuple[Statement, ...]
    outputs: tuple[Variable, ...]
    transforms: tuple = ()  # Innermost first: "grad", "jvp", or the size of a `vmap`.
    symbol_sizes: tuple[int, ...] = ()  # The sizes at which a symbolic axis is tried.
    special_values: bool = False
    x64: bool = False
    target: str = "host"  # One of `check.TARGETS`.
    passes: tuple[bool | str, ...] = (False, True, "hasty")
    options: tuple = ()  # The items of further keywords for `check.compare`.

    @property
    def is_differentiated(self):
        return any(isinstance(transform, str) for transform in self.transforms)

    def main(self):
        return Function("f", self.inputs, self.body, f"[{', '.join(map(str, self.outputs))}]")

    def pruned(self):
        main = dataclasses.replace(self.main().pruned(), parameters=())
        used = set(NAME.findall(main.source()))
        used.update([x.name for x in self.inputs if SYMBOL in map(str, x.shape)][:1])
        inputs = [x for x in self.inputs if x.name in used]
        return dataclasses.replace(self, body=main.body, inputs=tuple(inputs))

    def _batch_axes(self, level, shapes):
        """Chosen by each input's name, so that they stay as they are while the program shrinks."""
        axes = [
            random.Random(f"{self.seed} {level} {x}").choice(
                [None, 0, 0, len(shape), min(len(shape), 1)]
            )
            for x, shape in zip(self.inputs, shapes, strict=True)
        ]
        return axes if any(axis is not None for axis in axes) else [0, *axes[1:]]

    def wrapped(self):
        """The source of the transformed function, and the shapes of its arguments."""
        call, shapes = "f", [x.shape for x in self.inputs]
        for level, transform in enumerate(self.transforms):
            if isinstance(transform, str):
                call = f"{transform}({call})"
                continue
            axes = self._batch_axes(level, shapes)
            call = f"vmap({call}, {axes})"
            shapes = [
                shape if axis is None else (*shape[:axis], transform, *shape[axis:])
                for shape, axis in zip(shapes, axes, strict=True)
            ]
        return call, shapes

    def source(self):
        """Defines `function`, and `arguments(n)` for a size of the symbolic axis."""
        call, shapes = self.wrapped()
        special = ", special=True" * self.special_values
        samples = "".join(
            f"        sample({x.name[1:]}, {shape}, '{x.dtype}'{special}),\n"
            for x, shape in zip(self.inputs, shapes, strict=True)
        )
        arguments = f"def arguments({SYMBOL}=None):\n    return [\n{samples}    ]"
        return f"{PRELUDE}\n{self.main().source()}\n\nfunction = {call}\n\n{arguments}\n"

    def script(self):
        """A script that shows the failure, when run from the root of the repository."""
        exact = [x.exact for x in self.outputs] if not self.is_differentiated else None
        settings = "jax.config.update('jax_enable_x64', True)\n" * self.x64
        options = f"{exact}, {self.passes}, {self.symbol_sizes}, {self.target!r}"
        options += "".join(f", {key}={value!r}" for key, value in self.options)
        ending = f"{settings}compare(function, arguments, {options})\n"
        return f"# Seed {self.seed}\n{self.source()}\n{ending}"
