"""The structure of a jaxpr as plain data: the persistent cache's key, and an exported file's body.

docs/export.md describes the format. Files that users have stored must go on being read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import Atom, Poly
from spile._impl.ops import sparse  # noqa: F401  A stored program may hold its primitive.
from spile._impl.ops.callbacks.host import host_call_p
from spile._impl.ops.control.sized import STEPS
from spile._impl.ops.fft import FftType
from spile._impl.ops.precision import Precision
from spile._impl.trace.core import Value
from spile._impl.trace.declare import builtin_primitives
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.structure import Operands, Step, structure
from spile._native import ArrayImpl, adopt, make_literal

_DTYPES: dict[str, Any] = {str(dtype): dtype for dtype in (*dtypes.ALL, dtypes.key)}
_DTYPES["float0"] = dtypes.float0
_CHOICES: dict[Any, str] = {Precision: "precision", FftType: "fft"}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Opaque(Exception):
    """The program holds something, such as a Python function, that has no form as data."""


class Encoder:
    """Jaxprs go to `jaxprs`, inner ones first, and the bytes of large arrays to `blobs`."""

    def __init__(self, keeps_functions: bool = False) -> None:
        self.jaxprs: list[Any] = []
        self.blobs: list[bytes] = []
        # The Python functions that the program calls, which are then named by position.
        self.functions: list[Callable[..., Any]] | None = [] if keeps_functions else None
        self._numbers: dict[Jaxpr, int] = {}

    def value(self, x: Any) -> Any:
        kind = type(x)
        if x is None or kind in (int, bool, str):
            return x
        if kind in (tuple, list):
            return [self.value(item) for item in x]
        if kind in (float, complex):
            return {kind.__name__: np.array(x).tobytes().hex()}
        if kind is ShapedArray:
            return {"type": [self.value(x.shape), self._dtype(x.dtype), x.weak_type]}
        if kind is ClosedJaxpr:
            return {"jaxpr": self.jaxpr(x.jaxpr)}
        if kind is Poly:
            return {"size": [[c, *map(self._atom, term)] for term, c in sorted(x.terms.items())]}
        if kind in _CHOICES:
            return {_CHOICES[kind]: x.name}
        if isinstance(x, (np.dtype, dtypes.ExtendedDType)):
            return {"dtype": self._dtype(x)}
        if isinstance(x, (np.ndarray, np.generic)) and not x.ndim:
            return {"number": [self._dtype(x.dtype), x.tobytes().hex()]}
        raise Opaque(repr(x))

    def array(self, x: Value) -> Any:
        self.blobs.append(x._value.tobytes())
        return [self.value(x.aval), len(self.blobs) - 1]

    def _dtype(self, dtype: Any) -> str:
        if dtype not in _NAMES:
            raise Opaque(f"the dtype {dtype}")
        return _NAMES[dtype]

    def _atom(self, atom: Atom) -> Any:
        if atom.operation:
            return [atom.operation, *self.value(atom.operands)]
        name, high = atom.partition("[")[0], None if atom.high == math.inf else atom.high
        return ["dimension", name, atom.low, high]

    def jaxpr(self, jaxpr: Jaxpr) -> int:
        if jaxpr not in self._numbers:
            inputs, steps, outputs = structure(jaxpr)
            eqns = [[x.primitive.name, self._read(x.operands), self._parameters(x)] for x in steps]
            self.jaxprs.append([self.value(inputs), eqns, self._read(outputs)])
            self._numbers[jaxpr] = len(self.jaxprs) - 1
        return self._numbers[jaxpr]

    def _read(self, operands: Operands) -> list[Any]:
        return [self._literal(x) if type(x) is Literal else x for x in operands]

    def _literal(self, x: Literal) -> Any:
        return [self._dtype(x.aval.dtype), x.aval.weak_type, x.val._value.tobytes().hex()]

    def _parameters(self, step: Step) -> dict[str, Any]:
        primitive, params = step.primitive, step.params
        if builtin_primitives.get(primitive.name) is not primitive:
            raise Opaque(f"the primitive {primitive.name}")
        if primitive is host_call_p:
            if self.functions is None:
                raise Opaque("a callback into Python or a foreign call")
            self.functions.append(params["function"])
            params = params | {"function": len(self.functions) - 1}
        return {key: self.value(x) for key, x in params.items()}


class Decoder:
    """Types each equation as tracing would, so whatever it returns is a well-formed program."""

    def __init__(self, jaxprs: Sequence[Any], blobs: Sequence[bytes]) -> None:
        self._blobs = blobs
        self.jaxprs: dict[int, ClosedJaxpr] = {}
        for number, (inputs, eqns, outputs) in enumerate(jaxprs):
            self.jaxprs[number] = ClosedJaxpr(self._jaxpr(inputs, eqns, outputs))

    def value(self, data: Any) -> Any:
        if type(data) is list:
            return tuple(map(self.value, data))
        if type(data) is not dict:
            if type(data) is float:
                raise ValueError(f"{data} is not a whole number")
            return data
        ((tag, content),) = data.items()
        if tag in ("float", "complex"):
            return np.frombuffer(bytes.fromhex(content), tag).item()
        if tag == "type":
            shape, name, weak_type = self.value(content)
            if any(sizes.is_nonnegative(n) is False for n in shape):
                raise ValueError(f"{shape} is not a shape")
            return ShapedArray(shape, _DTYPES[name], weak_type)
        if tag == "size":
            return sum(int(c) * math.prod(map(self._atom, atoms)) for c, *atoms in content)
        if tag == "number":
            return _from_bytes(ShapedArray((), _DTYPES[content[0]]), bytes.fromhex(content[1]))[()]
        tables: dict[str, Any] = {"jaxpr": self.jaxprs, "dtype": _DTYPES}
        tables |= {name: choice for choice, name in _CHOICES.items()}
        return tables[tag][content]

    def array(self, data: Any) -> ArrayImpl:
        aval = self.value(data[0])
        return adopt(aval, _from_bytes(aval, self._blobs[data[1]]))

    def _atom(self, data: Any) -> Any:
        operation, *operands = self.value(data)
        if operation != "dimension":
            return sizes.OPERATIONS[operation](*operands)
        name, low, high = operands
        if name == str(STEPS + 1):
            return STEPS + 1
        return sizes.dimension(name, low, math.inf if high is None else high)

    def _jaxpr(self, inputs: Any, equations: Any, outputs: Any) -> Jaxpr:
        invars, eqns = [Var(aval) for aval in self.value(inputs)], []
        variables = dict(enumerate(invars))

        def read(operands: Any) -> list[Operand]:
            return [variables[x] if type(x) is int else _literal(*x) for x in operands]

        for name, operands, params in equations:
            primitive = builtin_primitives[name]
            if primitive.routine and not primitive.speculable:
                raise ValueError(f"a stored program cannot hold {name}")
            values = {key: self.value(x) for key, x in params.items()}
            eqns.append(new_equation(primitive, read(operands), values))
            variables.update(enumerate(eqns[-1].outvars, len(variables)))
        return Jaxpr((), invars, read(outputs), eqns)


def _from_bytes(aval: ShapedArray, data: bytes) -> np.ndarray:
    dtype = aval.storage_dtype
    if not dtype.itemsize:
        return np.zeros(aval.shape, dtype)
    if dtype == dtypes.bool_:
        return (np.frombuffer(data, np.uint8) != 0).reshape(aval.shape)
    return np.frombuffer(data, dtype).reshape(aval.shape).copy()


def _literal(name: str, weak_type: bool, digits: str) -> Literal:
    aval = ShapedArray((), _DTYPES[name], weak_type)
    return Literal(make_literal(aval, _from_bytes(aval, bytes.fromhex(digits))), aval)
