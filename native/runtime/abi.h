// The contract between generated machine code and the runtime.
//
// Generated code holds no process addresses: all that it needs arrives through a Context. The
// order of Context's fields is mirrored in spile/_impl/backends/cpu/abi.py.
#pragma once

#include <cstdint>

namespace spile {

// Any status but kOk makes generated code return that status at once.
enum Status : int32_t {
  kOk = 0,
  kOutOfMemory = 1,
  kHostError = 2,  // A callback or a signal handler raised; the host holds the exception.
  kLibraryUnavailable = 3,
  kAbandoned = 4,        // Another device of the team failed.
  kDevicesDisagree = 5,  // They did not all reach the same collective.
  kTransportFailed = 6,  // MPI reported an error.
  kStrayAccess = 7,      // Code that checks its addresses found one outside of its array.
};

struct Context;

// `buffers` holds the arguments, then the constants, then the results: dense, row-major, and
// aligned to their element. Only results are written. A result overlaps nothing, or else has the
// very address of the one argument that the program names as its donor.
using Entry = int32_t (*)(Context*, void** buffers);

// One share of a parallel loop. `scratch` is private to the thread and aligned to 64 bytes.
using Chunk = void (*)(void** arguments, int64_t chunk, void* scratch);

// A library call. `buffers` holds its operands, then its results.
using Routine = int32_t (*)(Context*, void** buffers, const int64_t* parameters);

struct Context {
  // Scratch memory, aligned to 64 bytes, that lasts until the entry point returns. Null if there
  // is none, or if `bytes` is negative, which is how generated code reports an overflow.
  void* (*acquire)(Context*, int64_t bytes);

  // Runs chunks 0 to count - 1, each once, on the caller and on whichever workers are free.
  int32_t (*parallel)(Context*, Chunk, void** arguments, int64_t count, int64_t scratch_bytes);

  // Called from loops about every millisecond. Runs the host's signal handlers now and then.
  // Any thread may call it. Once it has returned a bad status, it always does, to every thread.
  int32_t (*poll)(Context*);

  // Indexed by a name's position in spile._native.ROUTINES.
  const Routine* routines;

  // As `acquire`, but only until `give_back`, which frees what was borrowed last.
  void* (*borrow)(Context*, int64_t bytes);
  void (*give_back)(Context*);
};

// The routines, with their buffers and parameters. `type` is 0 to 3 for f32, f64, c64 and c128.
//
// gemm(a, b -> c)            vector bytes, m, n, k, a's element, a_row, a_col, the same of b,
//                            what c is (0: floats, 1: int32, 2: symmetric floats), the width of b's
//                            panels or 0, rank, then (extent, a_step, b_step, c_step) for each of
//                            `rank` batch axes.
//     c[m, n] = a[m, k] @ b[k, n]. products/tile.h has the elements. Strides count elements. One
//     stride of each of a and b is 1, and c is dense. The number of threads changes no bit of it.
// cholesky(a -> l)           type, batch, n
//     Reads the lower triangle. The upper one of l is zero, and its lower one is NaN on failure.
// triangular_solve(a, b -> x)  type, batch, m, n, left_side, lower, transpose, conjugate, unit
//     b and x are [batch, m, n].
// factorise(...)             type, method, batch, m, n, options. No size is 0. Positions are int32
//     and count from 0. What fails is NaN. The methods, in order, with their options:
//     lu(a -> lu, pivots, permutation)
//     qr(a -> reflectors, taus, order)                  pivoting
//     householder_product(reflectors, taus -> q)        how many taus
//     eigh(a -> vectors, values)                        whether there are vectors, lower
//     svd(a -> s, u, vh)                                the columns of u, the rows of vh (or 0, 0)
//     eig(a -> values, left, right)                     whether there are left and right vectors
//     schur(a -> form, vectors)
//     hessenberg(a -> reflectors, taus)
//     tridiagonal(a -> reflectors, diagonal, beside, taus)   lower
//     tridiagonal_solve(below, diagonal, above, b -> x)
// fft(x -> y)                bytes in a real number, outer, length, inner, kind
//     The discrete Fourier transform along the middle of three axes. The kinds are complex, its
//     inverse, from a real signal of even length to half of its spectrum, and back. The real ones
//     need an `inner` of 1. Inverses divide by the length.
// argsort(keys -> order)     key_bytes (4 or 8), rows, length
//     The stable ascending order of each row of unsigned keys, as int32.
// exchange(x -> y)           pattern, bytes of x, stride, size, then `size` sources if it permutes
//     Among the devices whose ranks differ only in `rank / stride % size`, their position. The
//     patterns: y[k] is device k's x; y[k] is its x[position]; y is the source's x, or 0 for -1.
// device_rank(-> int32)
// sparse_product(values, indices, [starts,] x -> y)   bytes in a value, bytes in an index, whether
//     rows are compressed, whether the matrix is transposed, entries, rows of y, rows of x, width,
//     and the batch sizes of y, of the values, of the indices and of x, each that of y or 1.
// callback(operands -> results)  slot
// scatter_add(x, rows, updates -> y)   bytes in a float, rows of x, width, updates. None is 0.
//     y is x with each update added to its row, unless that int32 is out of range.
// load_blas()
//     Loading may enter the host. After this, any thread may call the routines that use BLAS.

}  // namespace spile
