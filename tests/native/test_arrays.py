import operator
import weakref

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import _native
from spile._impl.base import config, dtypes
from spile._impl.ir.avals import ShapedArray

OPERATORS = {
    operator.add: jnp.add,
    operator.sub: jnp.subtract,
    operator.mul: jnp.multiply,
    operator.truediv: jnp.true_divide,
}


def adopt(value, weak_type=False):
    return _native.adopt(ShapedArray(value.shape, value.dtype, weak_type), value)


@pytest.mark.parametrize(
    "value",
    [
        np.float32(3),
        np.zeros((2, 0), np.int8),
        np.zeros(3, dtypes.float0),
        np.arange(600.0).reshape(20, 30).T,
        np.arange(100).astype(dtypes.bfloat16)[::-1],
        np.frombuffer(bytes(range(101)), np.int32, offset=1),
    ],
    ids=["scalar", "empty", "float0", "transposed", "reversed", "unaligned"],
)
def test_values_are_dense_aligned_and_cannot_be_made_writable(value):
    view = adopt(value)._value
    assert (view.shape, view.dtype, view.tobytes()) == (value.shape, value.dtype, value.tobytes())
    assert view.flags.c_contiguous and view.flags.aligned
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.setflags(write=True)


@pytest.mark.parametrize("value", [np.zeros(2, "f4"), np.zeros(3, "i4"), np.zeros(3, ">f4"), 1.0])
def test_adopt_checks_the_type(value):
    with pytest.raises(TypeError, match=r"float32\[3\]"):
        _native.adopt(ShapedArray((3,), "f4"), value)


@pytest.mark.parametrize("size", [3, 3000])
def test_a_view_outlives_deletion(size):
    x = adopt(np.ones(size, "f4")) * 2
    view = x._value
    x.delete()
    others = [adopt(np.ones(size, "f4")) * 5 for _ in range(4)]
    assert x.is_deleted() and (view == 2).all() and not others[0].is_deleted()
    for use in (lambda: x._value, lambda: x + 1, x.block_until_ready, lambda: jax.jit(abs)(x)):
        with pytest.raises(RuntimeError, match="deleted"):
            use()


def test_arrays_are_unhashable_and_weakly_referenceable():
    x = adopt(np.ones(2))
    with pytest.raises(TypeError, match="unhashable"):
        hash(x)
    reference = weakref.ref(x)
    assert reference() is x
    del x
    assert reference() is None


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("operation", OPERATORS)
def test_direct_arithmetic_agrees_with_the_general_path(operation, x64):
    values = np.array([0.1, -0.0, 3e38, np.inf, np.nan, 1e-42, 7] * 3)
    arrays = [
        adopt(value.astype(dtype), weak)
        for value in (values, values[::-1], values[:1], values[0])
        for dtype in ("f4", "f8")
        for weak in (False, True)
    ]
    with config.enable_x64(x64):
        for x in arrays:
            for y in [*arrays, 0.1, 0, 2**24 + 1, True]:
                for pair in ((x, y), (y, x)):
                    direct, general = operation(*pair), OPERATORS[operation](*pair)
                    assert direct.aval == general.aval
                    np.testing.assert_array_equal(direct._value, general._value)


def test_the_buffer_is_read_only_and_outlives_the_array():
    array = _native.adopt(
        ShapedArray((2, 20), np.int32), np.arange(40, dtype=np.int32).reshape(2, 20)
    )
    view = memoryview(array)
    array.delete()
    assert view.readonly and view.shape == (2, 20) and view[1, 3] == 23
