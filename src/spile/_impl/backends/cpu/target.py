"""The processor that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm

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
        """Whether its own instructions may be named, which a test that widens a target cannot do."""
        return self.has_masks and "+avx512dq" in self.features

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86_64") and not self.has_masks else 32


def current_target() -> Target:
    return _host_target(settings().spile_max_isa)


@functools.cache
def _host_target(max_isa: str | None) -> Target:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    features = llvm.get_host_cpu_features()
    if not triple.startswith("x86_64"):
        return Target(triple, cpu, features.flatten(), 16, has_fma=True, has_masks=False)
    if max_isa == "avx2" and features.get("avx2"):
        return Target(triple, "haswell", "", 32, has_fma=True, has_masks=False)
    wide = all(features.get(f"avx512{part}") for part in ("f", "vl", "dq", "bw"))
    vector_bytes = 64 if wide else 32 if features.get("avx2") else 16
    return Target(triple, cpu, features.flatten(), vector_bytes, bool(features.get("fma")), wide)
