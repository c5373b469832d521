"""What `jit(f).trace(...)`, `.lower()` and `.compile()` return."""

from spile._impl.api.stages import Compiled, Lowered, Traced

__all__ = ["Compiled", "Lowered", "Traced"]
