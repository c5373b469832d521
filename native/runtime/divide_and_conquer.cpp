// Cuppen's method for a tridiagonal matrix, which is two smaller ones plus a matrix of rank one.
// LAPACK solves the smallest, deflates, and finds each root. The threads are brought in here.
#include <cmath>
#include <numeric>

#include "runtime/blocked.h"

namespace spile {
namespace {

constexpr int kLeaf = 128, kRootsPerTask = 32, kVectorsPerTask = 128;

// The halves hold their eigensystems, and `coupling` was the element between them.
template <class T>
bool merge(Tasks& tasks, int n, int half, T coupling, T* values, Matrix<T> vectors, int* order) {
  Scratch scope;
  T* const z = tasks.allocate<T>(scope, int64_t{n} * (n + 3));
  int* const integers = tasks.allocate<int>(scope, 4 * n);
  if (!tasks) return false;
  T *const poles = z + n, *const weights = poles + n, *const old_vectors = weights + n;
  int *const grouped = integers + n, *const counts = integers + 3 * n;
  for (int k = 0; k < n; ++k) z[k] = *vectors.at(k, k < half ? half - 1 : half).data;

  // That leaves `kept` values to be found. The old vectors that they mix are packed in groups: those
  // that are nonzero in the first half alone, in both, and in the second alone.
  int kept, info, stride = vectors.stride;
  fortran<T, "laed2">(&kept, &n, &half, values, vectors.data, &stride, order, &coupling, z, poles,
                      weights, old_vectors, integers, grouped, integers + 2 * n, counts, &info);
  const Matrix<T> gaps{tasks.allocate<T>(scope, int64_t{kept} * kept), kept};  // Poles less roots.
  std::atomic<bool> converged = true;
  tasks.in_pieces(kept, kRootsPerTask, 500.0 * kept, [&](int first, int count) {
    for (int root = first + 1, failure; root <= first + count; ++root) {
      fortran<T, "laed4">(&kept, &root, poles, weights, gaps.at(root - 1, 0).data, &coupling,
                          values + root - 1, &failure);
      if (failure) converged = false;
    }
  });
  if (!converged) return false;

  // Gu and Eisenstat: the vectors are orthogonal if made from the weights that have exactly these
  // roots. With one or two roots, LAPACK has given the vectors in place of the gaps.
  tasks.in_pieces(kept > 2 ? kept : 0, 4 * kRootsPerTask, 50.0 * kept, [&](int first, int count) {
    T products[4 * kRootsPerTask];
    std::fill_n(products, count, T{-1});
    for (int root = 0; root < kept; ++root) {
      const T *const own = gaps.at(root, first).data, pole = poles[root];
      for (int k = 0; k < count; ++k) products[k] *= own[k] / (poles[first + k] - pole + (first + k == root));
    }
    for (int k = 0; k < count; ++k) z[first + k] = std::copysign(std::sqrt(products[k]), weights[first + k]);
  });
  tasks.run(divide_up(kept, kVectorsPerTask), kChunkWork, kept * sizeof(T), [&](int task, void* scratch) {
    const int first = task * kVectorsPerTask, count = std::min(kVectorsPerTask, kept - first);
    T* const mixture = static_cast<T*>(scratch);
    for (int root = first; root < first + count; ++root) {
      T* const own = gaps.at(root, 0).data;
      for (int k = 0; k < kept; ++k) mixture[k] = kept > 2 ? z[k] / own[k] : own[k];
      const T scale = 1 / blas::norm(kept, mixture);
      for (int k = 0; k < kept; ++k) own[k] = mixture[grouped[k] - 1] * scale;
    }
    const int upper = counts[0] + counts[1], lower = counts[1] + counts[2];
    blas::multiply<T>(count, half, upper, 1, blas::kPlain, gaps.at(first, 0), blas::kPlain,
                      {old_vectors, half}, 0, vectors.at(first, 0));
    blas::multiply<T>(count, n - half, lower, 1, blas::kPlain, gaps.at(first, counts[0]), blas::kPlain,
                      {old_vectors + int64_t{half} * upper, n - half}, 0, vectors.at(first, half));
  });

  // The roots ascend. The deflated values after them descend, unless they are all that there is.
  int deflated = n - kept, up = 1, down = kept ? -1 : 1;
  fortran<T, "lamrg">(&kept, &deflated, values, &up, &down, order);
  return true;
}

template <class T>
bool solve(Tasks& tasks, int n, T* diagonal, T* beside, Matrix<T> vectors, int* order) {
  if (n <= kLeaf) {
    std::iota(order, order + n, 1);
    const int info = lapack<T, "stedc", "", kColumnMajor>('I', n, diagonal, beside, vectors.data,
                                                          int(vectors.stride));
    if (info == kWorkMemoryError) tasks.fail(kOutOfMemory);
    return info == 0;
  }
  const int half = n / 2;
  const T coupling = beside[half - 1];
  diagonal[half - 1] -= std::abs(coupling), diagonal[half] -= std::abs(coupling);
  bool solved[2] = {};
  tasks.run(2, kChunkWork, 0, [&](int second, void*) {
    const int first = second ? half : 0, size = second ? n - half : half;
    for (int i = first; i < first + size; ++i) {
      std::fill_n(vectors.at(i, second ? 0 : half).data, n - size, T{});
    }
    solved[second] =
        solve(tasks, size, diagonal + first, beside + first, vectors.at(first, first), order + first);
  });
  return solved[0] && solved[1] && merge(tasks, n, half, coupling, diagonal, vectors, order);
}

}  // namespace

template <class T>
bool divide_and_conquer(Tasks& tasks, int n, T* diagonal, T* beside, Matrix<T> vectors, int* order) {
  // Blocks that are all but uncoupled are solved apart, so that each is accurate at its own scale.
  constexpr T kEpsilon = std::numeric_limits<T>::epsilon() / 2;
  const auto is_coupled = [&](int i) {
    const T scale = std::sqrt(std::abs(diagonal[i])) * std::sqrt(std::abs(diagonal[i + 1]));
    return std::abs(beside[i]) > kEpsilon * scale;
  };
  for (int first = 0, end; first < n; first = end) {
    T largest = std::max(std::abs(diagonal[first]), std::numeric_limits<T>::min());
    for (end = first + 1; end < n && is_coupled(end - 1); ++end) {
      largest = std::max({largest, std::abs(diagonal[end]), std::abs(beside[end - 1])});
    }
    const T unit = std::ldexp(T{1}, std::ilogb(largest));  // Deflation compares with 1.
    for (int i = first; i < end; ++i) {
      diagonal[i] /= unit, beside[i] /= unit;
      std::fill_n(vectors.at(i, 0).data, first, T{});
      std::fill_n(vectors.at(i, end).data, n - end, T{});
    }
    if (!solve(tasks, end - first, diagonal + first, beside + first, vectors.at(first, first), order)) {
      return false;
    }
    for (int i = first; i < end; ++i) diagonal[i] *= unit;
  }
  std::iota(order, order + n, 0);
  std::sort(order, order + n, [&](int i, int j) { return std::pair(diagonal[i], i) < std::pair(diagonal[j], j); });
  return bool(tasks);
}

template <class T>
bool bidiagonal_svd(Tasks& tasks, int n, bool is_lower, T* diagonal, T* beside, Matrix<T> u, Matrix<T> v) {
  Scratch scope;
  T* const u_by_columns = tasks.allocate<T>(scope, u.data ? int64_t{n} * n : 0);
  if (!tasks) return false;
  const int info = lapack<T, "bdsdc", "", kColumnMajor>(
      is_lower ? 'L' : 'U', u.data ? 'I' : 'N', n, diagonal, beside, u_by_columns, n, v.data,
      u.data ? int(v.stride) : 1, static_cast<T*>(nullptr), static_cast<int*>(nullptr));
  if (info == kWorkMemoryError) tasks.fail(kOutOfMemory);
  if (u.data) transpose(tasks, u_by_columns, n, n, n, u.data, u.stride);
  return info == 0;
}

template bool bidiagonal_svd(Tasks&, int, bool, float*, float*, Matrix<float>, Matrix<float>);
template bool bidiagonal_svd(Tasks&, int, bool, double*, double*, Matrix<double>, Matrix<double>);
template bool divide_and_conquer(Tasks&, int, float*, float*, Matrix<float>, int*);
template bool divide_and_conquer(Tasks&, int, double*, double*, Matrix<double>, int*);

}  // namespace spile
