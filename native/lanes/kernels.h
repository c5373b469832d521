// Kernels that give each lane of a vector a problem of its own: a small matrix, or a short Fourier
// transform. They are built once for each vector width, and use no threads and no allocator.
#pragma once

#include <cstdint>

namespace spile::lanes {

// Consecutive matrices of a batch, at most one for each lane. abi.h describes the routines' buffers.
struct Group {
  void** buffers;
  int64_t first;
  int count, m, n;
  const int64_t* options;
  void* scratch;  // Room for `scratch_vectors`.
};

// `results` counts the elements of those that are not shaped like the operand.
constexpr int64_t scratch_vectors(int64_t m, int64_t n, int64_t results) {
  return 2 * m * n + results + 8 * (m + n) + 64;
}

// Returns a bit for each matrix that it has left to LAPACK, as not finite or slow to converge.
using MatrixKernel = uint32_t (*)(const Group&);

constexpr int kRowsAtOnce = 8;

template <class T>
struct MatrixKernels {
  MatrixKernel cholesky, triangular_solve, lu, qr, householder_product, eigh, svd;

  // These two serve the factorisations of one large matrix, and their lanes run along its rows.
  void (*transpose)(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                    int64_t to_stride);
  // dots = a @ x and y += factors @ b, in one pass. Both a and b have kRowsAtOnce rows.
  void (*dots_and_sum)(const T* a, const T* x, T* dots, const T* factors, const T* b, T* y,
                       int64_t stride, int64_t length);
};

template <class T>
struct Complex {
  T re, im;
};

// Up to this, a prime factor of a length has a pass of its own, whose work is quadratic in it.
constexpr int kLargestRadix = 127;

// One pass of a transform by decimation in frequency. It parts blocks of `radix * rest` numbers.
template <class T>
struct Pass {
  int radix, rest;
  const Complex<T>* roots;     // Those of unity of order `radix`.
  const Complex<T>* twiddles;  // [rest, radix - 1]
};

// The two factors of a root of unity of high order: `coarse[k >> shift] * fine[k % 2^shift]`.
struct RootTable {
  const Complex<double>*coarse, *fine;
  int shift;
};

// Successive roots of unity are made in runs of this many, from the first and a table of steps.
constexpr int kRootRun = 16;

// A transform that is short enough to be done in the cache, with one signal in each lane.
template <class T>
struct ShortPlan {
  int n, pass_count;
  const Pass<T>* passes;
  const int32_t* places;     // Where the passes leave each frequency. Padded with `n`.
  const Complex<T>* halves;  // For real signals of length 2n: the first roots of that order.
};

constexpr int64_t fourier_scratch_vectors(int64_t n) { return 2 * n + 32; }

// In the order of the routine's `kind`. The real ones run as complex transforms of half the length.
enum Kind { kForward, kInverse, kFromReal, kToReal };

// At most one signal for each lane. `in` may be `out`.
template <class T>
struct Signals {
  const Complex<T>* in;
  Complex<T>* out;
  int count;
  Kind kind;
  T scale;
  void* scratch;
};

template <class T>
struct FourierKernels {
  void (*rows)(const ShortPlan<T>&, const Signals<T>&);
  void (*columns)(const ShortPlan<T>&, const Signals<T>&, int64_t stride);
  // Down each column of matrices that have `width` of them, with a whole matrix in each lane. The
  // scratch has room for one more signal than that.
  void (*matrices)(const ShortPlan<T>&, const Signals<T>&, int width);
  // The first half of a long transform: from columns, the first of which is `column`, to rows.
  // Frequency k of column j is multiplied by root j * k. `steps` is [n, 2, kRootRun].
  void (*columns_to_rows)(const ShortPlan<T>&, const Signals<T>&, int64_t stride, int64_t column,
                          const RootTable&, const T* steps);
  // Between the transform of a real signal's n pairs and its spectrum, for frequencies k and n - k
  // with begin <= k < end <= n / 2 + 1, where `begin` is 1 more than a multiple of kRootRun. The
  // roots have order 2n, and `steps` is [2, kRootRun].
  void (*untangle)(const Complex<T>* in, Complex<T>* out, int64_t n, int64_t begin, int64_t end,
                   bool inverse, const RootTable&, const T* steps);
  // out = x * y, or x * conj(y)
  void (*multiply)(const Complex<T>* x, const Complex<T>* y, Complex<T>* out, int64_t count,
                   bool conjugate);
};

template <int kBytes, class T>
const MatrixKernels<T>& matrix_kernels_of_width();
template <int kBytes, class T>
const FourierKernels<T>& fourier_kernels_of_width();

}  // namespace spile::lanes
