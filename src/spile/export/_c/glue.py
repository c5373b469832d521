"""The C between the header and the machine code: it checks sizes and lays out the buffers."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from spile._impl.backends.code import ENTRY, MAX_BYTES, Slot
from spile._impl.backends.cpu.target import Target
from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.dimensions import dimensions_of
from spile._impl.ir.sizes import Atom, Size
from spile.export._c.interface import STATUSES, Interface
from spile.export._c.programs import ExportedProgram


def _initialiser(items: Iterable[str], last: str = "0") -> str:
    """C has no empty arrays, so there is one more element."""
    return "{" + ", ".join([*items, last]) + "}"


class _Sizes:
    """Statements that compute sizes, each once. They set `bad` if they cannot."""

    def __init__(self, dimensions: Sequence[Atom]) -> None:
        self.lines: list[str] = []
        self._names: dict[str, str] = {}
        self._dimensions = {x: f"state->dimensions[{k}]" for k, x in enumerate(dimensions)}

    def _apply(self, operation: str, a: str, b: str) -> str:
        text = f"spile_{operation}(&bad, {a}, {b})"
        if text not in self._names:
            self._names[text] = f"size{len(self._names)}"
            self.lines.append(f"const int64_t {self._names[text]} = {text};")
        return self._names[text]

    def _atom(self, atom: Atom) -> str:
        if atom.operation is None:
            return self._dimensions[atom]
        return self._apply(atom.operation, *map(self, atom.operands))

    def _number(self, value: int) -> str:
        return f"INT64_C({value})" if abs(value) < 2**63 else "(bad = 1)"

    def __call__(self, size: Size) -> str:
        terms = []
        for monomial, c in sizes.terms_of(size).items():
            factors = [*map(self._atom, monomial), *[self._number(c)] * (c != 1 or not monomial)]
            terms.append(functools.reduce(functools.partial(self._apply, "mul"), factors))
        return functools.reduce(functools.partial(self._apply, "add"), terms or ["0"])


def _nbytes(aval: ShapedArray) -> Size:
    return aval.size * aval.storage_dtype.itemsize


def _alignment(aval: ShapedArray) -> int:
    return max(aval.storage_dtype.itemsize // (2 if aval.dtype in dtypes.COMPLEXES else 1), 1)


class _Glue:
    def __init__(self, interface: Interface, blas: str | None) -> None:
        self.interface, self.status = interface, interface.status
        self.dimensions = interface.dimensions
        self.blas = f'"{blas}"' if blas else "0"

    def _call_user(self, slot: Slot) -> list[str]:
        pointer = f"state->callbacks->{self.interface.field_of(slot)}"
        buffers = [f"buffers[{k}]" for k in range(len(slot.in_avals) + len(slot.out_avals))]
        call = f"{pointer}({', '.join(['state->callbacks->user', *buffers])})"
        return [f"return {pointer} && {call} ? {self.status('CALLBACK_FAILED')} : 0;"]

    def callback(self, program: ExportedProgram) -> str:
        cases = []
        for number, slot in enumerate(program.code.slots):
            body = self._call_user(slot)
            cases += [f"  case {number}: {{", *[f"    {line}" for line in body], "  }"]
        return _function(
            f"static int32_t {program.prefix}callback(const void* erased, int64_t slot, "
            "void** buffers)",
            "const State* state = erased;",
            "switch (slot) {",
            *cases,
            "}",
            f"return {self.status('CALLBACK_FAILED')};",
        )

    def launch(self, program: ExportedProgram) -> str:
        """A function whose `given` has the arguments and then the results."""
        prefix, closed, size = program.prefix, program.closed, _Sizes(self.dimensions)
        avals, count = [*closed.in_avals, *closed.out_avals], len(closed.in_avals)
        own = dimensions_of(closed.in_avals)
        limits = [sizes.Poly({(x,): 1}) - x.low for x in own]
        limits += [x.high - sizes.Poly({(x,): 1}) for x in own if x.high < 2**63]
        required = [f"bad |= {size(n)} < 0;" for n in (*limits, *program.nonnegative_sizes())]
        largest = dict.fromkeys([*map(_nbytes, avals), *program.code.facts.symbolic_extents])
        required += [f"bad |= {size(n)} > INT64_C({MAX_BYTES});" for n in largest]
        extents = [f"{{{size(_nbytes(x))}, {_alignment(x)}}}" for x in avals]

        held = len(program.code.constants) + len(program.code.facts.packings)
        symbols = [f"{prefix}constant{k}" for k in range(held)]
        constants = [*[f"(void*){x}" for x in symbols], *["dimensions"] * bool(own)]
        given = [f"given[{k}]" for k in range(len(avals))]
        fields = [prefix + ENTRY, f"{prefix}callback", count, len(constants), len(avals) - count]
        return _function(
            f"static int32_t {prefix}launch(const State* state, void** given)",
            f"extern spile_entry {prefix}{ENTRY};",
            *[f"extern const char {symbol}[];" for symbol in symbols],
            f"static const spile_program program = {_initialiser(map(str, fields), self.blas)};",
            "int bad = 0;",
            *size.lines,
            *required,
            f"const spile_extent extents[] = {_initialiser(extents, '{0, 0}')};",
            f"if (bad) return {self.status('BAD_SIZE')};",
            f"int64_t dimensions[] = {_initialiser(size(sizes.Poly({(x,): 1})) for x in own)};",
            f"void* buffers[] = {_initialiser([*given[:count], *constants, *given[count:]])};",
            "return spile_run(&program, state, buffers, extents);",
        )

    def run(self, program: ExportedProgram, target: Target) -> str:
        """Parameters go by their positions, so that no name of the user's can hide one of ours."""
        interface, lines = self.interface, []
        names = [f"p{k}" for k in range(len(interface.parameters))]
        count = len(interface.dimensions)
        arrays = names[count : len(names) - bool(interface.callbacks)]
        if target.triple.startswith("x86_64") and target.features:
            tests = [f'__builtin_cpu_supports("{x[1:]}")' for x in target.features.split(",")]
            lines += [f"if (!({' && '.join(tests)})) return {self.status('UNSUPPORTED_CPU')};"]
        last = "0"
        if interface.callbacks:
            last = names[-1]
            lines += [f"static const {interface.name}_callbacks none;"]
            lines += [f"if (!{last}) {last} = &none;"]
        for field, slot in interface.callbacks.items():
            if slot.out_avals:
                lines += [f"if (!{last}->{field}) return {self.status('MISSING_CALLBACK')};"]
        typed = [f"{x.type} {name}" for x, name in zip(interface.parameters, names, strict=True)]
        return _function(
            f"int {interface.name}_run({', '.join(typed) or 'void'})",
            *lines,
            f"const State state = {{{last}, {_initialiser(names[:count])}}};",
            f"void* given[] = {_initialiser(f'(void*){x}' for x in arrays)};",
            f"return {program.prefix}launch(&state, given);",
        )


def _function(head: str, *body: str) -> str:
    return "\n".join([f"{head} {{", *[f"  {line}" for line in body], "}"])


def glue_source(
    interface: Interface, program: ExportedProgram, target: Target, blas: str | None
) -> str:
    """It follows the header, and native/runtime/standalone.h."""
    glue, name, known = _Glue(interface, blas), interface.name, len(STATUSES)
    callbacks = f"{name}_callbacks" if interface.callbacks else "void"
    state = f"const {callbacks}* callbacks; int64_t dimensions[{len(glue.dimensions) + 1}];"
    texts = _initialiser((f'"{text}"' for text in STATUSES.values()), '"an unknown status"')
    return "\n\n".join(
        [
            f"typedef struct {{ {state} }} State;",
            glue.callback(program),
            glue.launch(program),
            glue.run(program, target),
            _function(
                f"const char* {name}_describe(int status)",
                f"static const char* const texts[] = {texts};",
                f"return texts[status >= 0 && status < {known} ? status : {known}];",
            ),
            _function(f"void {name}_set_threads(int count)", "spile_set_threads(count);"),
            "",
        ]
    )
