"""LLVM IR as text, in finished SSA form.

No LLVM pass runs on it, so this builder does their work: a pure instruction is emitted once, in
the outermost loop in which its operands exist.
"""

from __future__ import annotations

import contextlib
import functools
import re
import struct
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

from spile._impl.backends.cpu.loader import Build
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType

POINTER = np.dtype(object)
RARELY = "!prof !0"
_BATCH_SIZE = 300  # Machine instructions: several times the fixed cost of compiling a module.
_LONG_BLOCK = 400
_MOST_STORES = 128

# The short floats are held as their bits, and computed on as float32.
_TYPE_NAMES: dict[DType, str] = {
    **{t: f"i{8 * t.itemsize}" for t in dtypes.INTEGERS | dtypes.SHORT_FLOATS},
    dtypes.bool_: "i1",
    dtypes.float32: "float",
    dtypes.float64: "double",
    POINTER: "ptr",
}


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    return _TYPE_NAMES[dtype] if lanes == 1 else f"<{lanes} x {_TYPE_NAMES[dtype]}>"


def mangled(dtype: DType, lanes: int) -> str:
    """A type as it appears in the name of an intrinsic."""
    name = _TYPE_NAMES[dtype]
    name = {"float": "f32", "double": "f64", "ptr": "p0"}.get(name, name)
    return name if lanes == 1 else f"v{lanes}{name}"


def _constant_texts(values: np.ndarray) -> list[str]:
    if values.dtype == dtypes.bool_:
        return ["true" if x else "false" for x in values.tolist()]
    if values.dtype in (dtypes.float32, dtypes.float64):
        return ["0x" + struct.pack(">d", x).hex() for x in values.tolist()]
    return [str(x) for x in values.view(f"i{values.itemsize}").tolist()]


class SsaValue:
    """A scalar (`lanes == 1`) or a vector. A scalar stands for the same value in every lane."""

    __slots__ = ("constant", "depth", "dtype", "lanes", "origin", "text", "type")

    def __init__(self, text: str, dtype: DType, lanes: int, depth: int) -> None:
        self.text, self.dtype, self.lanes, self.depth = text, dtype, lanes, depth
        self.type = type_name(dtype, lanes)
        self.constant: np.ndarray | None = None  # One entry per lane, or one for all.
        self.origin: tuple[Any, ...] = ("",)  # How it was made, where a peephole can use that.

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


def constant(value: Any, dtype: DType, lanes: int = 1) -> SsaValue:
    """A scalar repeated `lanes` times, or a vector with the entries of an array."""
    if type(value) is int or (type(value) is float and value):  # Zeros differ, yet are equal.
        return _remembered_constant(value, dtype, lanes)
    if type(value) is np.ndarray and value.dtype == dtype and value.ndim <= 1:
        return _constant_of_bytes(value.tobytes(), dtype, lanes)
    return _constant(value, dtype, lanes)


def _constant(value: Any, dtype: DType, lanes: int) -> SsaValue:
    values = np.array(value, dtype, ndmin=1)
    texts = _constant_texts(values)
    lanes, name = max(lanes, len(texts)), _TYPE_NAMES[dtype]
    if lanes == 1:
        text = texts[0]
    elif len(texts) == 1:
        text = f"splat ({name} {texts[0]})"
    else:
        text = "<" + ", ".join([f"{name} {entry}" for entry in texts]) + ">"
    result = SsaValue(text, dtype, lanes, 0)
    result.constant = values
    return result


_remembered_constant = functools.lru_cache(4096, typed=True)(_constant)


@functools.lru_cache(4096)
def _constant_of_bytes(data: bytes, dtype: DType, lanes: int) -> SsaValue:
    return _constant(np.frombuffer(data, dtype), dtype, lanes)


def int64(value: int) -> SsaValue:
    return constant(value, dtypes.int64)


class Module:
    """The functions of a program. They go to the build in batches, each an LLVM module."""

    def __init__(
        self, build: Build, cold_nests: Container[Any] = (), checks_addresses: bool = False
    ) -> None:
        self.target, self._build, self.cold_nests = build.target, build, cold_nests
        self.prefix, self.checks_addresses = build.prefix, checks_addresses
        self.declarations: dict[str, str] = {}
        self.helpers: dict[Any, str] = {}  # Shared functions, by what they compute.
        self.inlined_instructions = 0
        self._names: dict[str, str] = {}
        self._batch: dict[str, str] = {}
        self._batch_size = 0

    def define(self, function: Function, result: SsaValue | None = None, name: str = "") -> str:
        """Add a function, unless the same one is there already. The one with a name comes last."""
        body, is_last = function.finish(result), bool(name)
        if body not in self._names:
            self._names[body] = name = self.prefix + (name or f"f{len(self._names)}")
            returns = result.type if result else "void"
            function.declare(name, returns, [x.type for x in function.parameters])
            size = function.instruction_count + function.split_count
            if min(size, self._batch_size) >= _BATCH_SIZE // 4:
                self._send(is_last=False)
            self._batch[name] = f"define {returns} @{name}{body}"
            self._batch_size += size
            if is_last or self._batch_size >= _BATCH_SIZE:
                self._send(is_last)
        return self._names[body]

    def global_constant(self, values: np.ndarray) -> SsaValue:
        """A pointer to read-only data."""
        data = "".join([f"\\{byte:02X}" for byte in values.tobytes()])
        body = f'private constant [{values.nbytes} x i8] c"{data}", align 64'
        if body not in self._names:
            self._names[body] = name = f"c{len(self._names)}"
            self.declarations[name] = f"@{name} = {body}"
        return SsaValue(f"@{self._names[body]}", POINTER, 1, 0)

    def add_text(self, text: str, is_last: bool = False) -> None:
        """Add a whole LLVM module."""
        self._build.add(f'target triple = "{self.target.triple}"\n\n{text}', is_last)

    def _send(self, is_last: bool) -> None:
        code = "\n\n".join(self._batch.values())
        used = sorted(set(re.findall(r"@([\w.]+)", code)) - self._batch.keys())
        attributes = 'attributes #0 = { nounwind noinline "probe-stack"="inline-asm" }'
        weights = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        parts = [code, *[self.declarations[name] for name in used], attributes, weights]
        self.add_text("\n\n".join(parts) + "\n", is_last)
        self._batch, self._batch_size = {}, 0


class _Scope:
    """A function body, loop body or branch. `floor` is the depth above which nothing may move."""

    __slots__ = ("block", "floor", "known", "lines", "stores")

    def __init__(self, block: str, floor: int) -> None:
        self.block, self.floor = block, floor
        self.lines: list[str] = []
        self.stores = 0  # In the present block.
        self.known: dict[Any, Any] = {}


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.target = module.target
        self.instruction_count = 0
        self.split_count = 0  # The further instructions that vectors of several registers take.
        self.parameters: list[SsaValue] = []
        self.is_cold = False  # Whether short code matters more than fast code just now.
        self._last_break = 0
        self._allocas: list[str] = []
        self._sinks: dict[int, SsaValue] = {}
        self._scopes = [_Scope("entry", 0)]

    def finish(self, result: SsaValue | None) -> str:
        lines = [*self._allocas, *self._scopes[0].lines, f"ret {result or 'void'}"]
        parameters = ", ".join(map(str, self.parameters))
        return f"({parameters}) #0 {{\nentry:\n  " + "\n  ".join(lines) + "\n}"

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def _fresh(self, prefix: str = "%v") -> str:
        self.instruction_count += 1
        return f"{prefix}{self.instruction_count}"

    def parameter(self, dtype: DType, lanes: int = 1) -> SsaValue:
        self.parameters.append(SsaValue(self._fresh(), dtype, lanes, 0))
        return self.parameters[-1]

    def stack(self, size: int) -> SsaValue:
        pointer = SsaValue(self._fresh(), POINTER, 1, 0)
        self._allocas.append(
            f"{pointer.text} = alloca [{size} x i8], align {min(size & -size, 64)}"
        )
        return pointer

    def sink(self, size: int) -> SsaValue:
        """Memory whose contents do not matter."""
        if size not in self._sinks:
            self._sinks[size] = self.stack(size)
        return self._sinks[size]

    @property
    def scope(self) -> object:
        """Stands for the innermost loop or branch that code is now going into."""
        return self._scopes[-1]

    def token(self) -> SsaValue:
        """Stands for the present state of some memory. Loads that name it stay after this point."""
        return SsaValue(self._fresh(), POINTER, 1, self.depth)

    def pure(
        self, text: str, dtype: DType, lanes: int, operands: Sequence[SsaValue], state: Any = None
    ) -> SsaValue:
        """The value of an instruction that can run early, or be shared. `state` is a token."""
        scopes = self._scopes
        depth = state.depth if state else 0
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
        key = (text, dtype, state)  # The text alone does not tell signed from unsigned.
        for scope in scopes[depth:]:
            if key in scope.known:
                return scope.known[key]
        depth = max(depth, scopes[-1].floor)
        self.split_count += (lanes - 1) * dtype.itemsize // self.target.vector_bytes
        result = scopes[depth].known[key] = SsaValue(self._fresh(), dtype, lanes, depth)
        scopes[depth].lines.append(f"{result.text} = {text}")
        return result

    def shared(
        self, key: Any, operands: Sequence[SsaValue], build: Callable[[], SsaValue]
    ) -> SsaValue:
        """Like `pure`, for many instructions that read only `operands`, and that may branch."""
        depth = max(operand.depth for operand in operands)
        key = (key, *map(str, operands))
        for scope in self._scopes[depth:]:
            if key in scope.known:
                return scope.known[key]
        with self.at(max(depth, self._scopes[-1].floor)):
            result = self._scopes[-1].known[key] = build()
        return result

    def impure(self, text: str, dtype: DType, lanes: int = 1) -> SsaValue:
        result = SsaValue(self._fresh(), dtype, lanes, self.depth)
        self._scopes[-1].lines.append(f"{result.text} = {text}")
        return result

    def opaque(self, x: SsaValue) -> SsaValue:
        """Hides a counter from LLVM's strength reduction, which doubles its time for no gain."""
        return self.impure(f'call {x.type} asm "", "=r,0"({x}) nounwind memory(none)', x.dtype)

    def statement(self, text: str) -> None:
        self._scopes[-1].lines.append(text)

    def declare(self, name: str, returns: str, argument_types: Sequence[str]) -> None:
        self.module.declarations[name] = f"declare {returns} @{name}({', '.join(argument_types)})"

    def call(
        self, name: str, dtype: DType, lanes: int, *args: SsaValue, state: Any = None
    ) -> SsaValue:
        """Call an intrinsic or a C function that has no effects."""
        returns = type_name(dtype, lanes)
        self.declare(name, returns, [arg.type for arg in args])
        text = f"call {returns} @{name}({', '.join(map(str, args))})"
        return self.pure(text, dtype, lanes, args, state)

    def call_for_effect(self, name: str, *args: SsaValue) -> None:
        self.declare(name, "void", [arg.type for arg in args])
        self.statement(f"call void @{name}({', '.join(map(str, args))})")

    @contextlib.contextmanager
    def at(self, depth: int) -> Iterator[None]:
        """Emit into an enclosing scope, just before the inner ones begin."""
        scopes = self._scopes
        self._scopes = scopes[: depth + 1]
        try:
            yield
        finally:
            self._scopes = scopes

    @contextlib.contextmanager
    def emitting(self, nest: Any) -> Iterator[None]:
        self.is_cold = nest in self.module.cold_nests
        yield
        self.is_cold = False

    def _begin_block(self, label: str) -> None:
        self._scopes[-1].lines.append(f"{label}:")
        self._scopes[-1].block, self._scopes[-1].stores = label, 0

    def end_long_block(self) -> None:
        """LLVM's time on one block grows with the square of its loads and stores."""
        if self.instruction_count > self._last_break + _LONG_BLOCK:
            self._end_block()

    def store(self, value: SsaValue, address: SsaValue, alignment: int) -> None:
        self.statement(f"store {value}, {address}, align {alignment}")
        self._scopes[-1].stores += 1
        if self._scopes[-1].stores == _MOST_STORES:
            self._end_block()

    def _end_block(self) -> None:
        """Across a plain branch, LLVM would join the two blocks again."""
        label, self._last_break = self._fresh("next"), self.instruction_count
        self.statement(f'callbr void asm sideeffect "", ""() to label %{label} []')
        self._begin_block(label)

    def leave_if(self, condition: SsaValue, status: SsaValue) -> None:
        """Return `status` from the function if `condition`, which is rare."""
        leave, stay = self._fresh("leave"), self._fresh("stay")
        self.statement(f"br {condition}, label %{leave}, label %{stay}, {RARELY}")
        self.statement(f"{leave}:\n  ret {status}")
        self._begin_block(stay)

    def _open_loop(self, initial: Sequence[SsaValue]) -> tuple[str, list[SsaValue]]:
        head = self._fresh("loop")
        self._scopes.append(_Scope(head, self._scopes[-1].floor))
        return head, [SsaValue(self._fresh(), x.dtype, x.lanes, self.depth) for x in initial]

    def _close_loop(
        self,
        head: str,
        phis: list[SsaValue],
        initial: Sequence[SsaValue],
        following: Sequence[SsaValue],
    ) -> None:
        inner, outer = self._scopes.pop(), self._scopes[-1]
        outer.lines += [f"br label %{head}", f"{head}:"]
        for phi, first, later in zip(phis, initial, following, strict=True):
            edges = f"[{first.text}, %{outer.block}], [{later.text}, %{inner.block}]"
            outer.lines.append(f"{phi.text} = phi {phi.type} {edges}")
        outer.lines += inner.lines

    def _after_loop(self, done: str, values: Sequence[SsaValue]) -> list[SsaValue]:
        self._begin_block(done)
        return [SsaValue(x.text, x.dtype, x.lanes, self.depth) for x in values]

    def while_loop(
        self,
        initial: Sequence[SsaValue],
        test: Callable[[list[SsaValue]], SsaValue],
        body: Callable[[list[SsaValue]], Sequence[SsaValue]],
    ) -> list[SsaValue]:
        head, phis = self._open_loop(initial)
        again, done = self._fresh("body"), self._fresh("done")
        self.statement(f"br {test(phis)}, label %{again}, label %{done}")
        self._begin_block(again)
        following = body(phis)
        self.statement(f"br label %{head}")
        self._close_loop(head, phis, initial, following)
        return self._after_loop(done, phis)

    def branch(
        self, index: SsaValue, cases: Sequence[Callable[[], Sequence[SsaValue]]], rare: bool = False
    ) -> list[SsaValue]:
        """Run the case with that number; a bool picks among two. If `rare`, case 1 seldom runs."""
        labels, join = [self._fresh("case") for _ in cases], self._fresh("join")
        arms = []
        for label, case in zip(labels, cases, strict=True):
            self._scopes.append(_Scope(label, self.depth + 1))
            results = case()
            arms.append((self._scopes.pop(), results))
        if index.dtype == dtypes.bool_:
            weights = f", {RARELY}" if rare else ""
            self.statement(f"br {index}, label %{labels[1]}, label %{labels[0]}{weights}")
        else:
            table = " ".join(f"{index.type} {k}, label %{x}" for k, x in enumerate(labels[:-1]))
            self.statement(f"switch {index}, label %{labels[-1]} [{table}]")
        for label, (scope, _) in zip(labels, arms, strict=True):
            self._scopes[-1].lines += [f"{label}:", *scope.lines, f"br label %{join}"]
        self._begin_block(join)
        merged = []
        for k, first in enumerate(arms[0][1]):
            edges = ", ".join(f"[{results[k].text}, %{scope.block}]" for scope, results in arms)
            merged.append(self.impure(f"phi {first.type} {edges}", first.dtype, first.lanes))
        return merged

    def repeat(
        self,
        count: SsaValue,
        initial: Sequence[SsaValue],
        body: Callable[[SsaValue, list[SsaValue]], Sequence[SsaValue]],
        is_positive: bool = False,
    ) -> list[SsaValue]:
        """`for i in range(count)`, carrying values."""

        def run() -> list[SsaValue]:
            start, done = [int64(0), *initial], self._fresh("done")
            head, phis = self._open_loop(start)
            following = body(phis[0], phis[1:])
            i = self.opaque(self.impure(f"add nuw nsw {phis[0]}, 1", dtypes.int64))
            again = self.impure(f"icmp slt {i}, {count.text}", dtypes.bool_)
            self.statement(f"br {again}, label %{head}, label %{done}")
            self._close_loop(head, phis, start, [i, *following])
            return self._after_loop(done, following)

        if count.constant is None:
            if is_positive:
                return run()
            some = self.pure(f"icmp sgt {count}, 0", dtypes.bool_, 1, [count])
            return self.branch(some, [lambda: initial, run])
        if count.constant[0] <= 1:
            return list(body(int64(0), list(initial)) if count.constant[0] == 1 else initial)
        return run()
