"""Ctrl-C stops every device, whether it computes or waits at a collective, and later calls work."""
import os
import signal
import threading
import time

signal.alarm(60)
signal.signal(signal.SIGINT, signal.default_int_handler)

import jax
import numpy as np
from jax import lax

jax.config.update("jax_num_cpu_devices", 3)


def member(v):
    return lax.psum(lax.while_loop(lambda u: u > 0, lambda u: u % 5 + 1, v), "n")


total = jax.pmap(member, "n")
assert total(np.full(3, -1)).tolist() == [-3] * 3
for endless in range(3):
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        total(np.eye(3, dtype=np.int32)[endless])
    except KeyboardInterrupt:
        pass
    else:
        raise AssertionError("the loop ended")
    assert total(np.full(3, -1)).tolist() == [-3] * 3

time.sleep(0.2)
before = time.process_time()
time.sleep(0.5)
assert time.process_time() - before < 0.1, "a device is still running"

child = os.fork()
if child == 0:
    os._exit(total(np.full(3, -2)).tolist() != [-6] * 3)
assert os.waitpid(child, 0)[1] == 0
print("ok")
