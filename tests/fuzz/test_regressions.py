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


def test_a_loop_that_is_turned_inside_out_has_an_empty_result():
    def step(_, carry):
        return carry[0] + 1, lax.reduce_xor(carry[0], (0, 1))

    loop = lambda count, empty, total: [*lax.fori_loop(0, count % 5, step, (empty, total))]
    arguments = sample(0, (16,), "int32"), sample(1, (16, 0, 1), "uint8"), sample(2, (16,), "uint8")
    check(vmap(loop, [0, 0, 0]), *arguments)
