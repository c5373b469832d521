import pytest

import spile as jax
from spile.experimental import host_callback as hcb


@pytest.fixture
def devices():
    """Four CPU devices."""
    jax.config.update("jax_num_cpu_devices", 4)
    yield jax.devices()
    jax.config.update("jax_num_cpu_devices", -1)


@pytest.fixture(params=[False, True], ids=["primals", "derivatives"])
def flag(request):
    """Runs a test with taps of derivatives off, and then on."""
    jax.config.update("jax_host_callback_ad_transforms", request.param)
    yield request.param
    jax.config.update("jax_host_callback_ad_transforms", False)
    hcb.barrier_wait()
