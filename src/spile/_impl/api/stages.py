"""The stages of compilation, taken one at a time: `jit(f).trace(...).lower().compile()`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from spile._impl.api.arguments import CallArguments, split_call
from spile._impl.api.placement import backend
from spile._impl.api.protocol.showing import show_closed
from spile._impl.api.shapes import close, describe_arrays, own_results, plain_type
from spile._impl.base.absent import absent_attribute
from spile._impl.base.config import settings
from spile._impl.base.placement.devices import (
    Device,
    current_device,
    install_platforms,
    on_each_device,
)
from spile._impl.base.placement.shardings import Placement, common_home
from spile._impl.base.source import explain
from spile._impl.collector import collector_paused
from spile._impl.ir.avals import Description, ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.calls.execution import Launch, compile_across, install_compiler, prepare_launch
from spile._impl.ops.parallel.replication import replicated_if_tapped
from spile._impl.ops.placement import Placements
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import Tracer, Value, leaked_tracer_error, to_array
from spile._impl.trace.eager import placement_of
from spile._impl.transforms.dce import prune_jaxpr
from spile._impl.transforms.forms import Staged
from spile._impl.transforms.masks import Mask, others
from spile._impl.transforms.state import State, positions_of_mutable
from spile._native import ArrayImpl, PyTreeDef

if TYPE_CHECKING:
    from spile._impl.backends.compile import Program

CompilerOptions = dict[str, Any]


def compile_jaxpr(closed: ClosedJaxpr, name: str, donated: Sequence[int] = ()) -> Program:
    """Only an accelerator needs to know what is `donated`. The CPU is told at each call."""
    if (device := current_device()).is_accelerator and not on_each_device.value:
        return device.compile(closed, name, donated)
    with collector_paused():
        from spile._impl.backends import compile  # Imported late, because it loads LLVM.

        return backend.backend_compile_and_load(
            backend.cpu, lambda: compile.compile_jaxpr(replicated_if_tapped(closed), name)
        )


def _plugin_devices(platform: str) -> list[Device]:
    from spile._impl.backends.pjrt.devices import devices_of  # Few programs need it.

    return devices_of(platform)


install_compiler(compile_jaxpr)
install_platforms(_plugin_devices)


def require_concrete(values: list[Value]) -> None:
    for x in values:
        if isinstance(x, Tracer):
            raise leaked_tracer_error(x)


def fill_unread(closed: ClosedJaxpr, values: list[Value]) -> list[Value]:
    """A ShapeDtypeStruct has no value, which does not matter to a function that never reads it."""
    if not any(isinstance(x, Description) for x in values):
        return values
    _, used = prune_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), False)
    return [
        zeros(get_aval(x)) if isinstance(x, Description) and not is_used else x
        for x, is_used in zip(values, used)  # The values may be only the first operands.
    ]


def program_of(staged: Staged, name: str, donated: Sequence[int]) -> Program:
    """The machine code of a traced function, which lives as long as the trace does."""
    donated = donated if current_device().is_accelerator else ()
    forms, key = staged.jaxpr.forms, (program_of, settings(), *donated)
    if key not in forms:
        require_concrete(staged.consts)
        constants = [to_array(x) for x in fill_unread(staged.jaxpr, staged.consts)]
        forms[key] = compile_jaxpr(close(Staged(staged.jaxpr, constants)), name, donated)
    return forms[key]


def delete_donated(leaves: list[Value], donated: list[int]) -> None:
    for position in donated:
        if placement_of(leaves[position]) or type(leaves[position]) is ArrayImpl:
            leaves[position].delete()


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """What a stage knows of one leaf of the arguments."""

    shape: tuple[Any, ...]
    dtype: Any
    donated: bool


class Traced:
    """A function, traced for arguments of given types."""

    def __init__(
        self,
        name: str,
        staged: Staged,
        call: CallArguments,
        out_tree: PyTreeDef,
        donated: list[int],
        moved: Mask,
        home: Placement | None,
        state: State | None = None,
    ) -> None:
        """The arguments that are `moved` have a sharding of their own, so they may lie anywhere."""
        self.fun_name, self.in_tree, self.out_tree = name, call.tree, out_tree
        self._staged, self._donated, self._moved, self._home = staged, donated, moved, home
        self._state = state
        self._given = tuple(map(placement_of, self._operands(call.leaves)))
        self._leaf_types = list(map(plain_type, call.leaves)) if state else []

    def _operands(self, leaves: list[Any]) -> list[Value]:
        return self._state.operands(leaves) if self._state else leaves

    def _finish(self, leaves: list[Any], outputs: Sequence[Value]) -> Any:
        return self.out_tree.unflatten(
            self._state.finish(leaves, outputs) if self._state else outputs
        )

    @functools.cached_property
    def _closed(self) -> ClosedJaxpr:
        return close(self._staged)

    @functools.cached_property
    def jaxpr(self) -> ClosedJaxpr:
        return show_closed(self._closed)

    @property
    def in_avals(self) -> Any:
        return self.in_tree.unflatten(self._leaf_types if self._state else self._closed.in_avals)

    @property
    def out_info(self) -> Any:
        return describe_arrays(self.out_tree, own_results(self._staged, self._state))

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        """The positions of the donated leaves."""
        return tuple(self._donated)

    @property
    def args_info(self) -> Any:
        avals = enumerate(self.in_tree.flatten_up_to(self.in_avals))
        return self.in_tree.unflatten(
            [ArgInfo(a.shape, a.dtype, i in self._donated) for i, a in avals]
        )

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """One lowering serves every platform, so `lowering_platforms` changes nothing."""
        return Lowered(self)

    def _launch(self, inputs: Placements) -> Launch:
        """An accelerator's is kept, since each of its calls comes through here."""
        forms = self._staged.jaxpr.forms
        key = (Traced, settings(), self._home, self._moved, tuple(self._donated), *inputs)
        launch = forms.get(key) or self._prepare(list(inputs))
        if any(where and where.sharding._accelerator for where in launch.placements):
            forms[key] = launch
        return launch

    def _prepare(self, inputs: list[Placement | None]) -> Launch:
        staged, consts = self._staged, [placement_of(x) for x in self._staged.consts]
        home = self._home or common_home(self.fun_name, consts + others(inputs, self._moved))

        def compile() -> Program:
            across = compile_across(staged.jaxpr, staged.consts, consts + inputs, self.fun_name)
            donated = () if self._state else self._donated  # References shift the positions.
            return across or program_of(staged, self.fun_name, donated)

        return prepare_launch(staged.jaxpr, consts + inputs, home, compile)

    def _run(self, launch: Launch, leaves: list[Any], operands: list[Value]) -> Any:
        results = launch(*operands)
        delete_donated(leaves, self._donated)
        return self._finish(leaves, results)


class _Stage:
    __getattr__ = absent_attribute

    def __deepcopy__(self, memo: dict[int, Any]) -> _Stage:
        return self

    def __init__(self, traced: Traced) -> None:
        self._traced = traced
        self.in_tree, self.out_tree = traced.in_tree, traced.out_tree
        self.in_avals, self.out_info = traced.in_avals, traced.out_info
        self.args_info, self.donate_argnums = traced.args_info, traced.donate_argnums


class Lowered(_Stage):
    """A traced function that is ready to be compiled."""

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The program as StableHLO. With `debug_info`, each operation has its source line."""
        from spile._impl.backends.stablehlo.module import to_stablehlo  # Few programs need it.

        if dialect not in (None, "stablehlo"):
            raise ValueError(explain(f"There is no dialect {dialect!r}.", "Use 'stablehlo'."))
        require_concrete(self._traced._closed.consts)
        return to_stablehlo(self._traced._closed, self._traced.fun_name, debug_info)

    def compile(
        self, compiler_options: CompilerOptions | None = None, *, device_assignment: Any = None
    ) -> Compiled:
        """Both options are XLA's, and are ignored: the arguments of a call say where it runs."""
        return Compiled(self._traced)

    def cost_analysis(self) -> dict[str, float]:
        """That of the compiled function."""
        return self.compile().cost_analysis()


class MemoryStats(NamedTuple):
    generated_code_size_in_bytes: int
    argument_size_in_bytes: int
    output_size_in_bytes: int
    temp_size_in_bytes: int
    alias_size_in_bytes: int = 0  # A result never takes an argument's memory.


class Compiled(_Stage):
    """Machine code for one signature. It takes the arguments that are not static."""

    def __init__(self, traced: Traced) -> None:
        super().__init__(traced)
        inputs = tuple(x if x and x.sharding._accelerator else None for x in traced._given)
        self._launches = {inputs: traced._launch(inputs)}
        self._program = self._launches[inputs].program

    def as_text(self) -> str:
        """The LLVM IR, or for an accelerator the StableHLO."""
        return self._program.text

    def cost_analysis(self) -> dict[str, float]:
        """Estimates for one call. Every branch counts, and a `while` as 1,000 steps."""
        return self._program.costs()

    def memory_analysis(self) -> MemoryStats:
        """What one call needs, besides a few hundred kilobytes for each thread."""
        return MemoryStats(**self._program.memory_sizes())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, tree, _ = split_call(args, kwargs)
        if any(isinstance(x, Tracer) for x in leaves):
            problem = "Cannot apply JAX transformations to a function that is compiled already."
            raise TypeError(explain(problem, "Transform the jitted function instead."))
        fix = "Compile the function again for these arguments."
        if tree != self.in_tree:
            problem = f"Function compiled with input pytree {self.in_tree}, and called with {tree}."
            raise TypeError(explain(problem, fix))
        state = self._traced._state
        if positions_of_mutable(leaves) != list(state.positions if state else ()):
            problem = "Function compiled with references in other places among its arguments."
            raise TypeError(explain(problem, fix))
        operands = self._traced._operands(leaves)
        expected, given = self._traced._closed.in_avals, [get_aval(x) for x in operands]
        if not self._program.dimensions and not all(map(ShapedArray.matches, expected, given)):
            problem = (
                "Argument types differ from the types for which this computation was compiled: "
                f"{', '.join(map(str, given))} in place of {', '.join(map(str, expected))}."
            )
            raise TypeError(explain(problem, fix))
        inputs: tuple[Any, ...] = tuple(map(placement_of, operands))
        if inputs not in self._launches:
            self._launches[inputs] = self._traced._launch(inputs)
        return self._traced._run(self._launches[inputs], leaves, operands)
