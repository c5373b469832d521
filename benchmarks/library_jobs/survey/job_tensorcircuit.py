"""TensorCircuit-NG: the energy of a variational circuit on eight qubits, and its gradient."""

import numpy as np
import tensorcircuit as tc

GROUP = "dense"
RTOL = 1e-3


def build():
    backend = tc.set_backend("jax")

    def energy(angles):
        circuit = tc.Circuit(8)
        for layer in angles:
            for i in range(7):
                circuit.rzz(i, i + 1, theta=layer[0, i])
            for i in range(8):
                circuit.rx(i, theta=layer[1, i])
        return backend.real(sum(circuit.expectation_ps(z=[i, i + 1]) for i in range(7)))

    return backend.value_and_grad(energy), (
        np.random.default_rng(0).normal(size=(2, 2, 8)).astype(np.float32),
    )
