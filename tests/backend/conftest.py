import pytest

from spile._impl.backends import compile as compiler
from spile._impl.backends.cpu.target import Target, current_target

TARGETS = {
    "host": {},
    # LLVM splits vectors that are too wide, so any machine can run these plans.
    "64 bytes": {"vector_bytes": 64, "has_masks": True},
    "16 bytes": {"vector_bytes": 16, "has_masks": False},
}


@pytest.fixture(params=TARGETS)
def any_target(request, monkeypatch):
    target = Target(**vars(current_target()) | TARGETS[request.param])
    monkeypatch.setattr(compiler, "current_target", lambda: target)
    return target
