"""Programs that the fuzzer once found to be wrong, as it shrank them."""

from spile import lax
from tests.fuzz.check import compare
from tests.fuzz.inputs import grad, sample


def check(function, *arguments):
    compare(function, lambda n: list(arguments), None, (False, True), (), "host")


def test_an_index_that_is_used_both_signed_and_unsigned():
    pool = lambda x: [lax.reduce_window(x, 0.0, lax.add, (3, 3), (2, 1), "VALID")]
    check(grad(pool), sample(0, (20, 15), "float32"))
