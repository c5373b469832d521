"""The primitives by family, each with all its rules."""
