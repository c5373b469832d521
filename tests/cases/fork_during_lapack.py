"""A child that is forked while another thread is in LAPACK does not hang."""
import os, signal, threading, warnings
import numpy as np, spile as jax, spile.numpy as jnp

warnings.simplefilter("ignore", DeprecationWarning)
a = (np.random.default_rng(0).normal(size=(4000, 20, 20)) + 30 * np.eye(20)).astype("c8")
f = jax.jit(lambda a: jax.lax.linalg.lu(a)[0]); f(a); f(a[:1])
done = False
def spin():
    while not done: f(a)
thread = threading.Thread(target=spin); thread.start()
try:
    for k in range(400):
        if (pid := os.fork()) == 0:
            signal.alarm(20); f(a[:1]); os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0, f"child {k} hung"
finally:
    done = True; thread.join()
