"""spile's internals. Each package imports only those before it in docs/architecture.md."""
