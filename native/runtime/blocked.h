// Factorisations of one large matrix on all threads. Their blocks follow from the shape alone, so
// no result depends on the number of threads. They make LAPACK's choices of pivots and signs.
//
// A failure to allocate, or an interruption, is left in `tasks`.
#pragma once

#include "runtime/lanes.h"
#include "runtime/lapack.h"

#define SPILE_FOR_EACH_BLAS_TYPE(DO) \
  DO(float) DO(double) DO(std::complex<float>) DO(std::complex<double>)

namespace spile {

using blas::Matrix;

// A stride of whole cache lines, and an odd number of them, so that rows do not share cache sets.
template <class T>
int64_t padded_stride(int64_t columns) {
  return (divide_up(columns, kNominalLanes<T>) | 1) * kNominalLanes<T>;
}

// Returns whether all was finite.
template <class T>
bool copy(Tasks& tasks, int64_t m, int64_t n, Matrix<T> from, Matrix<T> to);

// Overwrites b[order, width] with the solution. It runs on the calling thread.
template <class T>
void solve_unit_lower(int64_t order, int64_t width, Matrix<T> a, Matrix<T> b);

// The pivots count from 1.
template <class T>
void blocked_lu(Tasks& tasks, int m, int n, Matrix<T> a, Matrix<T> lu, int* pivots);

// In place.
template <class T>
void blocked_qr(Tasks& tasks, int m, int n, Matrix<T> a, T* taus);

// Reflector k starts with an implied 1 on the diagonal, and goes on down its column or along its row.
template <class T>
struct Reflectors {
  Matrix<T> vectors;
  bool in_rows;
  const T* taus;
  int length, count;
};

// c = Q @ c, for their product Q. With `from_identity`, c is not read, and becomes Q's first columns.
template <class T>
void apply_reflectors(Tasks& tasks, Reflectors<T> reflectors, int columns, Matrix<T> c,
                      bool from_identity = false);

// These return false for a matrix that is not finite, or whose iteration fails.

// Reads the lower triangle. `vectors` may be null.
template <class T>
bool blocked_eigh(Tasks& tasks, int n, Matrix<T> a, Real<T>* values, T* vectors);

template <class T>
struct SingularVectors {
  Matrix<T> u, vh;
  int u_columns, vh_rows;  // Both 0 if there are none.
};

template <class T>
bool blocked_svd(Tasks& tasks, int m, int n, Matrix<T> a, T* values, SingularVectors<T> vectors);

// The eigenvalues of a real tridiagonal matrix replace its diagonal, and its eigenvectors fill the
// rows of `vectors`. `order` gets their positions, from the least value up. `beside` has room for n.
template <class T>
bool divide_and_conquer(Tasks& tasks, int n, T* diagonal, T* beside, Matrix<T> vectors, int* order);

// The same for the singular values of a bidiagonal matrix, which descend. Its vectors fill the
// columns of u and v, unless u is null.
template <class T>
bool bidiagonal_svd(Tasks& tasks, int n, bool is_lower, T* diagonal, T* beside, Matrix<T> u, Matrix<T> v);

}  // namespace spile
