"""The header: what a C program sees. This is the only place where users' names become C."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from spile._impl.backends.code import Slot
from spile._impl.base import dtypes
from spile._impl.base.pytrees.paths import keystr, tree_leaves_with_path
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.dimensions import dimensions_of
from spile._native import PyTreeDef
from spile.export._exported import Exported

# In the order of their numbers. The first five are those of native/runtime/standalone.h.
STATUSES = {
    "OK": "no error",
    "OUT_OF_MEMORY": "the temporaries do not fit in memory",
    "CALLBACK_FAILED": "a callback returned something other than 0",
    "NO_BLAS": "OpenBLAS was not found: keep it beside the shared library, or on the run path",
    "BAD_BUFFER": "a pointer is null or misaligned, or two results overlap",
    "BAD_SIZE": "the function is not defined for these dimensions",
    "MISSING_CALLBACK": "a callback that has results is null",
    "UNSUPPORTED_CPU": "this processor lacks instructions that the library was exported for",
}
_ELEMENTS = {
    dtypes.bool_: ("bool", ""),
    dtypes.float32: ("float", ""),
    dtypes.float64: ("double", ""),
    dtypes.complex64: ("float", ", each a real and then an imaginary part"),
    dtypes.complex128: ("double", ", each a real and then an imaginary part"),
    dtypes.float0: ("void", ", which takes no memory"),
    dtypes.key: ("uint64_t", ", each with the first word of its key_data in the low half"),
}


def _as_comment(text: str) -> str:
    """Printable ASCII that cannot open or close a comment, join lines or form a trigraph."""
    return re.sub(r"[^ -~]|[/\\?]", lambda x: f"<U+{ord(x[0]):04X}>", text[:200])


def _identifiers(texts: Iterable[str]) -> list[str]:
    """Distinct C names. Each text starts with a prefix of ours, which keeps it from keywords."""
    taken: dict[str, None] = {}
    counts: dict[str, int] = {}
    for text in texts:
        name = stem = "_".join(re.findall("[A-Za-z0-9]+", text))[:60].rstrip("_")
        while name in taken:
            counts[stem] = counts.get(stem, 1) + 1
            name = f"{stem}_{counts[stem]}"
        taken[name] = None
    return list(taken)


def element_type(aval: ShapedArray) -> tuple[str, str]:
    """The C type that a pointer to the array has, and what else there is to say of it."""
    if aval.dtype in dtypes.INTEGERS:
        return f"{aval.dtype.name}_t", ""
    return _ELEMENTS.get(aval.dtype) or (f"uint{8 * aval.dtype.itemsize}_t", ", as its bits")


class Parameter(NamedTuple):
    type: str
    name: str
    remark: str = ""


def _array(name: str, aval: ShapedArray, is_read: bool, label: str = "") -> Parameter:
    element, note = element_type(aval)
    remark = f"{_as_comment(label)}{_as_comment(aval.strip_weak_type().str_short())}{note}"
    return Parameter(f"{'const ' * is_read}{element}*", name, remark)


def _leaves(tree: PyTreeDef, stem: str, label: str) -> list[tuple[str, str]]:
    """For each leaf, a text to name it by and its path in Python."""
    try:
        paths = [path for path, _ in tree_leaves_with_path(tree.unflatten([0] * tree.num_leaves))]
    except Exception:  # A container of the user's may insist on arrays.
        paths = []
    if len(paths) != tree.num_leaves:
        return [(f"{stem}_{k}", f"leaf {k} of {label}") for k in range(tree.num_leaves)]
    return [(f"{stem}_{keystr(x, simple=True, separator='_')}", label + keystr(x)) for x in paths]


def _declaration(head: str, parameters: Sequence[Parameter], indent: str = "") -> str:
    if not parameters:
        return f"{indent}{head}(void);"
    ends = [","] * (len(parameters) - 1) + [");"]
    texts = [f"{x.type} {x.name}{end}" for x, end in zip(parameters, ends, strict=True)]
    width = max(map(len, texts))
    lines = [
        f"    {text:{width}} /* {x.remark} */" if x.remark else f"    {text}"
        for text, x in zip(texts, parameters, strict=True)
    ]
    return textwrap.indent("\n".join([f"{head}(", *lines]), indent)


def _identity(slot: Slot) -> tuple[Any, ...]:
    types = [[(x.shape, x.dtype) for x in avals] for avals in (slot.in_avals, slot.out_avals)]
    return getattr(slot.function, "_callback", slot.function), types


def _python_name(slot: Slot) -> str:
    function = getattr(getattr(slot.function, "_callback", None), "function", slot.function)
    function = getattr(function, "func", function)  # That of a partial.
    return str(getattr(function, "__name__", type(function).__name__.lower()))


class Interface:
    def __init__(self, exported: Exported, name: str, slots: Sequence[Slot]) -> None:
        self.name, self._title = name, _as_comment(exported.fun_name)
        self.dimensions = dimensions_of(exported.in_avals)
        self._identities, distinct = list[Any](), []
        for slot in slots:
            if _identity(slot) not in self._identities:
                self._identities.append(_identity(slot))
                distinct.append(slot)
        fields = _identifiers(f"on_{_python_name(slot)}" for slot in distinct)
        self.callbacks = dict(zip(fields, distinct, strict=True))
        self.parameters = [*self._dimensions(), *self._arrays(exported)]
        if self.callbacks:
            self.parameters.append(Parameter(f"const {name}_callbacks*", "callbacks"))

    def _dimensions(self) -> list[Parameter]:
        plain = [x.partition("[")[0] for x in self.dimensions]
        return [
            Parameter(
                "int64_t",
                name,
                f"{_as_comment(text)} >= {x.low}" + f", and <= {x.high}" * (x.high < 2**63),
            )
            for x, text, name in zip(
                self.dimensions, plain, _identifiers(f"dim_{x}" for x in plain), strict=True
            )
        ]

    def _arrays(self, exported: Exported) -> list[Parameter]:
        args, kwargs = exported.in_tree.children()
        inputs = [*_leaves(args, "arg", "args"), *_leaves(kwargs, "arg", "kwargs")]
        leaves = [*inputs, *_leaves(exported.out_tree, "result", "result")]
        names, avals = _identifiers(x for x, _ in leaves), exported.in_avals + exported.out_avals
        return [
            _array(name, aval, k < len(inputs), f"{label}: ")
            for k, (name, aval, (_, label)) in enumerate(zip(names, avals, leaves, strict=True))
        ]

    def field_of(self, slot: Slot) -> str:
        """The pointer that serves a slot. Calls of one function at the same types share one."""
        return list(self.callbacks)[self._identities.index(_identity(slot))]

    def status(self, name: str) -> str:
        return f"{self.name.upper()}_{name}"

    def _callback_struct(self) -> str:
        fields = []
        for field, slot in self.callbacks.items():
            operands = [_array(f"arg_{k}", x, True) for k, x in enumerate(slot.in_avals)]
            results = [_array(f"result_{k}", x, False) for k, x in enumerate(slot.out_avals)]
            parameters = [Parameter("void*", "user"), *operands, *results]
            fields.append(_declaration(f"int (*{field})", parameters, "  "))
        return _CALLBACKS.format(name=self.name, fields="\n".join(fields))

    def header(self, cpu: str, static_flags: Sequence[str]) -> str:
        statuses = [
            f"  {self.status(name)} = {number}, /* {text} */"
            for number, (name, text) in enumerate(STATUSES.items())
        ]
        return _HEADER.format(
            name=self.name,
            title=self._title,
            cpu=cpu,
            flags=" ".join(static_flags),
            statuses="\n".join(statuses),
            callbacks=self._callback_struct() if self.callbacks else "",
            run=_declaration(f"int {self.name}_run", self.parameters),
        )


_HEADER = """\
/* The function {title}, which spile compiled for {cpu}.

   Link with -l{name}, or with lib{name}.a {flags} */
#ifndef SPILE_EXPORTED_{name}_H
#define SPILE_EXPORTED_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

enum {name}_status {{
{statuses}
}};
{callbacks}
/* Returns a status. Arrays are dense and row-major. A result may overlap an argument, but not
   another result. Any number of threads may call this at once. */
{run}

/* A sentence about a status. It need not be freed. */
const char* {name}_describe(int status);

/* Limits the threads that a call uses, its caller included. Results do not depend on it. */
void {name}_set_threads(int count);

#ifdef __cplusplus
}}
#endif

#endif
"""

_CALLBACKS = """
/* Each runs on the caller's thread, gets `user` first, and returns 0 to let the function go on.
   Its pointers are good until it returns. One that has no results may be null, and is skipped. */
typedef struct {name}_callbacks {{
  void* user;
{fields}
}} {name}_callbacks;
"""
