"""What runs a jaxpr."""
