"""skrl: the actions of a Gaussian policy, and their log probabilities."""

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from skrl.models.jax import GaussianMixin, Model

GROUP = "dense"


def build():
    class Policy(GaussianMixin, Model):
        def __init__(self, observation_space, action_space, device=None, state_space=None, **kwargs):
            Model.__init__(
                self, observation_space=observation_space, action_space=action_space, device=device, **kwargs
            )
            GaussianMixin.__init__(self)

        @nn.compact
        def __call__(self, inputs, role):
            mean = nn.Dense(self.num_actions)(nn.elu(nn.Dense(64)(inputs["observations"])))
            return mean, {"log_std": self.param("log_std", lambda _: jnp.zeros(self.num_actions))}

    x = np.random.default_rng(0).normal(size=(256, 12)).astype(np.float32)
    policy = Policy(gymnasium.spaces.Box(-1, 1, (12,)), gymnasium.spaces.Box(-1, 1, (3,)))
    policy.init_state_dict({"observations": x}, role="policy", key=jax.random.PRNGKey(0))

    def run(x):
        _, outputs = policy.act({"observations": x, "taken_actions": x[:, :3]}, role="policy")
        return outputs["mean_actions"], outputs["log_prob"]

    return run, (x,)
