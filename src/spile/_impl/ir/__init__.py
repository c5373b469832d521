"""Abstract values, symbolic sizes and jaxprs."""
