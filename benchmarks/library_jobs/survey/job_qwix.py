"""Qwix: a flax network whose products are quantised to 8 bits after training."""

import flax.linen as nn
import jax
import numpy as np
import qwix

GROUP = "dense"
RTOL = 1e-2


def build():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(10)(nn.relu(nn.Dense(64)(x)))

    x = np.random.default_rng(0).normal(size=(128, 32)).astype(np.float32)
    rules = [qwix.QuantizationRule(module_path=".*", weight_qtype="int8", act_qtype="int8")]
    model = qwix.quantize_model(Network(), qwix.PtqProvider(rules))
    key = jax.random.key(0)
    params = qwix.quantize_params(
        Network().init(key, x)["params"], jax.eval_shape(model.init, key, x)["params"]
    )
    return lambda x: model.apply({"params": params}, x), (x,)
