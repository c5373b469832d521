"""Memory kinds by their role, as targets of `device_put`."""

from spile._impl.base.placement.devices import Space

__all__ = ["Space"]
