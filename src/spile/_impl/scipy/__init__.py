"""Linear algebra, special functions and distributions."""
