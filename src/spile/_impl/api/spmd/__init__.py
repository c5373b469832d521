"""One function, run by each of several devices on its part of the data."""
