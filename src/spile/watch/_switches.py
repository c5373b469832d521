"""Progress bars and checks, which are options of the compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from spile._impl.base import config, faults
from spile._impl.base.meters import meters


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show a bar, on standard error, for each outermost compiled loop that runs for long.

    Returns:
        A context manager. Loops that are called within its block get a bar.

    Examples:
        >>> with jax.watch.progress():
        ...     print(lax.fori_loop(0, 1000, lambda i, total: total + i, 0))
        499500
    """
    try:
        with config.progress(True):
            yield
    finally:
        for meter in list(meters):
            meter.close()


def checks(*kinds: str) -> contextlib.AbstractContextManager[None]:
    """Stop at the first numerical fault, in compiled code too, and name the line that made it.

    Args:
        *kinds: Any of "nan", "inf", "bounds" (an index out of range) and "div" (an integer division
            by zero). With none, all are checked.

    Returns:
        A context manager. A fault within its block raises an exception.

    Examples:
        >>> with jax.watch.checks("nan"):
        ...     jax.jit(lambda x: jnp.log(x))(-1.0)
        Traceback (most recent call last):
        FloatingPointError: invalid value (nan) encountered in log. ...
    """
    return faults.checks(kinds or faults.KINDS)
