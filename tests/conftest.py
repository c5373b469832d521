"""What all tests share: the `--full` flag, verified jaxprs, and JAX in another process."""

import os
import signal

import pytest

import spile
from tests.oracle import Oracle

spile.config.update("jax_enable_checks", True)
# Here the fault is likely to be in spile's own frames, in child processes too.
spile.config.update("jax_traceback_filtering", "off")
os.environ["JAX_TRACEBACK_FILTERING"] = "off"
# A shell starts a background job with interrupts ignored, and some tests wait for one.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run all of what is otherwise sampled")


def pytest_itemcollected(item):
    if "oracle" in getattr(item, "fixturenames", ()):
        item.add_marker("oracle")


@pytest.fixture(scope="session")
def oracle(pytestconfig):
    """JAX, whose answers are kept in pytest's cache."""
    cache = getattr(pytestconfig, "cache", None)
    with Oracle(cache and cache.mkdir("oracle")) as started:
        yield started
