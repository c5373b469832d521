"""A seeded differential fuzzer of whole programs. `python -m tests.fuzz --help` runs it by hand."""
