"""Ctrl-C stops an endless batched while_loop, whichever threads are running its batch elements."""
import os
import signal
import threading

signal.alarm(30)

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


@jax.jit
@jax.vmap
def orbit(target):
    return lax.while_loop(lambda v: v != target, lambda v: (5 * v + 3) % 64, jnp.int32(0))


targets = np.arange(1024, dtype=np.int32) % 64
assert (np.asarray(orbit(targets)) == targets).all()

signal.signal(signal.SIGINT, signal.default_int_handler)
for endless in (slice(None), slice(0, 1), slice(-1, None)):
    unreachable = targets.copy()
    unreachable[endless] = -1
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        orbit(unreachable).block_until_ready()
    except KeyboardInterrupt:
        pass
    else:
        raise AssertionError("the loop cannot end by itself")
    assert (np.asarray(orbit(targets)) == targets).all()
print("ok")
