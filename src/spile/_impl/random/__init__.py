"""Random keys, and samplers whose streams equal those of JAX."""
