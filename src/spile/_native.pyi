"""The C++ extension: arrays, pytrees, per-thread state, and calls into and out of machine code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, Protocol, TypeAlias, overload

import numpy as np

ROUTINES: tuple[str, ...]
RUN_ROUTINE: int
SYMBOLS: dict[str, int]  # The addresses of the functions that generated code calls by name.
"""The address of an entry point that calls one routine: see native/runtime/call.h."""

def install(**hooks: Any) -> None:
    """Hand the extension the Python objects that it needs. Each layer installs its own.

    eager_trace: the trace that is current when no transformation is running.
    internal_prefix: frames of files under this path are not the user's.
    runtime_error: the exception type that wraps a callback's exception.
    blas_path: a function that returns the path of the BLAS library, called when first needed.
    reference_type: `jax.Ref`, whose `_value` a jitted call reads and replaces.
    """

# Per-thread state

def current_trace() -> Any: ...
def swap_trace(trace: Any) -> Any:
    """Make `trace` current on this thread, and return the one that was."""

def settings() -> Any:
    """This thread's settings if it has any, or else the global ones. Compared by identity."""

def set_global_settings(settings: Any) -> None: ...
def set_thread_settings(settings: Any | None) -> None: ...
def user_frame() -> tuple[CodeType, int] | None:
    """The code and instruction offset of the innermost frame that is the user's."""

# Arrays

_Operand: TypeAlias = Array | np.ndarray | np.generic | complex

class _Update(Protocol):
    def __call__(
        self,
        values: Any,
        *,
        indices_are_sorted: bool = ...,
        unique_indices: bool = ...,
        mode: Any = ...,
        out_sharding: Any = ...,
        wrap_negative_indices: bool = ...,
    ) -> Array: ...

class _IndexedArray(Protocol):
    """`x.at[index]`, as spile/_arrays/_at.py has it. That imports this, so it cannot be named."""

    get: Callable[..., Array]
    apply: Callable[..., Array]
    set: _Update
    add: _Update
    subtract: _Update
    multiply: _Update
    mul: _Update
    divide: _Update
    power: _Update
    min: _Update
    max: _Update

class _Indexer(Protocol):
    def __getitem__(self, index: Any, /) -> _IndexedArray: ...

class Array:
    """The base of concrete arrays and tracers. Unhashable; methods are installed from Python."""

    aval: Any
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def weak_type(self) -> bool: ...
    @property
    def T(self) -> Array: ...
    @property
    def mT(self) -> Array: ...
    @property
    def real(self) -> Array: ...
    @property
    def imag(self) -> Array: ...
    @property
    def at(self) -> _Indexer: ...
    def __add__(self, other: _Operand, /) -> Array: ...
    def __radd__(self, other: _Operand, /) -> Array: ...
    def __sub__(self, other: _Operand, /) -> Array: ...
    def __rsub__(self, other: _Operand, /) -> Array: ...
    def __mul__(self, other: _Operand, /) -> Array: ...
    def __rmul__(self, other: _Operand, /) -> Array: ...
    def __truediv__(self, other: _Operand, /) -> Array: ...
    def __rtruediv__(self, other: _Operand, /) -> Array: ...
    def __floordiv__(self, other: _Operand, /) -> Array: ...
    def __rfloordiv__(self, other: _Operand, /) -> Array: ...
    def __mod__(self, other: _Operand, /) -> Array: ...
    def __rmod__(self, other: _Operand, /) -> Array: ...
    def __pow__(self, other: _Operand, /) -> Array: ...
    def __rpow__(self, other: _Operand, /) -> Array: ...
    def __matmul__(self, other: _Operand, /) -> Array: ...
    def __rmatmul__(self, other: _Operand, /) -> Array: ...
    def __and__(self, other: _Operand, /) -> Array: ...
    def __rand__(self, other: _Operand, /) -> Array: ...
    def __or__(self, other: _Operand, /) -> Array: ...
    def __ror__(self, other: _Operand, /) -> Array: ...
    def __xor__(self, other: _Operand, /) -> Array: ...
    def __rxor__(self, other: _Operand, /) -> Array: ...
    def __lshift__(self, other: _Operand, /) -> Array: ...
    def __rlshift__(self, other: _Operand, /) -> Array: ...
    def __rshift__(self, other: _Operand, /) -> Array: ...
    def __rrshift__(self, other: _Operand, /) -> Array: ...
    def __divmod__(self, other: _Operand, /) -> tuple[Array, Array]: ...
    def __rdivmod__(self, other: _Operand, /) -> tuple[Array, Array]: ...
    def __lt__(self, other: _Operand, /) -> Array: ...
    def __le__(self, other: _Operand, /) -> Array: ...
    def __gt__(self, other: _Operand, /) -> Array: ...
    def __ge__(self, other: _Operand, /) -> Array: ...
    def __eq__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __ne__(self, other: object, /) -> Array: ...  # type: ignore[override]
    def __neg__(self) -> Array: ...
    def __pos__(self) -> Array: ...
    def __abs__(self) -> Array: ...
    def __invert__(self) -> Array: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Array]: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __index__(self) -> int: ...
    def __float__(self) -> float: ...
    def __complex__(self) -> complex: ...
    def __round__(self, ndigits: int | None = None) -> Array: ...
    def __getitem__(self, index: Any, /) -> Array: ...
    def __contains__(self, item: Any, /) -> bool: ...
    def __array__(self, dtype: Any = ..., *, copy: bool | None = ...) -> np.ndarray: ...
    def all(
        self, axis: Any = ..., out: None = ..., keepdims: bool = ..., *, where: Any = ...
    ) -> Array: ...
    def any(
        self, axis: Any = ..., out: None = ..., keepdims: bool = ..., *, where: Any = ...
    ) -> Array: ...
    def argmax(
        self, axis: int | None = ..., out: None = ..., keepdims: bool | None = ...
    ) -> Array: ...
    def argmin(
        self, axis: int | None = ..., out: None = ..., keepdims: bool | None = ...
    ) -> Array: ...
    def argpartition(self, kth: int, axis: int = ...) -> Array: ...
    def argsort(
        self,
        axis: int | None = ...,
        *,
        kind: None = ...,
        order: None = ...,
        stable: bool = ...,
        descending: bool = ...,
        dtype: Any = ...,
    ) -> Array: ...
    def choose(self, choices: Any, out: None = ..., mode: str = ...) -> Array: ...
    def clip(self, /, min: Any = ..., max: Any = ...) -> Array: ...
    def conj(self, /) -> Array: ...
    def conjugate(self, /) -> Array: ...
    def copy(self, order: str | None = ...) -> Array: ...
    def cumprod(self, axis: int | None = ..., dtype: Any = ..., out: None = ...) -> Array: ...
    def cumsum(self, axis: int | None = ..., dtype: Any = ..., out: None = ...) -> Array: ...
    def diagonal(self, offset: int = ..., axis1: int = ..., axis2: int = ...) -> Array: ...
    def dot(
        self,
        b: Any,
        *,
        precision: Any = ...,
        preferred_element_type: Any = ...,
        out_sharding: Any = ...,
    ) -> Array: ...
    def flatten(self, order: str = ..., *, out_sharding: Any = ...) -> Array: ...
    def max(
        self,
        axis: Any = ...,
        out: None = ...,
        keepdims: bool = ...,
        initial: Any = ...,
        where: Any = ...,
        *,
        out_sharding: Any = ...,
    ) -> Array: ...
    def mean(
        self,
        axis: Any = ...,
        dtype: Any = ...,
        out: None = ...,
        keepdims: bool = ...,
        *,
        where: Any = ...,
    ) -> Array: ...
    def min(
        self,
        axis: Any = ...,
        out: None = ...,
        keepdims: bool = ...,
        initial: Any = ...,
        where: Any = ...,
    ) -> Array: ...
    def nonzero(self, *, size: int | None = ..., fill_value: Any = ...) -> tuple[Array, ...]: ...
    def prod(
        self,
        axis: Any = ...,
        dtype: Any = ...,
        out: None = ...,
        keepdims: bool = ...,
        initial: Any = ...,
        where: Any = ...,
        promote_integers: bool = ...,
    ) -> Array: ...
    def ptp(self, axis: Any = ..., out: None = ..., keepdims: bool = ...) -> Array: ...
    def ravel(self, order: str = ..., *, out_sharding: Any = ...) -> Array: ...
    def repeat(
        self,
        repeats: Any,
        axis: int | None = ...,
        *,
        total_repeat_length: int | None = ...,
        out_sharding: Any = ...,
    ) -> Array: ...
    def round(self, decimals: int = ..., out: None = ...) -> Array: ...
    def searchsorted(
        self, v: Any, side: str = ..., sorter: Any = ..., *, method: str = ...
    ) -> Array: ...
    def sort(
        self,
        axis: int | None = ...,
        *,
        kind: None = ...,
        order: None = ...,
        stable: bool = ...,
        descending: bool = ...,
    ) -> Array: ...
    def squeeze(self, axis: Any = ...) -> Array: ...
    def std(
        self,
        axis: Any = ...,
        dtype: Any = ...,
        out: None = ...,
        ddof: Any = ...,
        keepdims: bool = ...,
        *,
        where: Any = ...,
        mean: Any = ...,
        correction: Any = ...,
    ) -> Array: ...
    def sum(
        self,
        axis: Any = ...,
        dtype: Any = ...,
        out: None = ...,
        keepdims: bool = ...,
        initial: Any = ...,
        where: Any = ...,
        promote_integers: bool = ...,
        *,
        out_sharding: Any = ...,
    ) -> Array: ...
    def swapaxes(self, axis1: int, axis2: int) -> Array: ...
    def take(
        self,
        indices: Any,
        axis: int | None = ...,
        out: None = ...,
        mode: str | None = ...,
        unique_indices: bool = ...,
        indices_are_sorted: bool = ...,
        fill_value: Any = ...,
        *,
        out_sharding: Any = ...,
    ) -> Array: ...
    def trace(
        self,
        offset: int = ...,
        axis1: int = ...,
        axis2: int = ...,
        dtype: Any = ...,
        out: None = ...,
    ) -> Array: ...
    def var(
        self,
        axis: Any = ...,
        dtype: Any = ...,
        out: None = ...,
        ddof: Any = ...,
        keepdims: bool = ...,
        *,
        where: Any = ...,
        mean: Any = ...,
        correction: Any = ...,
    ) -> Array: ...
    def clone(self, order: str | None = ...) -> Array: ...
    def astype(self, dtype: Any, copy: bool = ..., device: Any = ...) -> Array: ...
    def byteswap(self) -> Array: ...
    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Array: ...
    def reshape(self, *shape: Any, order: str = ..., out_sharding: Any = ...) -> Array: ...
    def transpose(self, *axes: Any) -> Array: ...
    def view(self, dtype: Any = ..., type: None = ...) -> Array: ...
    def item(self, *position: int) -> Any: ...
    def tolist(self) -> Any: ...
    def tobytes(self, order: str = ...) -> bytes: ...
    def to_device(self, device: Any, *, stream: None = ...) -> Array: ...
    def block_until_ready(self) -> Array: ...
    def __array_namespace__(self, *, api_version: str | None = ...) -> Any: ...
    # The rest is for concrete arrays, and not for tracers.
    sharding: Any
    _placement: Any  # None for an uncommitted array in the first device's own memory.
    @property
    def _value(self) -> np.ndarray:
        """A read-only view, of dtype `aval.storage_dtype`. RuntimeError once deleted."""
    def __dlpack__(self, /, *, stream: Any = ..., **options: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def device(self) -> Any: ...
    @property
    def format(self) -> Any: ...
    @property
    def committed(self) -> bool: ...
    @property
    def addressable_shards(self) -> list[Any]: ...
    @property
    def global_shards(self) -> list[Any]: ...
    @property
    def is_fully_addressable(self) -> bool: ...
    @property
    def is_fully_replicated(self) -> bool: ...
    def devices(self) -> set[Any]: ...
    def platform(self) -> str: ...
    def is_ready(self) -> bool: ...
    def is_deleted(self) -> bool: ...
    def delete(self) -> None: ...
    def copy_to_host_async(self) -> None: ...
    def on_device_size_in_bytes(self) -> int: ...
    def unsafe_buffer_pointer(self) -> int: ...
    def addressable_data(self, index: int) -> Array: ...

class ArrayImpl(Array):
    """Immutable, dense, row-major data. A typed key is stored as one uint64."""

    is_literal: bool
    _remote: Any  # The accelerator's buffer that holds the elements, or None.
    def block_until_ready(self) -> ArrayImpl: ...

def adopt(aval: Any, value: np.ndarray | np.generic) -> ArrayImpl:
    """Wrap `value`, to which nobody will write again. Copies only if it is not dense and aligned.

    Raises TypeError unless its shape and dtype are `aval.shape` and `aval.storage_dtype`.
    """

def remote_array(aval: Any, buffer: Any, placement: Any) -> ArrayImpl:
    """An array in an accelerator's memory, which is copied to the host if something reads it there.

    `buffer.to_host()` gives that copy, and keeps it. `buffer.wait()` returns once it is computed.
    """

def make_literal(aval: Any, value: Any) -> ArrayImpl:
    """A scalar, cast to `aval.storage_dtype`, that staging writes into the jaxpr itself."""

def place(array: ArrayImpl, placement: Any, copy: bool = False, /) -> ArrayImpl:
    """A new array with this `_placement`, on the same memory unless `copy`."""

def spill_to(folder: bytes, /) -> bytes:
    """Back this thread's large arrays by files in `folder`, or stop with b"". Returns the last."""

threefry2x32: np.ufunc
"""`(key, counter) -> bits`, all uint64, each with its first word in the low half."""

def split_key(aval: Any, key: ArrayImpl) -> ArrayImpl:
    """As many new keys as fill `aval`, from one key. Either may be typed or raw."""

# Pytrees

class PyTreeDef:
    """The containers of a pytree, without its leaves. It can be compared and hashed."""

    num_leaves: int
    num_nodes: int
    def __init__(self, nodes: Iterable[tuple[type | None, Any, int]]) -> None:
        """From `(type, data, number of children)` in preorder. A leaf's type is None."""
    def unflatten(self, leaves: Iterable[Any]) -> Any: ...
    def flatten_up_to(self, tree: Any) -> list[Any]: ...
    def children(self) -> list[PyTreeDef]: ...
    def compose(self, inner: PyTreeDef) -> PyTreeDef: ...
    def node_data(self) -> tuple[type, Any] | None: ...

def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[Any], PyTreeDef]: ...
def open_node(node: Any) -> tuple[list[Any], Any] | None:
    """The children and the data of a container, or None for a leaf."""

def treedef_tuple(children: Iterable[PyTreeDef]) -> PyTreeDef: ...
def register_node(
    node_type: type, flatten: Callable[..., Any], unflatten: Callable[..., Any]
) -> None: ...

# Machine code

class Recorder:
    """Rows of these types: each `every`-th that comes, and only the `last` ones unless 0."""

    def __init__(self, avals: Sequence[Any], every: int, last: int, /) -> None: ...
    def append(self, avals: Sequence[Any], values: tuple[Any, ...], /) -> None: ...
    def read(self) -> tuple[int, bytes]: ...
    def clear(self) -> None: ...

class Meter:
    """Takes the messages of spile/_impl/base/meters.py."""

    def __init__(self, sites: int, /) -> None: ...
    def take(self) -> tuple[bytes, bytes]:
        """Int64s: calls and nanoseconds for each site, and site, start and end for each span."""

class ForeignCall:
    """A handler for XLA's C interface, which compiled code calls in place of a `HostCallback`.

    It takes the name; a capsule or None for each of the four stages; the types of the operands and
    then of the results, with XLA's number for each dtype; how many are operands; the pairs of an
    operand and a result that are aliased; and the attributes. The first stage runs now.
    """

    def __init__(
        self,
        name: str,
        handlers: Sequence[Any],
        avals: Sequence[Any],
        dtypes: Sequence[int],
        operands: int,
        aliases: Sequence[tuple[int, int]],
        attributes: Sequence[Any],
        /,
    ) -> None: ...

def register_foreign_type(name: str, id: Any, info: Any, /) -> None:
    """Give a handler's type of state an id, and note its destructor. Both come in capsules."""

class HostCallback:
    """A Python function that compiled code calls, outside every trace, with the GIL held.

    It gets one fresh copy per operand: an `ArrayImpl`, or an `ndarray` if `as_numpy`. It returns a
    sequence with one array per result, and anything at all if there are none. An `Exception` from
    it, or a result of the wrong shape or dtype, reaches the caller as `runtime_error`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        in_avals: Sequence[Any],
        out_avals: Sequence[Any],
        as_numpy: bool,
        sink: Recorder | Meter | None = None,
    ) -> None: ...

class Executable:
    """An entry point (see native/runtime/abi.h). `owner` keeps its machine code loaded."""

    def __init__(
        self,
        address: int,
        owner: Any,
        in_avals: Sequence[Any],
        constants: Sequence[ArrayImpl],
        out_avals: Sequence[Any],
        callbacks: Sequence[HostCallback | ForeignCall],
        release_gil: bool,
        donors: Sequence[tuple[int, int]] = (),
    ) -> None:
        """`donors` pairs arguments with the results that may have their memory, if donated."""
    def __call__(self, *args: Any) -> list[ArrayImpl]:
        """Run on arrays, NumPy values or Python scalars, which are checked against `in_avals`."""

class Backlog:
    """Modules of LLVM IR that wait for machine code. `llvm` holds addresses: see backlog.cpp."""

    def __init__(self, llvm: bytes, verify: bool, as_object: bool, /) -> None: ...
    def add(self, text: str, /) -> int:
        """Gives the number of modules that no thread is about to take."""
    def close(self) -> None:
        """No more will come."""
    def drop(self) -> None:
        """Those that have not been begun never will be."""
    def work(self, machine: int, only_once: bool, /) -> bool:
        """Compile, without the GIL, until none is left or comes soon. Whether there was any."""
    def results(self) -> list[tuple[bool, bytes]]:
        """For each module in order, whether it compiled, and its code or else LLVM's complaint."""

class Team:
    """Devices that each run an executable once, on threads of their own, and share collectives."""

    @overload
    def __init__(self, size: int, /) -> None: ...
    @overload
    def __init__(self, processes: tuple[int, ...], mpi: bytes, fingerprint: int, /) -> None:
        """Devices in these MPI ranks. native/runtime/mpi_team.h has the layout of `mpi`."""
    def run(self, rank: int, executable: Executable, args: tuple[Any, ...], /) -> list[Any] | None:
        """The results, or None if the team was abandoned. Raising abandons it."""
    def abandon(self) -> None: ...

LARGE_SIZE: int

class LibraryFunction:
    """Calls `function`, or else `if_large(function, *args, **kwargs)`.

    That is if the current trace `runs_at_once`, and an argument is an array of `large_size`
    elements, a short sequence that holds one, or the shape of one; if arguments broadcast to
    `LARGE_SIZE` elements; or if `out_sharding` is given.
    It has a `__dict__`, binds as a method, and is pickled by its `__module__` and `__qualname__`.
    """

    __wrapped__: Callable[..., Any]
    large_size: float
    large_count: float  # If it is set, a Python integer from here on is large too.
    def __init__(self, function: Callable[..., Any], if_large: Callable[..., Any], /) -> None: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

class PjitFunction:
    """The callable that `jit` returns. It has a `__dict__`, binds as a method, can be subclassed.

    A call under the eager trace whose signature (settings, static arguments, tree structure, leaf
    types) is known goes straight to machine code. Any other goes to `miss(*args, **kwargs)`, which
    returns `(result, plan)`. A plan is None, or `(executable, out_tree, donated)` to be remembered
    for that signature. The executable takes the leaves of `(dynamic args, dynamic kwargs)`, and
    `donated` lists the positions of those that are deleted after the call. A fourth entry, if
    there is one, has the `_placement` of each result. A function that uses references has two more:
    those that it closed over, whose values lead the operands, and the positions of the operands
    whose references get the last results.
    """

    def __init__(
        self,
        miss: Callable[..., tuple[Any, Any]],
        static_argnums: Sequence[int],
        static_argnames: Sequence[str],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def _clear_cache(self) -> None: ...
    def _cache_size(self) -> int: ...

def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
def usable_memory() -> int:
    """The bytes that the machine, the cgroup and the limit on address space leave the process."""

def cgroup_limits(root: str, /) -> tuple[int, int]:
    """The cores and bytes that the process's cgroups allow, as the files under `root` say."""

def allocation_count() -> int:
    """How many buffers have been asked of the operating system or malloc so far."""
