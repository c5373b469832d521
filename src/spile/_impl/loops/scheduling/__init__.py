"""From nests to kernels: what runs together, in which tiles, and along which axis."""
