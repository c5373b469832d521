"""What other packages need to read, build and interpret programs, as they do with JAX."""
