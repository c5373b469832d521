"""Seeing inside a running program. Each tool costs nothing while it is off."""

from spile.watch._log import Log, recording
from spile.watch._profile import Profile, profile
from spile.watch._recording import record, record_grad
from spile.watch._switches import checks, progress

__all__ = ["Log", "Profile", "checks", "profile", "progress", "record", "record_grad", "recording"]
