// Eigenvalues and singular values of one large matrix. Reflections reduce it to two diagonals, and
// each needs a product of the rest of the matrix with a vector. That is bound by memory, so threads
// share it, and the reflections themselves are applied only after each panel of them, by products.
#include <cmath>
#include <utility>

#include "runtime/blocked.h"

namespace spile {
namespace {

using lanes::kRowsAtOnce;

constexpr int kPanel = 16;
constexpr int kMostShares = 16;         // Of a product with a vector. Each has a sum to be added.
constexpr int64_t kSmallestShare = 1 << 17;  // In bytes.

// An even number, if it is not 1.
template <class T>
int shares_of(int64_t elements) {
  return std::clamp<int>(elements * sizeof(T) / kSmallestShare / 2 * 2, 1, kMostShares);
}

// A copy of a matrix, padded with zeros for `dots_and_sum`, and scaled by a power of two so that
// the product of two elements can neither overflow nor, if it matters, underflow.
template <class T>
struct WorkingCopy : Matrix<T> {
  Real<T> unit = 0;  // What undoes the scaling, or 0 on failure.

  // With `is_upper`, what lies below the diagonal is taken to be zero.
  WorkingCopy(Tasks& tasks, Scratch& scope, int rows, int columns, Matrix<T> from, bool transposed,
              bool is_upper = false) {
    using R = Real<T>;
    const int64_t stride = this->stride = padded_stride<T>(columns + kRowsAtOnce);
    this->data = tasks.allocate<T>(scope, (rows + kRowsAtOnce) * stride);
    R* const sizes = tasks.allocate<R>(scope, rows);
    if (!tasks) return;
    std::fill_n(this->at(rows, 0).data, kRowsAtOnce * stride, T{});
    if (transposed) transpose(tasks, from.data, from.stride, columns, rows, this->data, stride);
    const int reals = columns * sizeof(T) / sizeof(R);
    tasks.run(rows, kWorkPerMove * columns, 0, [&](int i, void*) {
      T* const row = this->at(i, 0).data;
      if (!transposed) std::copy_n(from.at(i, 0).data, columns, row);
      std::fill_n(row, is_upper ? i : 0, T{}), std::fill(row + columns, row + stride, T{});
      sizes[i] = largest_magnitude(reinterpret_cast<R*>(row), reals);
    });
    if (!tasks) return;
    const R largest = largest_magnitude(sizes, rows);
    if (!std::isfinite(largest)) return;
    const R lowered = largest * R(sizeof(R) == 4 ? 0x1p-32 : 0x1p-256);
    unit = std::ldexp(R{1}, std::ilogb(std::max(lowered, std::numeric_limits<R>::min())));
    tasks.run(rows, kWorkPerMove * columns, 0, [&, scale = 1 / unit](int i, void*) {
      R* const row = reinterpret_cast<R*>(this->at(i, 0).data);
      for (int j = 0; j < reals; ++j) row[j] *= scale;
    });
  }

  // As integers, so that NaN is the largest of all.
  template <class R>
  static R largest_magnitude(const R* x, int count) {
    using Bits = std::conditional_t<sizeof(R) == 4, int32_t, int64_t>;
    Bits largest = 0;
    for (int k = 0; k < count; ++k) largest = std::max(largest, std::bit_cast<Bits>(std::abs(x[k])));
    return std::bit_cast<R>(largest);
  }
};

// The reflections of a panel that are still to be applied: the true matrix is a - left' @ right.
template <class T>
struct Deferred {
  Matrix<T> left, right;
  int count = 0;

  Deferred(Tasks& tasks, Scratch& scope, int rows, int64_t stride) {
    left.stride = padded_stride<T>(rows + kRowsAtOnce), right.stride = stride;
    left.data = tasks.allocate<T>(scope, 2 * kPanel * left.stride);
    right.data = tasks.allocate<T>(scope, 2 * kPanel * stride);
  }

  // Adds a term whose factors are zero, and gives them to be filled in.
  std::pair<T*, T*> append() {
    T *const x = left.at(count, 0).data, *const y = right.at(count, 0).data;
    std::fill_n(x, left.stride, T{}), std::fill_n(y, right.stride, T{});
    return ++count, std::pair(x, y);
  }

  // y[begin:end] -= weights @ factors[:terms]
  static void subtract(Matrix<T> factors, int terms, const T* weights, int step, int begin, int end, T* y) {
    if (terms == 0) return;
    blas::Library<T>::gemv(blas::kRowMajor, blas::kTranspose, terms, end - begin, -1,
                           factors.data + begin, factors.stride, weights, step, 1, y + begin, 1);
  }

  // y[begin:end] -= to' @ (from @ x), where x is zero outside of [x_begin, x_end).
  static void correct(Matrix<T> from, Matrix<T> to, int terms, const T* x, int x_begin, int x_end,
                      int begin, int end, T* y) {
    if (terms == 0) return;
    T weights[2 * kPanel] = {};
    blas::Library<T>::gemv(blas::kRowMajor, blas::kPlain, terms, x_end - x_begin, 1,
                           from.data + x_begin, from.stride, x + x_begin, 1, 1, weights, 1);
    subtract(to, terms, weights, 1, begin, end, y);
  }

  // Brings the rows and columns from `first` on up to date, or only their upper triangle.
  void apply(Tasks& tasks, Matrix<T> a, int first, int rows, int columns, bool is_upper) {
    tasks.in_pieces(rows - first, 96, double(count) * (columns - first), [&](int offset, int height) {
      const int row = first + offset, column = is_upper ? row : first;
      blas::multiply<T>(height, columns - column, count, -1, blas::kTranspose, left.at(0, row),
                        blas::kPlain, right.at(0, column), 1, a.at(row, column));
    });
    count = 0;
  }
};

// Replaces x[0] by all that the reflection leaves of x, and the rest by the reflector. Returns tau.
template <class T>
T make_reflector(int length, T* x) {
  T tau;
  int step = 1;
  fortran<T, "larfg">(&length, x, x + 1, &step, &tau);
  return tau;
}

template <class T>
void add_shares(Matrix<T> sums, int shares, int begin, int end) {
  for (int share = 1; share < shares; ++share) {
    const T* const own = sums.at(share, 0).data;
    for (int k = begin; k < end; ++k) sums.data[k] += own[k];
  }
}

// sums[0] = a @ x for a symmetric matrix, given by its upper triangle. x is zero before `first`.
template <class T>
void symmetric_product(Tasks& tasks, Matrix<T> a, int first, int n, const T* x, Matrix<T> sums) {
  const int top = first / kRowsAtOnce * kRowsAtOnce, blocks = divide_up(n - top, kRowsAtOnce);
  const int shares = shares_of<T>(int64_t{n - top} * (n - top) / 2);
  const auto start = [&](int share) {  // The shares have equal areas.
    return top + kRowsAtOnce * int(blocks * (1 - std::sqrt(1 - double(share) / shares)));
  };
  const auto dots_and_sum = matrix_kernels<T>().dots_and_sum;
  tasks.run(shares, kChunkWork, 0, [&](int share, void*) {
    T* const y = sums.at(share, 0).data;
    std::fill(y + top, y + n + kRowsAtOnce, T{});
    for (int row = start(share), end = start(share + 1); row < end; row += kRowsAtOnce) {
      const int next = row + kRowsAtOnce;
      const T* const beside = a.at(row, next).data;
      T dots[kRowsAtOnce];
      dots_and_sum(beside, x + next, dots, x + row, beside, y + next, a.stride, n - next);
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const T* const own = a.at(row + i, row).data;
        for (int j = i + 1; j < kRowsAtOnce; ++j) dots[i] += own[j] * x[row + j], dots[j] += own[j] * x[row + i];
        y[row + i] += dots[i] + own[i] * x[row + i];
      }
    }
  });
  add_shares(sums, shares, first, n);
}

// Works on the upper triangle, where it leaves the reflectors.
template <class T>
void tridiagonalise(Tasks& tasks, int n, Matrix<T> a, T* diagonal, T* beside, T* taus) {
  Scratch scope;
  Deferred<T> deferred(tasks, scope, n, a.stride);
  const Matrix<T> sums{tasks.allocate<T>(scope, kMostShares * a.stride), a.stride};
  for (int j = 0; j < n && tasks; ++j) {
    const int terms = deferred.count, next = j + 1;
    T* const row = a.at(j, 0).data;
    deferred.subtract(deferred.right, terms, deferred.left.data + j, deferred.left.stride, j, n, row);
    diagonal[j] = row[j];
    if (next == n) break;
    const T tau = taus[j] = make_reflector(n - next, row + next);
    beside[j] = std::exchange(row[next], 1);

    // The reflection from both sides subtracts v w' + w v'.
    const auto [v, w] = deferred.append();
    std::copy(row + next, row + n, v + next);
    symmetric_product(tasks, a, next, n, v, sums);
    deferred.correct(deferred.left, deferred.right, terms, v, next, n, next, n, sums.data);
    const T overlap = tau * blas::dot(n - next, sums.data + next, v + next) / 2;
    for (int k = next; k < n; ++k) w[k] = tau * (sums.data[k] - overlap * v[k]);
    const auto [w_again, v_again] = deferred.append();
    std::copy(w + next, w + n, w_again + next), std::copy(v + next, v + n, v_again + next);
    if (deferred.count == 2 * kPanel) deferred.apply(tasks, a, next, n, n, true);
  }
}

// Reduces a[n, m], with n <= m, to a lower bidiagonal matrix. The reflectors of length m stay in its
// rows, and those of length n - 1 go to the rows of `others`, if that is not null.
template <class T>
void bidiagonalise(Tasks& tasks, int n, int m, Matrix<T> a, T* diagonal, T* beside, T* taus,
                   Matrix<T> others, T* other_taus) {
  Scratch scope;
  Deferred<T> deferred(tasks, scope, n, a.stride);
  const Matrix<T> left = deferred.left, right = deferred.right;
  const Matrix<T> sums{tasks.allocate<T>(scope, kMostShares * a.stride), a.stride};
  const auto dots_and_sum = matrix_kernels<T>().dots_and_sum;
  for (int j = 0; j < n && tasks; ++j) {
    const int terms = deferred.count, next = j + 1;
    T* const row = a.at(j, 0).data;
    deferred.subtract(right, terms, left.data + j, left.stride, j, m, row);
    const T tau = taus[j] = make_reflector(m - j, row + j);
    diagonal[j] = std::exchange(row[j], 1);
    if (next == n) break;

    // The two reflections subtract y u' and v x'. Each needs a product with the matrix, and one
    // pass makes both: a row's y gives its element of the column that v is a multiple of.
    const auto first_term = deferred.append(), second_term = deferred.append();
    T *const y = first_term.first, *const u = first_term.second;
    T *const v = second_term.first, *const x = second_term.second;
    std::copy(row + j, row + m, u + j);
    deferred.correct(right, left, terms, u, j, m, next, n, y);
    deferred.subtract(left, terms, right.data + j, right.stride, next, n, v);
    const int start = j / kNominalLanes<T> * kNominalLanes<T>, blocks = divide_up(n - next, kRowsAtOnce);
    const int shares = std::min(shares_of<T>(int64_t{n - next} * (m - j)), blocks);
    tasks.run(shares, kChunkWork, 0, [&](int share, void*) {
      T* const sum = sums.at(share, start).data;
      std::fill_n(sum, m - start, T{});
      const int begin = next + share * blocks / shares * kRowsAtOnce;
      const int end = next + (share + 1) * blocks / shares * kRowsAtOnce;
      T dots[kRowsAtOnce], factors[kRowsAtOnce] = {};
      for (int i = begin; i <= end; i += kRowsAtOnce) {  // The sum is one block behind the dots.
        dots_and_sum(a.at(std::min(i, end - kRowsAtOnce), start).data, u + start, dots, factors,
                     a.at(std::max(i - kRowsAtOnce, begin), start).data, sum, a.stride, m - start);
        for (int k = 0; k < kRowsAtOnce && i < end; ++k) {
          y[i + k] = tau * (y[i + k] + dots[k]);
          v[i + k] += *a.at(i + k, j).data - y[i + k];
          factors[k] = i + k == next ? 0 : v[i + k];
        }
      }
    });
    add_shares(sums, shares, next, m);
    const T head = v[next], other_tau = other_taus[j] = make_reflector(n - next, v + next);
    beside[j] = std::exchange(v[next], 1);
    if (others.data) std::copy(v + next, v + n, others.at(j, j).data);
    if (other_tau != 0) {
      const T divisor = head - beside[j], *const below = a.at(next, 0).data;
      for (int k = next; k < m; ++k) x[k] = below[k] + sums.data[k] / divisor;
      deferred.correct(left, right, terms + 1, v, next, n, next, m, x);
      for (int k = next; k < m; ++k) x[k] *= other_tau;
    }
    if (deferred.count == 2 * kPanel) deferred.apply(tasks, a, next, n, m, false);
  }
}

// Keeps the square of that order in the corner of a, and makes the rest that of an identity.
template <class T>
void extend(Tasks& tasks, Matrix<T> a, int order, int rows, int columns) {
  tasks.run(rows, kWorkPerMove * columns, 0, [&](int i, void*) {
    std::fill(a.at(i, i < order ? order : 0).data, a.at(i, columns).data, T{});
    if (order <= i && i < columns) *a.at(i, i).data = 1;
  });
}

// a = u @ diag(values) @ v'. The vectors of the longer side, if there are any, number `count`.
template <class T>
bool decompose(Tasks& tasks, int m, int n, Matrix<T> a, bool is_transposed, T* values, Matrix<T> u,
               Matrix<T> v, int count) {
  const bool is_wide = m < n;
  const int rank = std::min(m, n), length = std::max(m, n);
  const Matrix<T> long_side = is_wide ? v : u, short_side = is_wide ? u : v;
  const int64_t square = int64_t{rank} * rank;
  Scratch scope;
  T* const taus = tasks.allocate<T>(scope, 3 * rank);

  if (length >= int64_t{rank} * 11 / 6) {  // Then it pays to start with a QR factorisation.
    const WorkingCopy<T> tall(tasks, scope, length, rank, a, is_wide != is_transposed);
    const Matrix<T> r{tasks.allocate<T>(scope, square), rank};
    if (!tasks || !tall.unit) return false;
    blocked_qr<T>(tasks, length, rank, tall, taus);
    tasks.run(rank, kWorkPerMove * rank, 0, [&](int i, void*) {
      std::copy_n(tall.at(i, i).data, rank - i, std::fill_n(r.at(i, 0).data, i, T{}));
    });
    if (!tasks || !decompose(tasks, rank, rank, r, is_wide, values, u, v, count ? rank : 0)) return false;
    for (int k = 0; k < rank; ++k) values[k] *= tall.unit;
    if (count == 0) return true;
    extend(tasks, long_side, rank, length, count);
    apply_reflectors<T>(tasks, {tall, false, taus, length, rank}, count, long_side);
    return true;
  }

  const WorkingCopy<T> wide(tasks, scope, rank, length, a, is_wide == is_transposed);
  const Matrix<T> others{count ? tasks.allocate<T>(scope, square) : nullptr, rank};
  if (!tasks || !wide.unit) return false;
  T *const beside = taus + rank, *const other_taus = beside + rank;
  bidiagonalise<T>(tasks, rank, length, wide, values, beside, taus, others, other_taus);
  if (!tasks || !bidiagonal_svd(tasks, rank, is_wide, values, beside, count ? u : Matrix<T>{}, v)) {
    return false;
  }
  for (int k = 0; k < rank; ++k) values[k] *= wide.unit;
  if (count == 0) return true;
  extend(tasks, long_side, rank, length, count);
  apply_reflectors<T>(tasks, {wide, true, taus, length, rank}, count, long_side);
  apply_reflectors<T>(tasks, {others, true, other_taus, rank - 1, rank - 1}, rank, short_side.at(1, 0));
  return true;
}

}  // namespace

template <class T>
bool blocked_eigh(Tasks& tasks, int n, Matrix<T> given, Real<T>* values, T* vectors) {
  using R = Real<T>;
  Scratch scope;
  const WorkingCopy<T> a(tasks, scope, n, n, given, true, true);
  T* const taus = tasks.allocate<T>(scope, n);
  R* const diagonal = tasks.allocate<R>(scope, 2 * n);
  if (!tasks || !a.unit) return false;
  R* const beside = diagonal + n;
  beside[n - 1] = 0;
  if constexpr (kIsReal<T>) {
    tridiagonalise<T>(tasks, n, a, diagonal, beside, taus);
  } else if (lapack<T, "", "hetrd", kColumnMajor>('L', n, a.data, int(a.stride), diagonal, beside, taus)) {
    tasks.fail(kOutOfMemory);
  }
  if (!tasks) return false;
  if (!vectors) {
    int info;
    fortran<R, "sterf">(&n, diagonal, beside, &info);
    for (int k = 0; k < n; ++k) values[k] = diagonal[k] * a.unit;
    return info == 0;
  }
  {
    Scratch inner;
    const int64_t stride = padded_stride<R>(n);
    const Matrix<R> rows{tasks.allocate<R>(inner, n * stride), stride};
    int* const order = tasks.allocate<int>(inner, n);
    if (!tasks || !divide_and_conquer(tasks, n, diagonal, beside, rows, order)) return false;
    for (int k = 0; k < n; ++k) values[k] = diagonal[order[k]] * a.unit;
    tasks.in_pieces(n, 16, 2 * kWorkPerMove * n, [&](int first, int count) {
      for (int64_t i = 0; i < n; ++i) {
        for (int k = first; k < first + count; ++k) vectors[i * n + k] = *rows.at(order[k], i).data;
      }
    });
  }
  apply_reflectors<T>(tasks, {a.at(0, 1), true, taus, n - 1, n - 1}, n, {vectors + n, n});
  return true;
}

template <class T>
bool blocked_svd(Tasks& tasks, int m, int n, Matrix<T> a, T* values, SingularVectors<T> vectors) {
  Scratch scope;
  const int rows = vectors.vh_rows;
  const Matrix<T> v{tasks.allocate<T>(scope, int64_t{n} * rows), rows};
  const int count = m < n ? rows : vectors.u_columns;
  if (!tasks || !decompose(tasks, m, n, a, false, values, vectors.u, v, count)) return false;
  transpose(tasks, v.data, v.stride, n, rows, vectors.vh.data, vectors.vh.stride);
  return true;
}

#define SPILE_INSTANTIATE(T) template bool blocked_eigh(Tasks&, int, Matrix<T>, Real<T>*, T*);
SPILE_FOR_EACH_BLAS_TYPE(SPILE_INSTANTIATE)
template bool blocked_svd(Tasks&, int, int, Matrix<float>, float*, SingularVectors<float>);
template bool blocked_svd(Tasks&, int, int, Matrix<double>, double*, SingularVectors<double>);

}  // namespace spile
