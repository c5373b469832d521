"""Placeholders, so that libraries load: spile lacks layout."""

from spile._impl.base.lazy import placeholder_loader as _placeholder_loader

__getattr__ = _placeholder_loader(__name__)
