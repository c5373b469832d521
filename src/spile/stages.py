"""What `jit(f).trace(...)`, `.lower()` and `.compile()` return."""

from spile._impl.api.stages import Compiled, CompilerOptions, Lowered, Traced

__all__ = ["Compiled", "CompilerOptions", "Lowered", "Traced"]
