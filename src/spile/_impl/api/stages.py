"""The stages of compilation, taken one at a time: `jit(f).trace(...).lower().compile()`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spile._impl.api.arguments import split_call
from spile._impl.api.shapes import close, describe_arrays
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.calls.execution import install_compiler
from spile._impl.trace.core import Tracer, Value, leaked_tracer_error, to_array
from spile._impl.transforms.forms import Staged
from spile._native import ArrayImpl, PyTreeDef

if TYPE_CHECKING:
    from spile._impl.backends.compile import Program


def compile_jaxpr(closed: ClosedJaxpr, name: str) -> Program:
    from spile._impl.backends import (
        compile,  # It loads LLVM, which most of an import's time would be.
    )

    return compile.compile_jaxpr(closed, name)


install_compiler(compile_jaxpr)


def require_concrete(values: list[Value]) -> None:
    for x in values:
        if isinstance(x, Tracer):
            raise leaked_tracer_error(x)


def program_of(staged: Staged, name: str) -> Program:
    """The machine code of a traced function, which lives as long as the trace does."""
    forms, key = staged.jaxpr.forms, (program_of, settings())
    if key not in forms:
        require_concrete(staged.consts)
        constants = [to_array(x) for x in staged.consts]
        forms[key] = compile_jaxpr(close(Staged(staged.jaxpr, constants)), name)
    return forms[key]  # type: ignore[no-any-return]


def delete_donated(leaves: list[Value], donated: list[int]) -> None:
    for position in donated:
        if type(leaves[position]) is ArrayImpl:
            leaves[position].delete()


class Traced:
    """A function, traced for arguments of given types."""

    def __init__(
        self, name: str, staged: Staged, in_tree: PyTreeDef, out_tree: PyTreeDef, donated: list[int]
    ) -> None:
        self.fun_name, self.in_tree, self.out_tree = name, in_tree, out_tree
        self.jaxpr = close(staged)
        self._staged, self._donated = staged, donated

    @property
    def in_avals(self) -> Any:
        return self.in_tree.unflatten(self.jaxpr.in_avals)

    @property
    def out_info(self) -> Any:
        return describe_arrays(self.out_tree, self.jaxpr.out_avals)

    def lower(self) -> Lowered:
        return Lowered(self)


class _Stage:
    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self.in_tree, self.out_tree = traced.in_tree, traced.out_tree
        self.in_avals, self.out_info = traced.in_avals, traced.out_info


class Lowered(_Stage):
    """A traced function that is ready to be compiled."""

    def as_text(self, *, debug_info: bool = False) -> str:
        """The program, as a jaxpr. With `debug_info`, each equation shows its source line."""
        return self._traced.jaxpr.pretty_print(source_info=debug_info, name_stack=debug_info)

    def compile(self) -> Compiled:
        return Compiled(self._traced)


class Compiled(_Stage):
    """Machine code for one signature. It takes the arguments that are not static."""

    def __init__(self, traced: Traced) -> None:
        super().__init__(traced)
        self._program = program_of(traced._staged, traced.fun_name)

    def as_text(self) -> str:
        """The LLVM IR."""
        return self._program.text

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree, _ = split_call(args, kwargs)
        if any(isinstance(x, Tracer) for x in leaves):
            problem = "Cannot apply JAX transformations to a function that is compiled already."
            raise TypeError(explain(problem, "Transform the jitted function instead."))
        fix = "Compile the function again for these arguments."
        if tree != self.in_tree:
            problem = f"Function compiled with input pytree {self.in_tree}, and called with {tree}."
            raise TypeError(explain(problem, fix))
        expected, given = self._traced.jaxpr.in_avals, [get_aval(x) for x in leaves]
        if not self._program.dimensions and not all(map(ShapedArray.matches, expected, given)):
            problem = (
                "Argument types differ from the types for which this computation was compiled: "
                f"{', '.join(map(str, given))} in place of {', '.join(map(str, expected))}."
            )
            raise TypeError(explain(problem, fix))
        results = self._program(*leaves)
        delete_donated(leaves, self._traced._donated)
        return self.out_tree.unflatten(results)
