"""The workings of `checkify`."""
