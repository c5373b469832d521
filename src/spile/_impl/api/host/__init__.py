"""Calling Python from compiled code. Callbacks run inline, so always in program order."""
