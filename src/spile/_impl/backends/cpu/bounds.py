"""Under `jax_enable_checks`, each address is tested against the tensor that it is meant for.

Guard pages cannot see a stray access that stays inside the arena. One that fails here is not
made. It sets a flag of the program's own, which the entry point turns into its status, since the
functions that threads run return none.
"""

from __future__ import annotations

from typing import NamedTuple

from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.ssa import POINTER, Module, SsaValue, int64
from spile._impl.base import dtypes

_STRAY_ACCESS = 7  # The status in native/runtime/abi.h.
_FAR = 2**61
_SUPPORT = """\
@stray = internal global i32 0

define i1 @{prefix}is_inside(ptr %address, i64 %count, ptr %start, i64 %size) nounwind {{
  %from = ptrtoint ptr %address to i64
  %base = ptrtoint ptr %start to i64
  %offset = sub i64 %from, %base
  %last = sub i64 %size, %count
  %is_before = icmp slt i64 %offset, 0
  %is_after = icmp sgt i64 %offset, %last
  %is_outside = or i1 %is_before, %is_after
  %is_any = icmp sgt i64 %count, 0
  %strays = and i1 %is_outside, %is_any
  br i1 %strays, label %report, label %pass
report:
  store atomic i32 {status}, ptr @stray monotonic, align 4
  ret i1 false
pass:
  ret i1 true
}}

define i32 @{prefix}take_status() nounwind {{
  %status = atomicrmw xchg ptr @stray, i32 0 monotonic
  ret i32 %status
}}
"""


class Span(NamedTuple):
    """The memory of one tensor."""

    start: SsaValue
    nbytes: SsaValue


def define_support(module: Module) -> None:
    module.add_text(_SUPPORT.format(prefix=module.prefix, status=_STRAY_ACCESS))


def take_status(b: Builder) -> SsaValue:
    """The status of the checks since the last call."""
    name = f"{b.module.prefix}take_status"
    b.declare(name, "i32", [])
    return b.impure(f"call i32 @{name}()", dtypes.int32)


def is_inside(b: Builder, span: Span, address: SsaValue, nbytes: SsaValue) -> SsaValue:
    return b.call(f"{b.module.prefix}is_inside", dtypes.bool_, 1, address, nbytes, *span)


def checked_run(b: Builder, span: Span | None, address: SsaValue, nbytes: int) -> SsaValue:
    """The address, or a harmless one if these bytes are not all inside."""
    if span is None:
        return address
    return b.select(is_inside(b, span, address, int64(nbytes)), address, b.sink(nbytes))


def checked_lanes(
    b: Builder, span: Span | None, lanes: SsaValue, itemsize: int, mask: SsaValue
) -> SsaValue:
    """The mask, with no lane left if any that counts has an address that is not inside."""
    if span is None:
        return mask
    numbers = b.cast("ptrtoint", lanes, dtypes.int64)
    low, high = (
        b.across_lanes(name, b.select(mask, numbers, idle))
        for name, idle in (("smin", _FAR), ("smax", -_FAR))
    )
    nbytes = b.binary("add", b.binary("sub", high, low), itemsize)
    return b.binary("and", mask, is_inside(b, span, b.cast("inttoptr", low, POINTER), nbytes))
