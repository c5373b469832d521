"""Devices in several processes. Nothing here is loaded until a program joins an MPI job."""
