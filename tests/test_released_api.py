"""No name or call that has been released stops working."""

import pytest

import spile.numpy as jnp
from tests import signatures


def test_the_snapshot_is_still_served():
    assert len(signatures.recorded()) > 1000
    assert signatures.breaks() == []


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("(a, b=)", "(a)", True),
        ("(a, b)", "(b, a)", True),
        ("(a, b=)", "(a, b)", True),
        ("(a, b=)", "(a, c=, b=)", True),
        ("(a, b=)", "(a, *, b=)", True),
        ("(a)", "(x)", True),
        ("(a)", "(a, /)", True),
        ("(a)", "(a, *, b)", True),
        ("(*, a=)", "()", True),
        ("(*, a=)", "(*, a)", True),
        ("(*xs)", "(x=)", True),
        ("(**options)", "()", True),
        ("(a, b)", "(a, b=, c=, *, d=)", False),
        ("(a, /)", "(x)", False),
        ("(a, *, b, c=)", "(a, c=, *, b)", False),
        ("(a, b=)", "(*args, **kwargs)", False),
    ],
)
def test_what_counts_as_a_break(old, new, is_break):
    assert bool(signatures.fault(signatures.parse(old), signatures.parse(new))) == is_break


def test_a_lost_name_is_noticed_although_a_placeholder_takes_its_place(monkeypatch):
    assert signatures.broken("experimental.pallas.pallas_call") == "it is gone"
    assert signatures.broken("errors.KeyReuseError") == "it is gone"
    assert signatures.broken("numpy.kaiser") is None
    monkeypatch.delattr(jnp, "kaiser")
    assert signatures.broken("numpy.kaiser") == "it is gone"
