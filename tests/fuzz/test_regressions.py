"""Programs that the fuzzer once found to be wrong, as it shrank them."""

from spile import lax
from tests.fuzz.check import compare
from tests.fuzz.inputs import grad, sample, vmap


def check(function, *arguments):
    compare(function, lambda n: list(arguments), None, (False, True), (), "host")


def test_an_index_that_is_used_both_signed_and_unsigned():
    pool = lambda x: [lax.reduce_window(x, 0.0, lax.add, (3, 3), (2, 1), "VALID")]
    check(grad(pool), sample(0, (20, 15), "float32"))


def test_a_nest_that_is_split_reads_a_tile_of_one_row():
    join = lambda a, b, c, d: [lax.concatenate([b, d, d, c, a], 2)]
    shapes = [(2, 2, 17, 1), (2, 2, 17, 1), (2, 2, 17, 17), (2, 17, 17, 2)]
    arguments = [sample(k, shape, "float32") for k, shape in enumerate(shapes)]
    check(vmap(grad(grad(join)), [1, 1, 0, 3]), *arguments)
