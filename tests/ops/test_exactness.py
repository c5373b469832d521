"""Results that are used as counts and positions, where one rounding or one overflow is an error."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("function, base", [(jnp.log2, 2), (jnp.log10, 10)])
def test_the_logarithm_of_a_power_is_whole(function, base, dtype):
    most = int(np.finfo(dtype).maxexp / np.log2(base)) - 1
    exponents = np.arange(-most + 1 if base == 2 else 0, most + 1)
    powers = np.array([float(base) ** int(k) for k in exponents], dtype)
    with jax.enable_x64():
        assert function(powers).tolist() == jax.jit(function)(powers).tolist() == list(exponents)


def test_logarithms_count_bits_and_digits():
    numbers = [10**k + step for k in range(1, 7) for step in (-1, 0)]
    assert (jnp.log10(jnp.array(numbers)).astype(int) + 1).tolist() == [
        len(str(n)) for n in numbers
    ]
    counts = [(n - 1).bit_length() for n in range(1, 70_000)]
    assert jnp.ceil(jnp.log2(jnp.arange(1, 70_000))).tolist() == counts


def test_ranges_of_integers():
    for n in range(2, 100):
        assert jnp.linspace(1, n, n, dtype=int).tolist() == list(range(1, n + 1))
    assert jnp.arange(0, 2**33, 2**30, dtype=float).tolist() == list(range(0, 2**33, 2**30))


def test_positions_among_more_elements_than_the_dtype_counts():
    rows, columns = jnp.unravel_index(jnp.array([2**31 - 1, -1]), (100_000, 100_000))
    assert (rows.tolist(), columns.tolist()) == ([21_474, 99_999], [83_647, 99_999])
    with pytest.raises(ValueError, match="cannot hold"):
        jnp.ravel_multi_index((rows, columns), (100_000, 100_000))


def test_a_mask_in_ix_stands_for_its_positions():
    x, mask = np.arange(9).reshape(3, 3), np.array([True, False, True])
    assert jnp.asarray(x)[jnp.ix_(mask, mask)].tolist() == x[np.ix_(mask, mask)].tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32"])
@pytest.mark.parametrize("base", [2, 4, 64])
def test_a_power_of_a_known_power_of_two_is_a_shift(base, dtype):
    exponents = np.array([*range(-3, 70), 127, 128, 2**30, 2**31]).astype(dtype)
    by_shift = jax.jit(lambda n: base**n)
    by_squares = jax.jit(jnp.power)(np.array(base, dtype), exponents)
    np.testing.assert_array_equal(by_shift(exponents), by_squares, strict=True)
    assert len(by_shift.trace(exponents).jaxpr.eqns) < 10
