"""Values on their way in and out: `jnp.array`, files, pickles, DLPack and the array API."""

import copy
import io
import pickle

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.base.placement import transfer
from spile._impl.trace.core import Tracer


@pytest.mark.parametrize("value", [1, 2.5, [1, 2, 3], np.arange(3), np.float32(1), [np.ones(2)]])
def test_array_is_staged_and_transfers_nothing(value):
    def function():
        made = jnp.array(value)
        assert isinstance(made, Tracer)
        return made

    with transfer.host_to_device("disallow_explicit"):
        assert not jax.make_jaxpr(function)().eqns
        with pytest.raises(RuntimeError, match="Disallowed host-to-device transfer"):
            jnp.array(value)


def test_staged_array_is_no_shape():
    with pytest.raises(jax.errors.ConcretizationTypeError, match="NumPy"):
        jax.make_jaxpr(lambda: int(jnp.array(3)))()
    with pytest.raises(
        TypeError, match=r"(?s)Shapes must be 1D sequences of concrete values.*NumPy"
    ):
        jax.make_jaxpr(lambda: jnp.zeros(jnp.array([2, 3])))()


def test_conversion_that_changes_nothing_leaves_no_equation():
    def function(x):
        return (
            jnp.array(x),
            jnp.asarray(x, "float32"),
            x.astype("float32"),
            jax.lax.convert_element_type(x, "float32"),
        )

    assert not jax.make_jaxpr(function)(jnp.ones(2)).eqns


@pytest.mark.parametrize(
    "item, dtype", [(True, "bool"), (7, "int32"), (0.5, "float32"), (1j, "complex64")]
)
def test_long_list_is_strongly_typed(item, dtype):
    made = jnp.array([False] * 100_000 + [item])
    assert (made.dtype, made.weak_type, made[-1].item()) == (dtype, False, item)


@pytest.mark.parametrize("value", [2**31, [1, 2**31], [[-(2**40)]], [np.int8(1), 300]])
def test_integer_that_does_not_fit_is_refused(value):
    with pytest.raises(OverflowError):
        jnp.array(value)


def test_list_that_holds_itself_is_refused():
    items = []
    items.append(items)
    with pytest.raises((ValueError, RecursionError)):
        jnp.array(items)


@pytest.mark.parametrize(
    "convert",
    [
        jnp.array,
        jnp.asarray,
        jnp.ravel,
        lambda x: jnp.asarray(memoryview(x)),
        lambda x: jnp.frombuffer(x, x.dtype),
    ],
)
def test_array_shares_no_writable_memory(convert):
    source = np.zeros(1000, np.float32)
    made = convert(source)
    source[:] = 1
    assert not made.any()
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(made)[0] = 1


def test_dlpack_shares_memory():
    x = jnp.arange(1000.0)
    assert np.shares_memory(np.from_dlpack(x), np.asarray(x))
    source = np.arange(1000, dtype=np.float32)
    assert np.shares_memory(np.asarray(jnp.from_dlpack(source)), source)
    assert not np.shares_memory(np.asarray(jnp.from_dlpack(source, copy=True)), source)
    assert jnp.from_dlpack(source[::500]).tolist() == [0, 500]
    with pytest.raises(ValueError, match="Cannot share"):
        jnp.from_dlpack(source[::2], copy=False)


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: x.clone(), lambda x: pickle.loads(pickle.dumps(x, 5))],
)
@pytest.mark.parametrize(
    "make",
    [lambda: jnp.array(1.5), lambda: jnp.ones((9, 9), jnp.bfloat16), lambda: jax.random.key(3)],
)
def test_copy_keeps_the_type_and_outlives_the_original(duplicate, make):
    original = make()
    made = duplicate(original)
    original.delete()
    assert made.aval == make().aval and (made == make()).all()


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.bfloat16, jnp.complex64])
def test_save_and_load(dtype):
    file, x = io.BytesIO(), jnp.arange(6).astype(dtype)
    jnp.save(file, x)
    file.seek(0)
    loaded = jnp.load(file)
    assert isinstance(loaded, jax.Array) and loaded.dtype == dtype and (loaded == x).all()


def test_files_and_iterators(tmp_path):
    (tmp_path / "bytes").write_bytes(bytes([1, 2]))
    assert (
        jnp.fromfile(tmp_path / "bytes", "uint8").tolist()
        == jnp.fromiter(iter([1, 2]), int).tolist()
        == [1, 2]
    )


def test_questions_about_the_buffer(oracle):
    oracle.compare(
        "x.copy_to_host_async(), x.on_device_size_in_bytes(), x.platform(), "
        "x.unsafe_buffer_pointer() == np.asarray(x).ctypes.data",
        x=np.ones(100, np.float32),
    )


def test_array_api(oracle):
    oracle.compare(
        "info = x.__array_namespace__().__array_namespace_info__(); "
        "jnp.__array_api_version__, info.capabilities(), info.default_dtypes(), "
        "info.dtypes(kind='integral'), "
        "x.__array_module__([np.ndarray]) is jnp, np.dtype(x.__numpy_dtype__)",
        x=np.ones(2, np.float32),
    )


def test_objects_that_stand_for_arrays():
    class Box:
        def __jax_array__(self):
            return jnp.arange(2)

    x = jnp.ones(2)
    assert (
        (x + Box()).tolist()
        == jnp.add(Box(), 1).tolist()
        == (x[Box()] + jnp.array(Box())).tolist()
        == [1, 2]
    )
