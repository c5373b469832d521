"""The real CPU plug-in, `xla-cpu-pjrt`, which the dev extra installs where it has a wheel."""

import platform
import sys

import pytest

import spile as jax

HAS_WHEEL = sys.platform == "linux" and platform.machine() == "x86_64"
collect_ignore_glob = [] if HAS_WHEEL else ["*"]


@pytest.fixture
def device():
    """Not the first, so that a mix-up with device 0 shows."""
    return jax.devices("xla_cpu")[1]
