"""spile: an array compiler with the API of JAX."""
