"""What an error says about a feature that JAX has and spile lacks."""

from typing import Any, NoReturn

SEE_DOCS = "For the main features that are absent, see docs/compatibility.md and docs/library.md."


def absent_attribute(owner: Any, name: str) -> NoReturn:
    """The `__getattr__` of a class where JAX's has more attributes."""
    raise AttributeError(f"spile lacks {type(owner).__name__}.{name}. {SEE_DOCS}")
