"""Rax: ranking losses with their gradients, and metrics."""

import jax
import numpy as np
import rax

GROUP = "arrays"


def build():
    def run(scores, labels):
        losses = rax.softmax_loss, rax.pairwise_logistic_loss, rax.listmle_loss
        return (
            [jax.value_and_grad(f)(scores, labels) for f in losses],
            rax.ndcg_metric(scores, labels, topn=5),
            rax.mrr_metric(scores, labels),
        )

    rng = np.random.default_rng(0)
    return run, (
        rng.normal(size=(64, 40)).astype(np.float32),
        rng.integers(3, size=(64, 40)).astype(np.float32),
    )
