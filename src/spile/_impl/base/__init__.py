"""Dtypes, configuration, errors and source locations."""
