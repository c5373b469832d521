import tempfile

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from flax.training import train_state

KEY = jax.random.key(0)
IMAGES = np.random.default_rng(0).normal(size=(8, 6, 6, 2))
LABELS = (IMAGES.sum((1, 2, 3)) > 0).astype(int)
DOUBLE = {"param_dtype": jnp.float64}


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


def job_training_under_linen():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.BatchNorm(False, **DOUBLE)(nn.Conv(4, (3, 3), use_bias=False, **DOUBLE)(x))
            x = nn.max_pool(nn.relu(x), (2, 2), (2, 2)).reshape(8, 9, 4)
            x = nn.remat(nn.SelfAttention)(2, use_bias=False, **DOUBLE)(x)
            x = nn.RNN(nn.GRUCell(4, **DOUBLE))(nn.Dropout(0.2, deterministic=False)(x))
            return nn.Dense(2, **DOUBLE)(x[:, -1])

    @jax.jit
    def step(state, statistics):
        def loss(params):
            rngs = {"dropout": jax.random.fold_in(KEY, state.step)}
            variables = {"params": params, **statistics}
            logits, new = state.apply_fn(variables, IMAGES, rngs=rngs, mutable="batch_stats")
            return cross_entropy(logits), new

        (value, statistics), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
        return state.apply_gradients(grads=grads), statistics, value

    statistics, params = flax.core.pop(jax.jit(Net().init)(KEY, IMAGES), "params")
    state = train_state.TrainState.create(apply_fn=Net().apply, params=params, tx=optax.adam(1e-2))
    for number in range(10):
        state, statistics, value = step(state, statistics)
        yield number, value
    restored = flax.serialization.from_bytes(state, flax.serialization.to_bytes(state))
    yield "restored", (restored.params, statistics)


class Stack(nnx.Module):
    def __init__(self, rngs):
        make = lambda rngs: nnx.Linear(12, 12, rngs=rngs, **DOUBLE)
        self.layers = nnx.vmap(make)(rngs.fork(split=3))
        self.norm = nnx.BatchNorm(12, rngs=rngs, **DOUBLE)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        step = nnx.scan(lambda x, layer: x + nnx.gelu(layer(x)), out_axes=nnx.Carry)
        return self.dropout(self.norm(step(x.reshape(8, 6, 12), self.layers))).mean(1)[:, :2]


def job_training_under_nnx():
    @nnx.jit
    def step(model, optimiser, metrics):
        value, grads = nnx.value_and_grad(lambda model: cross_entropy(model(IMAGES)))(model)
        optimiser.update(model, grads)
        metrics.update(loss=value)

    model, metrics = Stack(nnx.Rngs(0)), nnx.MultiMetric(loss=nnx.metrics.Average("loss"))
    optimiser = nnx.Optimizer(model, optax.sgd(0.1, 0.9), wrt=nnx.Param)
    for _ in range(10):
        step(model, optimiser, metrics)
    model.eval()
    yield "trained", (metrics.compute(), model(IMAGES), nnx.state(model))


def job_checkpoints():
    import orbax.checkpoint as ocp
    from flax.training import checkpoints

    state = nnx.state(Stack(nnx.Rngs(0)))
    split = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"))
    tree = {"split": jax.device_put(IMAGES, split), "half": jnp.ones(3, jnp.bfloat16), "step": 3}
    with tempfile.TemporaryDirectory() as folder:
        with ocp.StandardCheckpointer() as saver:
            saver.save(f"{folder}/model", state)
            saver.wait_until_finished()
            like = nnx.state(nnx.eval_shape(lambda: Stack(nnx.Rngs(1))))
            yield "nnx", saver.restore(f"{folder}/model", like)
        with ocp.CheckpointManager(f"{folder}/steps") as manager:
            manager.save(1, args=ocp.args.StandardSave(tree))
            manager.wait_until_finished()
            restored = manager.restore(1)
            yield "manager", (restored, restored["split"].sharding == split)
        checkpoints.save_checkpoint(f"{folder}/older", tree, 1)
        yield "older", checkpoints.restore_checkpoint(f"{folder}/older", tree)
