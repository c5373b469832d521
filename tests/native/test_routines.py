"""The runtime, called through its ABI by an entry point that is written in Python."""

import ctypes
import itertools
import threading

import numpy as np
import pytest
import scipy.linalg
from ml_dtypes import bfloat16

from spile import _native
from spile._impl.ir.avals import ShapedArray

POINTER, INT64, STATUS = ctypes.c_void_p, ctypes.c_int64, ctypes.c_int32
ENTRY = ctypes.CFUNCTYPE(STATUS, POINTER, POINTER)
ROUTINE = ctypes.CFUNCTYPE(STATUS, POINTER, POINTER, POINTER)
CHUNK = ctypes.CFUNCTYPE(None, POINTER, INT64, POINTER)
TYPES = [np.float32, np.float64, np.complex64, np.complex128]


class Context(ctypes.Structure):
    _fields_ = [
        ("acquire", ctypes.CFUNCTYPE(POINTER, POINTER, INT64)),
        ("parallel", ctypes.CFUNCTYPE(STATUS, POINTER, CHUNK, POINTER, INT64, INT64)),
        ("poll", ctypes.CFUNCTYPE(STATUS, POINTER)),
        ("routines", ctypes.POINTER(ROUTINE)),
    ]


def run(body, args=(), results=()):
    """Call `body(context, address of the context, buffers)` as compiled code would be called."""
    entry = ENTRY(lambda address, buffers: body(Context.from_address(address), address, buffers))
    in_avals, out_avals = ([ShapedArray(x.shape, x.dtype) for x in xs] for xs in (args, results))
    address = ctypes.cast(entry, POINTER).value
    executable = _native.Executable(address, entry, in_avals, [], out_avals, [], True)
    return [x._value for x in executable(*args)]


def call_routine(name, parameters, args, like):
    def body(context, address, buffers):
        routine = context.routines[_native.ROUTINES.index(name)]
        return routine(address, buffers, (INT64 * len(parameters))(*parameters))

    results = []
    for count in (1, 3):
        _native.set_thread_count(count)
        results += run(body, args, [like])
    assert results[0].tobytes() == results[1].tobytes(), "the thread count changed the result"
    return results[0]


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = _native.thread_count()
    yield
    _native.set_thread_count(count)


def sample(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(actual, expected):
    allowed = 30 * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed)


ELEMENTS = [np.float32, np.float64, bfloat16, np.float16, np.int8, np.uint8]


def gemm(a, b, result_dtype, vector_bytes=64):
    """Of a batch of matrices and one matrix. Each is a strided view of its `base`."""
    (batch, m, k), n = a.shape, b.shape[1]
    a_steps, b_steps = (np.array(x.strides) // x.itemsize for x in (a, b))
    parameters = [vector_bytes, m, n, k, ELEMENTS.index(a.dtype), *a_steps[1:]]
    parameters += [ELEMENTS.index(b.dtype), *b_steps, result_dtype == np.int32, 0]
    parameters += [1, batch, a_steps[0], 0, m * n]
    return call_routine("gemm", parameters, [a.base, b.base], np.empty((batch, m, n), result_dtype))


@pytest.mark.parametrize(
    "left, right, result",
    [
        *[(dtype, dtype, dtype) for dtype in (np.float32, np.float64)],
        *[(dtype, dtype, np.float32) for dtype in (bfloat16, np.float16)],
        (np.float32, np.int8, np.float32),
        (np.int8, np.int8, np.int32),
        (np.uint8, np.int8, np.int32),
    ],
)
@pytest.mark.parametrize(
    "m, n, k",
    [
        (1, 1, 5),
        (7, 5, 1),
        (4, 3, 0),
        (0, 3, 2),
        (9, 700, 67),
        (5, 301, 1403),
        (23, 17, 2101),
        (67, 40, 1031),
        (430, 270, 40),
    ],
)
def test_gemm_reads_every_layout(left, right, result, m, n, k, pytestconfig):
    def layouts(rows, columns):  # Dense, transposed, padded, repeated and overlapping rows.
        return [(columns, 1), (1, rows), (columns + 3, 1), (0, 1), (1, 1)]

    def operand(dtype, shape, steps):
        rng, count = np.random.default_rng(len(shape)), np.dot(np.maximum(shape, 1) - 1, steps) + 1
        is_whole = np.dtype(dtype).kind in "iu"
        held = (rng.integers(0, 256, count) if is_whole else rng.normal(size=count)).astype(dtype)
        return np.ndarray(shape, dtype, held, 0, np.array(steps) * held.itemsize)

    pairs = list(itertools.product(layouts(m, k), layouts(k, n)))
    for a_steps, b_steps in (
        pairs if pytestconfig.getoption("full") else [pairs[i] for i in (1, 5, 14, 17)]
    ):
        a, b = operand(left, (2, m, k), (m * k, *a_steps)), operand(right, (k, n), b_steps)
        expected = np.array(a, float) @ np.array(b, float)
        for vector_bytes in (16, 32, 64):
            check = np.testing.assert_array_equal if result == np.int32 else assert_close
            check(gemm(a, b, result, vector_bytes), expected)


def test_gemm_with_few_rows_adds_the_sums_of_slabs():
    def product(a, b):
        a, b = a.flatten().reshape(a.shape), b.flatten().reshape(b.shape)
        return gemm(a, b, np.float32)

    a, b = sample((1, 4, 203), np.float32), sample((203, 900), np.float32)
    halves = product(a[..., :101], b[:101]) + product(a[..., 101:], b[101:])
    np.testing.assert_array_equal(product(a, b), halves)


def test_gemm_keeps_subnormal_numbers_and_infinities_of_narrow_floats():
    for dtype, tiny in ((bfloat16, 2.0**-130), (bfloat16, 2.0**-70), (np.float16, 2.0**-24)):
        a, b = np.zeros(64 * 64, dtype), np.zeros(64 * 64, dtype)
        a, b = a.reshape(1, 64, 64), b.reshape(64, 64)
        a[0, 40, 50], b[50, :3], a[0, 3, 7], b[7] = tiny, [1, tiny, -4], -np.inf, 1
        expected = (np.array(a, float) @ np.array(b, float)).astype(np.float32)
        for vector_bytes in (16, 32, 64):
            np.testing.assert_array_equal(gemm(a, b, np.float32, vector_bytes), expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("batch", "n"), [(5, 1), (4, 20), (31, 27), (2, 96), (2, 301)])
def test_cholesky_reads_the_lower_triangle_and_reports_failure(dtype, batch, n):
    root = sample((batch, n, n), dtype)
    a = root @ root.conj().mT / n + np.eye(n, dtype=dtype)
    expected = np.linalg.cholesky(a)
    a[1, -1, -1] = -1
    a[:, *np.triu_indices(n, 1)] = np.nan
    factor = call_routine("cholesky", [TYPES.index(dtype), batch, n], [a], a)
    np.testing.assert_array_equal(np.isnan(factor[1]), np.tri(n, dtype=bool))
    assert_close(np.delete(factor, 1, 0), np.delete(expected, 1, 0))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("batch", "order", "width"),
    [(2, 9, 1), (2, 75, 1), (2, 70, 140), (2, 14, 89), (2, 5, 257), (15, 11, 1), (15, 10, 10)],
)
def test_triangular_solve_with_every_flag(dtype, batch, order, width):
    a = sample((batch, order, order), dtype) / order + 2 * np.eye(order, dtype=dtype)
    for flags in itertools.product([0, 1], repeat=5):
        left, lower, transpose, conjugate, unit = flags
        b = sample((batch, order, width) if left else (batch, width, order), dtype, 1)
        x = call_routine("triangular_solve", [TYPES.index(dtype), *b.shape, *flags], [a, b], b)
        for matrix, sides, actual in zip(a.conj() if conjugate else a, b, x):
            expected = scipy.linalg.solve_triangular(
                matrix, sides if left else sides.T, int(transpose == left), lower, unit
            )
            assert_close(actual, expected if left else expected.T)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
@pytest.mark.parametrize("length", [0, 1, 30, 100, 5000, 70_001])
@pytest.mark.parametrize("distinct", [1, 7, 2**32])
def test_argsort_is_stable(dtype, length, distinct):
    keys = np.random.default_rng(0).integers(distinct, size=(3, length), dtype=dtype)
    keys *= np.iinfo(dtype).max // distinct or 1
    expected = np.argsort(keys, kind="stable").astype(np.int32)
    order = call_routine("argsort", [keys.itemsize, *keys.shape], [keys], expected)
    np.testing.assert_array_equal(order, expected)


@pytest.mark.parametrize("length", [3000, 70_001])
def test_argsort_looks_past_the_leading_bytes(length):
    rng = np.random.default_rng(0)
    keys = sum(rng.integers(n, size=length, dtype=np.uint64) << at for n, at in [(5, 60), (9, 25)])
    keys += rng.integers(4, size=length, dtype=np.uint64)
    expected = np.argsort(keys, kind="stable").astype(np.int32)
    order = call_routine("argsort", [8, 1, length], [keys], expected)
    np.testing.assert_array_equal(order, expected)


def test_each_chunk_runs_once_even_when_threads_compete_for_the_pool():
    _native.set_thread_count(4)
    outcomes = []

    def one_loop(count):
        seen = []
        chunk = CHUNK(lambda _, index, scratch: seen.append((index, scratch % 64)))
        run(lambda context, address, _: context.parallel(address, chunk, None, count, 1000))
        outcomes.append(sorted(seen) == [(index, 0) for index in range(count)])

    threads = [threading.Thread(target=lambda: list(map(one_loop, range(40)))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes == [True] * 120


def test_scratch_is_aligned_and_nested_calls_do_not_share_it():
    spans = []

    def body(depth):
        def entry(context, address, _):
            spans.extend((context.acquire(address, size), size) for size in (1, 100_000, 3 << 20))
            if depth:
                run(body(depth - 1))
            return 0

        return entry

    run(body(3))
    assert len(spans) == 12 and all(start % 64 == 0 for start, _ in spans)
    assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(sorted(spans)))


@pytest.mark.parametrize("size", [-1, 2**62, 2**63 - 1])
def test_impossible_scratch_is_a_memory_error(size):
    with pytest.raises(MemoryError, match="temporaries"):
        run(lambda context, address, _: 0 if context.acquire(address, size) else 1)


def test_lu_refuses_only_what_lapack_cannot_count():
    """A batch of no matrices meets the same test of their size, and takes no memory."""
    lu = lambda m, n: call_routine("factorise", [0, 0, 0, m, n], [], np.empty(0, np.float32))
    assert lu(4, 90_000_000).size == lu(46_340, 46_340).size == 0
    with pytest.raises(MemoryError):
        lu(46_341, 46_341)


def test_repeated_calls_reuse_their_memory():
    def call():
        like = np.empty(1 << 20, np.float32)
        run(lambda context, address, _: not context.acquire(address, 5 << 20), [], [like])

    call()
    before = _native.allocation_count()
    for _ in range(5):
        call()
    assert _native.allocation_count() == before


def test_arguments_are_checked_before_machine_code_sees_them():
    entry = ENTRY(lambda *_: 0)
    address = ctypes.cast(entry, POINTER).value
    executable = _native.Executable(address, entry, [ShapedArray((3,), "f4")], [], [], [], False)
    assert executable(np.zeros(3)) == []
    for wrong in [(), (np.zeros(2, "f4"),), (np.zeros(3, "i4"),), (1.0,), ("text",)]:
        with pytest.raises(TypeError, match="compiled"):
            executable(*wrong)
