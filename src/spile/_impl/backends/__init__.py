"""What runs a jaxpr."""

from spile._impl.backends.cpu.loader import warm_up

warm_up()
