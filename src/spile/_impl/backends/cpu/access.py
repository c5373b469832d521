"""Reading and writing the lanes of a vector, by the cheapest means that their offsets allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from spile._impl.backends.cpu.bounds import Span, checked_lanes, checked_run
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import POINTER, SsaValue, constant, int64, mangled, type_name
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType

_MAX_SHUFFLED_LOADS = 5


class Offset(NamedTuple):
    """The sum of scalars, a number or one number per lane known now, and a vector."""

    uniform: tuple[SsaValue, ...]
    fixed: Any
    varying: SsaValue | None


class Memory(NamedTuple):
    """`state` is a token that changes whenever the contents do."""

    address: SsaValue
    dtype: DType
    state: SsaValue
    size: int | None = None  # In elements, if it is known.
    span: Span | None = None  # What addresses are checked against, if they are.

    @property
    def stored_dtype(self) -> DType:
        return dtypes.uint8 if self.dtype == dtypes.bool_ else self.dtype


class Lanes(NamedTuple):
    """Which of `width` lanes count: those that are `active`, known now, and in `mask`."""

    width: int
    active: np.ndarray | None = None
    mask: SsaValue | None = None

    def condition(self, b: Builder) -> SsaValue | None:
        if self.active is None:
            return self.mask
        active = constant(self.active, dtypes.bool_)
        return active if self.mask is None else b.binary("and", active, self.mask)

    def positions(self, fixed: Any) -> list[int]:
        """The known offsets, where idle lanes repeat an active one."""
        if not isinstance(fixed, np.ndarray):
            return [fixed] * self.width
        if self.active is not None:
            fixed = np.where(self.active, fixed, fixed[self.active.argmax()])
        return list(fixed.tolist())

    def run(self, fixed: Any) -> tuple[int, int] | None:
        """`(lowest, direction)` if the active lanes are part of one run of adjacent elements."""
        if not isinstance(fixed, np.ndarray):
            return None
        last, offsets = self.width - 1, fixed.tolist()
        live = range(self.width) if self.active is None else self.active.nonzero()[0].tolist()
        if len(starts := {offsets[k] - k for k in live}) == 1:
            return starts.pop(), 1
        starts = {offsets[k] - (last - k) for k in live}
        return (starts.pop(), -1) if len(starts) == 1 else None


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def advance(b: Builder, address: SsaValue, dtype: DType, *steps: SsaValue | int) -> SsaValue:
    for step in steps:
        if isinstance(step, SsaValue) or step:
            step = step if isinstance(step, SsaValue) else int64(step)
            text = f"getelementptr {type_name(dtype)}, {address}, {step}"
            address = b.pure(text, POINTER, step.lanes, (address, step))
    return address


def prefetch(b: Builder, address: SsaValue) -> None:
    """Any address is allowed. The numbers say: for reading, into every cache, as data."""
    b.call_for_effect("llvm.prefetch.p0", address, *[constant(k, dtypes.int32) for k in (0, 3, 1)])


def permute(
    b: Builder, fetch: Callable[[int], SsaValue], width: int, positions: list[int]
) -> SsaValue:
    """The elements at `positions` of an array whose k-th `width` elements are `fetch(k)`."""
    parts = list(dict.fromkeys([position // width for position in positions]))
    if len(parts) == 1:
        return b.shuffle(fetch(parts[0]), [position % width for position in positions])
    if width == 1:
        return b.pack([fetch(position) for position in positions])
    first, second = (b.spread(fetch(part), width) for part in parts[:2])
    result = b.shuffle(
        first, [p % width + width * (p // width == parts[1]) for p in positions], second
    )
    lanes = len(positions)
    for part in parts[2:]:
        source, taken = fetch(part), [p % width for p in positions]
        if width != lanes:
            source, taken = b.shuffle(source, taken), list(range(lanes))
        merged = [lanes + taken[k] if p // width == part else k for k, p in enumerate(positions)]
        result = b.shuffle(result, merged, b.spread(source, lanes))
    return result


def load_run(b: Builder, memory: Memory, address: SsaValue, count: int, width: int) -> SsaValue:
    """`count` adjacent elements, in the first of `width` lanes."""
    dtype, lanes = memory.stored_dtype, next_power_of_two(count)
    if lanes != count and b.target.has_masks:
        mask = constant(np.arange(lanes) < count, dtypes.bool_)
        loaded = _masked_load(b, "load", memory, address, mask)
    else:
        address = checked_run(b, memory.span, address, count * dtype.itemsize)
        text = f"load {type_name(dtype, count)}, {address}, align {dtype.itemsize or 1}"
        loaded = b.pure(text, dtype, count, [address], memory.state)
    return (
        b.shuffle(loaded, [min(k, count - 1) for k in range(width)])
        if loaded.lanes < width
        else loaded
    )


def _checked_mask(b: Builder, memory: Memory, address: SsaValue, mask: SsaValue) -> SsaValue:
    """`address` is that of each lane, or of the first of a run."""
    if memory.span and address.lanes == 1:
        lanes = constant(np.arange(mask.lanes), dtypes.int64)
        address = advance(b, address, memory.stored_dtype, lanes)
    return checked_lanes(b, memory.span, address, memory.stored_dtype.itemsize, mask)


def _masked_load(
    b: Builder, kind: str, memory: Memory, address: SsaValue, mask: SsaValue
) -> SsaValue:
    dtype, lanes, mask = memory.stored_dtype, mask.lanes, _checked_mask(b, memory, address, mask)
    name = f"llvm.masked.{kind}.{mangled(dtype, lanes)}.{mangled(POINTER, address.lanes)}"
    zero = constant(0, dtype, lanes)
    b.declare(name, zero.type, [address.type, mask.type, zero.type])
    text = f"call {zero.type} @{name}({address.type} align 1 {address.text}, {mask}, {zero})"
    return b.pure(text, dtype, lanes, (address, mask), memory.state)


def _masked_store(
    b: Builder, kind: str, memory: Memory, address: SsaValue, value: SsaValue, mask: SsaValue
) -> None:
    mask = _checked_mask(b, memory, address, mask)
    name = (
        f"llvm.masked.{kind}.{mangled(value.dtype, value.lanes)}.{mangled(POINTER, address.lanes)}"
    )
    b.declare(name, "void", [value.type, address.type, mask.type])
    b.statement(f"call void @{name}({value}, {address.type} align 1 {address.text}, {mask})")


def _lacks_masks(b: Builder, dtype: DType) -> bool:
    """Whether a masked access takes a branch for each lane, and so is kept out of line."""
    return dtype.itemsize < 4 and not b.target.has_masks


def _load_short_lanes(b: Builder, memory: Memory, start: SsaValue, mask: SsaValue) -> SsaValue:
    """Where all the lanes lie within the array, the idle ones can as well be read."""
    dtype, width = memory.stored_dtype, mask.lanes
    address, key = advance(b, memory.address, dtype, start), ("load", dtype, width)
    if key not in b.module.helpers:
        helper = Builder(b.module)
        place = Memory(helper.parameter(POINTER), dtype, helper.token())
        wanted = helper.parameter(dtypes.bool_, width)
        loaded = _masked_load(helper, "load", place, place.address, wanted)
        b.module.helpers[key] = b.module.define(helper, loaded)

    def masked() -> list[SsaValue]:
        wanted = _checked_mask(b, memory, address, mask)
        text = f"call {type_name(dtype, width)} @{b.module.helpers[key]}({address}, {wanted})"
        return [b.impure(text, dtype, width)]

    if memory.size is None or memory.size < width:
        return masked()[0]
    is_outside = b.compare("gt", b.bitcast(start, dtypes.uint64), memory.size - width)
    plain = lambda: [load_run(b, memory, address, width, width)]
    return b.branch(is_outside, [plain, masked], rare=True)[0]


def _lane_addresses(
    b: Builder, memory: Memory, base: SsaValue, at: Offset, lanes: Lanes
) -> SsaValue:
    offsets = constant(lanes.positions(at.fixed), dtypes.int64)
    if at.varying is not None:
        is_zero = not np.any(at.fixed)
        offsets = at.varying if is_zero else b.binary("add", at.varying, offsets)
    return advance(b, base, memory.stored_dtype, offsets)


def load(b: Builder, memory: Memory, at: Offset, lanes: Lanes, size: int | None = None) -> SsaValue:
    """Touches no element that only idle lanes name. Knowing the `size` lets loads be shared."""
    value = _load(b, memory, at, lanes, size)
    return b.compare("ne", value, 0) if memory.dtype == dtypes.bool_ else value


def load_if_adjacent(b: Builder, memory: Memory, at: Offset, lanes: Lanes) -> SsaValue:
    """A gather whose elements are likely to follow one another, and are then read as a run."""
    assert at.varying
    offsets = b.binary("add", at.varying, constant(lanes.positions(at.fixed), dtypes.int64))
    first, counted = b.extract(offsets, 0), np.arange(lanes.width)
    is_apart = b.any(
        b.compare("ne", offsets, b.binary("add", first, constant(counted, dtypes.int64)))
    )
    run = Offset((*at.uniform, first), counted, None)
    return b.branch(is_apart, [lambda x=x: [load(b, memory, x, lanes)] for x in (run, at)])[0]


def load_column(b: Builder, memory: Memory, rows: Offset, side: int, column: int) -> SsaValue:
    """One element of each lane's row of `side` elements. Calls for the others share the work.

    Each of `side` vectors is filled with every `side`th row, so that the squares to be transposed
    lie across the vectors and no shuffle moves an element far.
    """
    dtype, width = memory.stored_dtype, len(rows.fixed)
    base = advance(b, memory.address, dtype, *rows.uniform)

    def joined(starts: list[int]) -> SsaValue:
        if len(starts) == 1:
            return load_run(b, memory, advance(b, base, dtype, starts[0]), side, side)
        first, second = joined(starts[: len(starts) // 2]), joined(starts[len(starts) // 2 :])
        return b.shuffle(first, range(2 * first.lanes), second)

    def transposed(k: int, rounds: int) -> SsaValue:
        if not rounds:
            return joined(rows.fixed[k::side].tolist())
        first, second = (transposed(k // 2 + half, rounds - 1) for half in (0, side // 2))
        lane = np.arange(width)  # Each square takes half of a row from the two by turns.
        taken = lane - lane % side + (k % 2 * side + lane % side) // 2 + lane % 2 * width
        return b.shuffle(first, taken.tolist(), second)

    value = transposed(column, side.bit_length() - 1)
    return b.compare("ne", value, 0) if memory.dtype == dtypes.bool_ else value


def _load(b: Builder, memory: Memory, at: Offset, lanes: Lanes, size: int | None) -> SsaValue:
    dtype, width = memory.stored_dtype, lanes.width
    base = advance(b, memory.address, dtype, *at.uniform)

    def run_at(start: int, count: int, width: int) -> SsaValue:
        return load_run(b, memory, advance(b, base, dtype, start), count, width)

    if at.varying is None:
        positions = lanes.positions(at.fixed)
        low, end = min(positions), max(positions) + 1
        if end - low == 1 and (lanes.mask is None or not isinstance(at.fixed, np.ndarray)):
            return run_at(low, 1, 1)
        if lanes.mask is None and positions == list(range(low, low + width)):
            return run_at(low, width, width)
        run = lanes.run(at.fixed)
        # Idle lanes at the end need no value. LLVM 22 can loop for ever on shuffles that fill them.
        if (
            lanes.mask is None
            and run == (low, 1)
            and b.target.has_masks
            and 2 * (end - low) > width
        ):
            return run_at(low, end - low, width)
        if lanes.mask is None:
            part = width
            if size is not None and not run and not at.uniform:
                part = min(
                    next_power_of_two(size), max(b.target.vector_bytes // max(dtype.itemsize, 4), 2)
                )
                low, end = 0, size
            if len({(p - low) // part for p in positions}) > min(
                _MAX_SHUFFLED_LOADS, max(width // 2, 1)
            ):
                if _saves_code(b, dtype, width):
                    every = at._replace(fixed=np.array(positions))
                    return _gather(b, memory, base, every, Lanes(width))
                return b.pack([run_at(position, 1, 1) for position in positions])

            def fetch(k: int) -> SsaValue:
                return run_at(low + k * part, min(part, end - low - k * part), part)

            return permute(b, fetch, part, [position - low for position in positions])
        if run:
            order = list(range(width))[:: run[1]]
            mask = b.spread(b.shuffle(lanes.condition(b), order), width)  # type: ignore[arg-type]
            address = advance(b, base, dtype, run[0])
            if not _lacks_masks(b, dtype):
                return b.shuffle(_masked_load(b, "load", memory, address, mask), order)
            start = reduce(partial(b.binary, "add"), at.uniform, int64(run[0]))
            return b.shuffle(_load_short_lanes(b, memory, start, mask), order)
        parts = {(position - low) // width for position in positions}
        is_near = len(parts) <= min(_MAX_SHUFFLED_LOADS, width // 2)
        if is_near and len(set(positions)) == width and not _lacks_masks(b, dtype):
            # A few masked loads cost far less than a gather. Each element has its lane's mask.
            lanes_at = {position - low: lane for lane, position in enumerate(positions)}
            wanted, none = lanes.condition(b), constant(False, dtypes.bool_, width)
            assert wanted

            def fetch_wanted(k: int) -> SsaValue:
                order = [lanes_at.get(k * width + j, width) for j in range(width)]
                mask = b.shuffle(b.spread(wanted, width), order, none)
                address = advance(b, base, dtype, low + k * width)
                return _masked_load(b, "load", memory, address, mask)

            return permute(b, fetch_wanted, width, list(lanes_at))
    return _gather(b, memory, base, at, lanes)


def _gather(b: Builder, memory: Memory, base: SsaValue, at: Offset, lanes: Lanes) -> SsaValue:
    mask = b.spread(lanes.condition(b) or constant(True, dtypes.bool_), lanes.width)
    return _masked_load(b, "gather", memory, _lane_addresses(b, memory, base, at, lanes), mask)


def _saves_code(b: Builder, dtype: DType, width: int) -> bool:
    """A gather or a scatter may be slower than an access for each lane, but it compiles sooner."""
    return b.is_cold and b.target.has_masks and dtype.itemsize >= 4 and width >= 8


def store(b: Builder, memory: Memory, at: Offset, lanes: Lanes, value: SsaValue) -> None:
    dtype, width = memory.stored_dtype, lanes.width
    value = b.spread(b.resize(value, dtype) if memory.dtype == dtypes.bool_ else value, width)
    base = advance(b, memory.address, dtype, *at.uniform)

    def store_at(start: int, value: SsaValue) -> None:
        address, nbytes = advance(b, base, dtype, start), value.lanes * dtype.itemsize
        b.store(value, checked_run(b, memory.span, address, nbytes), dtype.itemsize)

    run = None if at.varying else lanes.run(at.fixed)
    live = list(range(width)) if lanes.active is None else np.flatnonzero(lanes.active).tolist()
    condition = lanes.condition(b)
    if run:
        order = list(range(width))[:: run[1]]
        is_plain = not b.target.has_masks or len(live) == next_power_of_two(len(live))
        if condition is None or (lanes.mask is None and is_plain):
            live = live[:: run[1]]  # Idle lanes of a store are only ever the last ones.
            store_at(int(at.fixed[live[0]]), b.spread(b.shuffle(value, live), len(live)))
        else:
            value, mask = (b.spread(b.shuffle(x, order), width) for x in (value, condition))
            _masked_store(b, "store", memory, advance(b, base, dtype, run[0]), value, mask)
    elif at.varying is None and lanes.mask is None and not _saves_code(b, dtype, width):
        positions = lanes.positions(at.fixed)
        for lane in live:
            store_at(positions[lane], b.extract(value, lane))
    else:
        mask = b.spread(condition or constant(True, dtypes.bool_), width)
        addresses = _lane_addresses(b, memory, base, at, lanes)
        _masked_store(b, "scatter", memory, addresses, value, mask)


def store_together(
    b: Builder, memory: Memory, lanes: Lanes, stores: Sequence[tuple[Offset, SsaValue]]
) -> None:
    """Vectors whose lanes alternate in memory, as the parts of complex numbers do, go as runs."""
    (first, _), count, width = stores[0], len(stores), lanes.width
    start, steps = int(np.ravel(first.fixed)[0]), np.arange(width)
    if width == 1 or not all(
        at.varying is None
        and at.uniform == first.uniform
        and np.array_equal(at.fixed, start + k + count * steps)
        for k, (at, _) in enumerate(stores)
    ):
        for at, value in stores:
            store(b, memory, at, lanes, value)
        return
    for k, run in enumerate(_interleave(b, [b.spread(x, width) for _, x in stores], width)):
        sources = (k * width + steps) // count
        active = None if lanes.active is None else lanes.active[sources]
        if active is None or active.any():
            mask = lanes.mask and b.shuffle(b.spread(lanes.mask, width), sources.tolist())
            own = Lanes(width, None if active is None or active.all() else active, mask)
            store(b, memory, first._replace(fixed=start + k * width + steps), own, run)


def _interleave(b: Builder, vectors: list[SsaValue], width: int) -> list[SsaValue]:
    """As many vectors, which hold the first lane of each, then the second of each, and so on."""
    count = len(vectors)
    if count > 2 and count % 2 == 0:  # By halves, each step needs shuffles of only two vectors.
        even, odd = (_interleave(b, vectors[k::2], width) for k in (0, 1))
        return [run for pair in zip(even, odd) for run in _interleave(b, [*pair], width)]
    positions = [k % count * width + k // count for k in range(count * width)]
    runs = [positions[k * width :][:width] for k in range(count)]
    return [b.spread(permute(b, vectors.__getitem__, width, run), width) for run in runs]
