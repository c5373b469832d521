"""What `jit(f).trace(...)`, `.lower()` and `.compile()` return."""

from spile._impl.api.stages import ArgInfo, Compiled, CompilerOptions, Lowered, Traced

__all__ = ["ArgInfo", "Compiled", "CompilerOptions", "Lowered", "Traced"]
