"""The operators, properties and methods of arrays and tracers, which importing this installs."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from spile._arrays import (
    _arithmetic,
    _conversion,
    _joining,
    _logic,
    _matrices,
    _products,
    _reductions,
    _selection,
    _shapes,
    _sorting,
    _taking,
)
from spile._arrays._at import Indexer
from spile._arrays._dlpack import to_capsule
from spile._arrays._indexing import get_item
from spile._arrays._interchange import __array_api_version__
from spile._arrays._operands import OPERAND_TYPES
from spile._impl.api.library import compiled_if_large
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.sizes import Poly
from spile._impl.ops.arguments import concrete, requested_dtype, require_choice
from spile._impl.ops.bitcast import bitcast_convert_type
from spile._impl.ops.convert import dimension_value
from spile._impl.ops.elementwise import complex_p
from spile._impl.ops.pointwise import named
from spile._impl.trace.core import Value
from spile._native import Array, ArrayImpl, adopt


def _operator(function: Callable[..., Value], name: str, reflected: bool = False) -> Any:
    function = compiled_if_large(function)

    def method(self: Value, other: Any) -> Any:
        if isinstance(other, OPERAND_TYPES) or hasattr(other, "__jax_array__"):
            return function(other, self) if reflected else function(self, other)
        if type(other) in (list, tuple, set, dict):  # A sequence would be repeated, or compared.
            problem = f"unsupported operand type(s) for {name}: an array and {type(other)}"
            raise TypeError(explain(problem, "Convert it with jnp.array."))
        return NotImplemented

    return named(method, name, function.__doc__)


def _reshape(self: Value, *shape: Any, order: str = "C", out_sharding: Any = None) -> Value:
    """The same elements in another shape, given as a tuple or as separate sizes."""
    return _shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)


def _transpose(self: Value, *axes: Any) -> Value:
    """Permute the axes, given as a tuple or separately, or reverse their order."""
    packed = len(axes) == 1 and not isinstance(axes[0], (int, np.integer))
    return _shapes.transpose(self, axes[0] if packed else axes or None)


def _astype(self: Value, dtype: Any, copy: bool = False, device: Any = None) -> Value:
    """Convert to `dtype`."""
    return _conversion.astype(self, dtype, copy=copy, device=device)


def _compress(self: Value, condition: Any, *args: Any, **kwargs: Any) -> Value:
    """The slices for which `condition` holds."""
    return _taking.compress(condition, self, *args, **kwargs)


def _view(self: Value, dtype: Any = None, type: None = None) -> Value:
    """The same bytes as another dtype. If its width differs, so does the last axis."""
    if type is not None:
        problem = "The `type` argument of view is not supported: there is one type of array."
        raise NotImplementedError(explain(problem, "Use np.asarray(x).view(type=...)."))
    dtype = requested_dtype(dtype, self.dtype)
    if dtype == self.dtype:
        return self
    last = (self.shape[-1] if self.ndim else 1) * self.dtype.itemsize
    if last % dtype.itemsize != 0 or (not self.ndim and last != dtype.itemsize):
        problem = f"Cannot view {self.aval.str_short()} as {dtype}."
        raise ValueError(explain(problem, "The last axis must hold whole elements of that dtype."))
    x = self.astype(dtypes.uint8) if self.dtype == dtypes.bool_ else self
    x = _joining.stack([x.real, x.imag], -1) if x.dtype in dtypes.COMPLEXES else x
    part = dtypes.uint8 if dtype == dtypes.bool_ else dtypes.real_dtype(dtype)
    group = part.itemsize // x.dtype.itemsize
    x = bitcast_convert_type(x.reshape(x.size // group, group) if group > 1 else x, part).ravel()
    x = complex_p.bind(x[::2], x[1::2]) if dtype in dtypes.COMPLEXES else x.astype(dtype)
    return x.reshape((*self.shape[:-1], last // dtype.itemsize) if self.ndim else ())


def _length(self: Value) -> int:
    if not self.aval.ndim:
        raise TypeError(explain("len() of unsized object", "A scalar has no length."))
    return self.aval.shape[0]


def _iterate(self: Value) -> Iterator[Value]:
    if not self.aval.ndim:
        raise TypeError(explain("iteration over a 0-d array", "A scalar has no elements."))
    return (get_item(self, i) for i in range(int(self.shape[0])))


def _set_item(self: Value, index: Any, value: Any) -> None:
    problem = "JAX arrays are immutable and do not support in-place item assignment."
    raise TypeError(explain(problem, "Instead of `x[idx] = y`, use `x = x.at[idx].set(y)`."))


def _round(self: Value, ndigits: int | None = None) -> Value:
    return (
        _arithmetic.round(self).astype(int) if ndigits is None else _arithmetic.round(self, ndigits)
    )


def _contains(self: Value, item: Any) -> bool:
    return bool(_logic.equal(self, item).any())


def _host(x: Value) -> np.ndarray:
    if x.aval.dtype is dtypes.key:
        problem = "A typed key cannot be converted to NumPy or Python values."
        raise TypeError(explain(problem, "Use jax.random.key_data(key) for its words."))
    return x._value


def _to_numpy(
    self: Value, dtype: Any = None, context: Any = None, copy: bool | None = None
) -> np.ndarray:
    return np.array(_host(self), dtype, copy=copy)


def _scalar(x: Value) -> Any:
    if x.aval.ndim:
        problem = f"Only scalar arrays can be converted to Python scalars; got shape {x.shape}."
        raise TypeError(explain(problem, "Take one element, or use item()."))
    return _host(x).item()


def _truth(self: Value) -> bool:
    if self.aval.size != 1:
        problem = f"The truth value of an array of shape {self.shape} is ambiguous."
        raise ValueError(explain(problem, "Use a.any() or a.all()."))
    return bool(_host(self))


def _already_on_host(self: Value) -> None:
    """There is nothing to copy, but a deleted array is refused."""
    self.block_until_ready()


def _byteswap(self: Value) -> Value:
    """Reverse the bytes of each element, or of each of its parts."""
    width = dtypes.real_dtype(self.dtype).itemsize
    swapped = self.ravel().view(dtypes.uint8).reshape(self.nbytes // width, width)[:, ::-1]
    return swapped.ravel().view(self.dtype).reshape(self.shape)


def _namespace(self: Value, *, api_version: str | None = None) -> ModuleType:
    require_choice("api_version", api_version, (None, __array_api_version__))
    return sys.modules["spile.numpy"]


def _module(self: Value, types: Collection[type]) -> Any:
    known = all(issubclass(kind, (Array, np.ndarray)) for kind in types)
    return _namespace(self) if known else NotImplemented


def _index(self: Value) -> int:
    if self.aval.dtype not in dtypes.INTEGERS:
        problem = f"Only integer scalar arrays can be converted to a scalar index; got {self.aval}."
        raise TypeError(explain(problem, "Convert it with astype(int)."))
    return _scalar(self)


def _represent(self: Value) -> str:
    if self.is_deleted():
        return f"Array({self.aval.str_short()})"
    if self.dtype is dtypes.key:
        words = self._value.reshape(-1).view(np.uint32).reshape(*self.shape, 2)
        return f"Array({self.shape}, dtype={self.dtype}) overlaying:\n{words}"
    suffix = f"dtype={self.dtype.name}{', weak_type=True' * self.weak_type})"
    body = np.array2string(self._value, separator=", ", prefix="Array(", suffix=",")
    text = f"Array({body}," + (f" shape={self.shape}," if self.size == 0 else "")
    fits = len(text) - text.rfind("\n") + len(suffix) <= np.get_printoptions()["linewidth"]
    return text + (" " if fits else " " * 6) + suffix


def _format(self: Value, specification: str) -> str:
    if not specification:
        return str(self)
    return format(_host(self) if self.ndim else _scalar(self), specification)


def _restore(aval: ShapedArray, value: np.ndarray) -> ArrayImpl:
    """Unpickle an array. Its data is copied, since pickle may hand over a writable buffer."""
    return adopt(aval, np.array(value))


_ARITHMETIC = {
    "add": _arithmetic.add,
    "sub": _arithmetic.subtract,
    "mul": _arithmetic.multiply,
    "truediv": _arithmetic.divide,
    "floordiv": _arithmetic.floor_divide,
    "mod": _arithmetic.remainder,
    "divmod": _arithmetic.divmod,
    "pow": _arithmetic.power,
    "matmul": _products.matmul,
    "and": _arithmetic.bitwise_and,
    "or": _arithmetic.bitwise_or,
    "xor": _arithmetic.bitwise_xor,
    "lshift": _arithmetic.left_shift,
    "rshift": _arithmetic.right_shift,
}
_COMPARISONS = {
    "eq": _logic.equal,
    "ne": _logic.not_equal,
    "lt": _logic.less,
    "le": _logic.less_equal,
    "gt": _logic.greater,
    "ge": _logic.greater_equal,
}
_FUNCTIONS_AS_METHODS = {
    _arithmetic: "clip conjugate round",
    _conversion: "copy",
    _matrices: "diagonal trace",
    _products: "dot",
    _reductions: "all any argmax argmin cumprod cumsum max mean min prod ptp std sum var",
    _selection: "choose nonzero",
    _taking: "repeat take",
    _shapes: "ravel squeeze swapaxes",
    _sorting: "argpartition argsort searchsorted sort",
}
_SHARED = {
    **{f"__{name}__": _operator(f, name) for name, f in (_ARITHMETIC | _COMPARISONS).items()},
    **{f"__r{name}__": _operator(f, name, reflected=True) for name, f in _ARITHMETIC.items()},
    **{
        name: compiled_if_large(getattr(module, name))
        for module, names in _FUNCTIONS_AS_METHODS.items()
        for name in names.split()
    },
    **{
        name: property(operator.attrgetter(f"aval.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "weak_type")
    },
    "__array_priority__": 100,
    "__neg__": _arithmetic.negative,
    "__pos__": _arithmetic.positive,
    "__abs__": _arithmetic.absolute,
    "__invert__": _arithmetic.invert,
    "__round__": _round,
    "__getitem__": get_item,
    "__setitem__": _set_item,
    "__len__": _length,
    "__iter__": _iterate,
    "__contains__": _contains,
    "__copy__": _conversion.copy,
    "__deepcopy__": lambda self, memo: _conversion.copy(self),
    "at": property(Indexer),
    "T": property(_shapes.transpose),
    "mT": property(_shapes.matrix_transpose),
    "real": property(_arithmetic.real),
    "imag": property(_arithmetic.imag),
    "itemsize": property(operator.attrgetter("aval.dtype.itemsize")),
    "nbytes": property(lambda self: self.size * self.itemsize),
    "__array_module__": _module,
    "__array_namespace__": _namespace,
    "__numpy_dtype__": property(operator.attrgetter("aval.dtype")),
    "astype": _astype,
    "byteswap": compiled_if_large(_byteswap),
    "clone": _conversion.copy,
    "compress": _compress,
    "conj": _arithmetic.conjugate,
    "flatten": _shapes.ravel,
    "reshape": _reshape,
    "transpose": _transpose,
    "view": compiled_if_large(_view),
    "item": lambda self, *position: _host(concrete(self, "item()")).item(*position),
    "tolist": lambda self: _host(concrete(self, "tolist()")).tolist(),
    "tobytes": lambda self, order="C": _host(concrete(self, "tobytes()")).tobytes(order),
}
_CONCRETE = {
    "__array__": _to_numpy,
    "__bool__": _truth,
    "__int__": lambda self: int(_scalar(self)),
    "__float__": lambda self: float(_scalar(self)),
    "__complex__": lambda self: complex(_scalar(self)),
    "__index__": _index,
    "__repr__": _represent,
    "__str__": lambda self: repr(self) if self.dtype is dtypes.key else str(self._value),
    "__format__": _format,
    "__reduce__": lambda self: (_restore, (self.aval, self._value)),
    "__dlpack__": lambda self, **options: to_capsule(_host(self), **options),
    "copy_to_host_async": _already_on_host,
    "on_device_size_in_bytes": lambda self: self._value.nbytes,
    "platform": lambda self: self.device.platform,
    "unsafe_buffer_pointer": lambda self: self._value.ctypes.data,
    "__dlpack_device__": lambda self: _host(self).__dlpack_device__(),
}

Poly.as_value = dimension_value
for _owner, _attributes in ((Array, _SHARED), (ArrayImpl, _CONCRETE)):
    for _name, _attribute in _attributes.items():
        setattr(_owner, _name, _attribute)
