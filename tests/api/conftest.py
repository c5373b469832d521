import pytest

import spile as jax


@pytest.fixture
def devices():
    """Four CPU devices."""
    jax.config.update("jax_num_cpu_devices", 4)
    yield jax.devices()
    jax.config.update("jax_num_cpu_devices", -1)
