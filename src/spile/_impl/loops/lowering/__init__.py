"""From a jaxpr to nests: what is stored, and what is fused into its readers."""
