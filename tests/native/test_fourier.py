"""Each way in which the runtime makes a Fourier transform, against NumPy."""

import numpy as np
import pytest

import spile
import spile.numpy as jnp
from spile import _native


@pytest.fixture(autouse=True)
def with_64_bits_and_any_threads():
    count = _native.thread_count()
    with spile.enable_x64(True):
        yield
    _native.set_thread_count(count)


def check(name, x, **options):
    results = []
    for count in (1, 3):
        _native.set_thread_count(count)
        results.append(np.asarray(getattr(jnp.fft, name)(x, **options)))
    assert results[0].tobytes() == results[1].tobytes(), "the thread count changed the result"
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, float)), **options)
    error = np.linalg.norm(results[0] - expected) / np.linalg.norm(expected)
    assert error < 6 * np.finfo(x.dtype).eps, (name, x.shape)


def check_each_kind(shape, dtype, axes):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    for name in ("fftn", "ifftn"):
        check(name, real + 1j * imaginary, axes=axes)
    check("rfftn", np.concatenate([real, imaginary], -1), axes=axes)
    if shape[-1] > 1:
        check("irfftn", real + 1j * imaginary, axes=axes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 19])
def test_short_rows_of_every_radix(dtype, rows):
    for length in [*range(1, 20), 32, 33, 64, 96, 127, 131, 143, 187, 256, 262, 323, 1000, 2048]:
        check_each_kind((rows, length), dtype, [-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [1 << 15, 3**9, 11 * 13 * 17 * 10, 127 * 113, 10_007])
def test_long_signals(dtype, length):
    check_each_kind((2, length), dtype, [-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(2, 143, 37), (3, 131, 20), (2, 600, 2), (1, 9000, 5), (7, 6, 3)]
)
def test_several_axes(dtype, shape):
    check_each_kind(shape, dtype, [1, 2])
    check_each_kind(shape, dtype, [0, 1, 2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(37, 4, 3), (70, 9, 2), (16, 22, 5)])
def test_matrices_with_few_columns_have_the_bits_of_each_alone(dtype, shape):
    check_each_kind(shape, dtype, [1, 2])
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    np.testing.assert_array_equal(jnp.fft.fft2(x)[-1], jnp.fft.fft2(x[-1]))
