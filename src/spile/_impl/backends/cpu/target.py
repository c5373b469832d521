"""The processor that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from spile._impl.backends.cpu import llvm
from spile._impl.base.config import settings


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    has_fma: bool
    has_masks: bool  # AVX-512: masked loads and stores cost no more than plain ones.

    @property
    def has_avx512(self) -> bool:
        """Whether its own instructions exist. A target that is only planned wide lacks them."""
        return self.has_masks and "+avx512dq" in self.features

    @property
    def converts_float16(self) -> bool:
        """Without F16C, LLVM would call helpers of the C compiler's that a process may lack."""
        has_f16c = self.cpu in ("haswell", "x86-64-v3", "x86-64-v4") or "+f16c" in self.features
        return has_f16c or not self.triple.startswith("x86_64")

    @property
    def product_bytes(self) -> int:
        """The vector width of the runtime's products that suits the plans, and can run here."""
        has_avx2 = {"+avx2", "+fma"} <= set(self.features.split(","))
        return min(self.vector_bytes, 64 if self.has_avx512 else 32 if has_avx2 else 16)

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86_64") and not self.has_masks else 32

    @property
    def has_slow_splits(self) -> bool:
        """On Intel's cores, measured on Ice Lake. AMD's have not been, and keep whole vectors."""
        return self.vector_bytes == 64 and not self.cpu.startswith("znver")

    @property
    def line_bytes(self) -> int:
        """Of a cache line. Apple's processors may run Linux too."""
        is_apple = self.cpu.startswith("apple") or "-apple-" in self.triple
        return 128 if is_apple and not self.triple.startswith("x86_64") else 64


# What each level of x86-64 adds to the one before, by the names that LLVM and C compilers share.
_LEVELS = {
    "x86-64": (),
    "x86-64-v2": ("popcnt", "ssse3", "sse4.1", "sse4.2"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "fma"),
    "x86-64-v4": ("avx512f", "avx512vl", "avx512dq", "avx512bw", "avx512cd"),
}


def portable_targets() -> dict[str, Target]:
    """By name, the families of this architecture, from the one that asks least."""
    triple = llvm.host()[0]
    if not triple.startswith("x86_64"):
        return {"armv8-a": Target(triple, "generic", "+neon", 16, has_fma=True, has_masks=False)}
    targets, present = {}, list[str]()
    for name, added in _LEVELS.items():
        present += added
        wide, features = "avx512f" in present, ",".join(f"+{x}" for x in present)
        vector_bytes = 64 if wide else 32 if "avx2" in present else 16
        targets[name] = Target(triple, name, features, vector_bytes, "fma" in present, wide)
    return targets


def current_target() -> Target:
    return _host_target(settings().spile_max_isa)


@functools.cache
def _host_target(max_isa: str | None) -> Target:
    triple, cpu, features = llvm.host()
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, features, 16, has_fma=True, has_masks=False)
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    if max_isa == "avx2" and "avx2" in present:
        return Target(triple, "haswell", "+avx2,+fma", 32, has_fma=True, has_masks=False)
    wide = all(f"avx512{part}" in present for part in ("f", "vl", "dq", "bw"))
    vector_bytes = 64 if wide else 32 if "avx2" in present else 16
    return Target(triple, cpu, features, vector_bytes, "fma" in present, wide)
