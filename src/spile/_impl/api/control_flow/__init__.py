"""Loops and branches over pytrees, which are traced once and become part of the program."""
