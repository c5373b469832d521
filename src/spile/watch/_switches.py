"""Progress bars and checks, which are options of the compiler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from spile._impl.base import config, faults
from spile._impl.base.meters import meters


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show a bar, on standard error, for each outermost compiled loop that runs for long."""
    try:
        with config.progress(True):
            yield
    finally:
        for meter in list(meters):
            meter.close()


def checks(*kinds: str) -> contextlib.AbstractContextManager[None]:
    """Stop at the first fault of these kinds: "nan", "inf", "bounds" and "div". With none, all."""
    return faults.checks(kinds or faults.KINDS)
