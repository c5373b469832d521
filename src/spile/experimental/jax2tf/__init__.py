"""The oldest paths to `jax.export`. Nothing here converts to TensorFlow."""
