"""CLU: a collection of metrics, merged over 50 batches."""

import flax
import jax
import jax.numpy as jnp
import numpy as np
from clu import metrics

GROUP = "loops"


def build():
    @flax.struct.dataclass
    class Metrics(metrics.Collection):
        accuracy: metrics.Accuracy
        loss: metrics.Average.from_output("loss")
        last: metrics.LastValue.from_output("loss")

    def step(total, batch):
        logits, labels = batch
        loss = -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1)[:, 0]
        return total.merge(Metrics.single_from_model_output(logits=logits, labels=labels, loss=loss)), None

    rng = np.random.default_rng(0)
    batches = (
        rng.normal(size=(50, 128, 10)).astype(np.float32),
        rng.integers(10, size=(50, 128), dtype=np.int32),
    )
    return lambda *xs: jax.lax.scan(step, Metrics.empty(), xs)[0].compute(), batches
