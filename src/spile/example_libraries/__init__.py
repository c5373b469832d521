"""Two small libraries that tutorials build on: `optimizers`, and `stax` for networks."""
