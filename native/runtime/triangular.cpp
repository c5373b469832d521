// Triangular solves and the Cholesky factorisation, arranged so that products do most of the work.
#include "runtime/blas.h"
#include "runtime/routines.h"
#include "runtime/targets.h"

namespace spile {
namespace {

using blas::Matrix;

constexpr int64_t kDirectSolve = 32;    // Larger triangles are halved.
constexpr int64_t kSolveWidth = 128;    // Right-hand sides per task.
constexpr int64_t kCholeskyBlock = 96;  // Rows and columns per step.

struct SolveKind {
  bool left, lower;
  blas::Op op;
  bool unit;
};

// Solves on the left for `kWidth` adjacent columns, whose sums stay in registers.
template <class T, int kWidth>
[[gnu::always_inline]] inline void substitute(SolveKind kind, int64_t order, Matrix<T> a,
                                              const T* inverses, Matrix<T> b) {
  const bool transposed = kind.op == blas::kTranspose, forward = kind.lower != transposed;
  const int64_t a_row = transposed ? 1 : a.stride, a_column = transposed ? a.stride : 1;
  for (int64_t step = 0; step < order; ++step) {
    const int64_t row = forward ? step : order - 1 - step;
    T sums[kWidth];
    T* const own = b.at(row, 0).data;
    for (int k = 0; k < kWidth; ++k) sums[k] = own[k];
    for (int64_t earlier = 0; earlier < step; ++earlier) {
      const int64_t column = forward ? earlier : order - 1 - earlier;
      const T factor = a.data[row * a_row + column * a_column];
      const T* const solved = b.at(column, 0).data;
#pragma GCC unroll 64
      for (int k = 0; k < kWidth; ++k) sums[k] -= factor * solved[k];
    }
    for (int k = 0; k < kWidth; ++k) own[k] = sums[k] * inverses[row];
  }
}

// The library is slow on small triangles. Gives the number of columns that it has solved.
template <class T>
SPILE_FOR_EACH_TARGET int64_t solve_whole_vectors(SolveKind kind, int64_t order, int64_t width,
                                                  Matrix<T> a, Matrix<T> b) {
  constexpr int kLine = 64 / sizeof(T);
  T inverses[kDirectSolve];
  for (int64_t k = 0; k < order; ++k) inverses[k] = kind.unit ? 1 : 1 / *a.at(k, k).data;
  int64_t done = 0;
  for (; done + 4 * kLine <= width; done += 4 * kLine) {
    substitute<T, 4 * kLine>(kind, order, a, inverses, b.at(0, done));
  }
  for (; done + kLine <= width; done += kLine) {
    substitute<T, kLine>(kind, order, a, inverses, b.at(0, done));
  }
  return done;
}

// Overwrites b with x, where op(a) @ x = b on the left and x @ op(a) = b on the right. `order` is
// the size of a, and `width` the other size of b.
template <class T>
void solve(SolveKind kind, int64_t order, int64_t width, Matrix<T> a, Matrix<T> b) {
  using L = blas::Library<T>;
  if (kind.left && width == 1) {
    return L::trsv(blas::kRowMajor, kind.lower ? blas::kLower : blas::kUpper, kind.op,
                   kind.unit ? blas::kUnit : blas::kGeneral, order, a.data, a.stride, b.data,
                   b.stride);
  }
  if (order <= kDirectSolve) {
    if constexpr (L::kIsReal) {
      const int64_t done = kind.left ? solve_whole_vectors(kind, order, width, a, b) : 0;
      if (done == width) return;
      width -= done, b = b.at(0, done);
    }
    const T one = 1;
    return L::trsm(blas::kRowMajor, kind.left ? blas::kLeft : blas::kRight,
                   kind.lower ? blas::kLower : blas::kUpper, kind.op,
                   kind.unit ? blas::kUnit : blas::kGeneral, kind.left ? order : width,
                   kind.left ? width : order, L::pass(one), a.data, a.stride, b.data, b.stride);
  }
  struct Half {
    int64_t order;
    Matrix<T> a, b;
  };
  const int64_t split = divide_up(order, 32) * 16;
  Half first{split, a, b};
  Half second{order - split, a.at(split, split), kind.left ? b.at(split, 0) : b.at(0, split)};
  const bool transposed = kind.op == blas::kTranspose || kind.op == blas::kAdjoint;
  if ((kind.lower != transposed) != kind.left) std::swap(first, second);

  const Matrix<T> corner = kind.lower ? a.at(split, 0) : a.at(0, split);
  solve(kind, first.order, width, first.a, first.b);
  if (kind.left) {
    blas::multiply<T>(second.order, width, first.order, -1, kind.op, corner, blas::kPlain, first.b,
                      1, second.b);
  } else {
    blas::multiply<T>(width, second.order, first.order, -1, blas::kPlain, first.b, kind.op, corner,
                      1, second.b);
  }
  solve(kind, second.order, width, second.a, second.b);
}

template <class T>
blas::Op operation(bool transpose, bool conjugate) {
  if (conjugate && !blas::Library<T>::kIsReal) return transpose ? blas::kAdjoint : blas::kConjugate;
  return transpose ? blas::kTranspose : blas::kPlain;
}

template <class T>
int32_t run_solve(Context* context, void** buffers, const int64_t* p) {
  const int64_t batch = p[1], m = p[2], n = p[3];
  const SolveKind kind{p[4] != 0, p[5] != 0, operation<T>(p[6], p[7]), p[8] != 0};
  if (m == 0 || n == 0) return kOk;
  if (std::max(m, n) > blas::kLargestSize) return kOutOfMemory;
  const int64_t order = kind.left ? m : n, width = kind.left ? n : m;
  const int64_t strips = divide_up(width, kSolveWidth);
  const int64_t strip_width = divide_up(width, 16 * strips) * 16;  // They are about alike.

  const auto solve_strip = [&](int64_t task, void*) {
    const int64_t member = task / strips, start = task % strips * strip_width;
    const int64_t size = std::min(strip_width, width - start);
    const int64_t offset = member * m * n + (kind.left ? start : start * n);
    const Matrix<T> a{static_cast<T*>(buffers[0]) + member * order * order, order};
    const Matrix<T> b{static_cast<T*>(buffers[1]) + offset, n};
    const Matrix<T> x{static_cast<T*>(buffers[2]) + offset, n};
    if (kind.left && size < n) {
      for (int64_t row = 0; row < m; ++row) std::copy_n(b.at(row, 0).data, size, x.at(row, 0).data);
    } else {
      std::copy_n(b.data, size * order, x.data);
    }
    solve(kind, order, size, a, x);
  };
  // The direct solves take about as long as 100 more rows of products would.
  const double work = double(order) * (order + 100) * (std::min(width, strip_width) + 16);
  return for_each_task(context, batch * strips, work, 0, solve_strip);
}

// Whether the block was positive definite.
template <class T>
bool factor_block(int order, Matrix<T> a) {
  const int stride = a.stride;
  int info;
  // LAPACK counts by columns, so its upper triangle is our lower one.
  blas::Library<T>::potrf("U", &order, a.data, &stride, &info, 1);
  // It lets NaN through, which then reaches the last pivot.
  return info == 0 && std::real(*a.at(order - 1, order - 1).data) > 0;
}

// Factors the lower triangle in place, a block of columns at a time. `for_each(count, body)` runs
// independent tasks, and says whether to go on.
template <class T, class ForEach>
bool factor(int64_t n, Matrix<T> l, ForEach for_each) {
  const blas::Op adjoint = operation<T>(true, true);
  for (int64_t j = 0; j < n; j += kCholeskyBlock) {
    const int64_t width = std::min(kCholeskyBlock, n - j), below = j + width;
    const auto subtract_earlier_columns = [&](int64_t row, int64_t rows) {
      if (j == 0) return;
      blas::multiply<T>(rows, width, j, -1, blas::kPlain, l.at(row, 0), adjoint, l.at(j, 0), 1,
                        l.at(row, j));
    };
    subtract_earlier_columns(j, width);
    if (!factor_block(width, l.at(j, j))) return false;
    const auto finish_rows = [&](int64_t task, void*) {
      const int64_t row = below + task * kCholeskyBlock, rows = std::min(kCholeskyBlock, n - row);
      subtract_earlier_columns(row, rows);
      solve({false, true, adjoint, false}, width, rows, l.at(j, j), l.at(row, j));
    };
    if (!for_each(divide_up(n - below, kCholeskyBlock), finish_rows)) return false;
  }
  return true;
}

template <class T>
int32_t run_cholesky(Context* context, void** buffers, const int64_t* p) {
  const int64_t batch = p[1], n = p[2];
  const auto factor_member = [&](int64_t member, auto for_each) {
    const Matrix<T> l{static_cast<T*>(buffers[1]) + member * n * n, n};
    std::copy_n(static_cast<const T*>(buffers[0]) + member * n * n, n * n, l.data);
    const bool succeeded = factor(n, l, for_each);
    for (int64_t row = 0; row < n; ++row) {
      if (!succeeded) std::fill_n(l.at(row, 0).data, row + 1, blas::not_a_number<T>());
      std::fill_n(l.at(row, row + 1).data, n - row - 1, T{});
    }
  };

  // Threads share either the members of the batch or the rows of each, with the same arithmetic.
  if (batch >= thread_count()) {
    const auto in_order = [](int64_t count, auto body) {
      for (int64_t task = 0; task < count; ++task) body(task, nullptr);
      return true;
    };
    return for_each_task(context, batch, double(n) * n * (n + 64), 0,
                         [&](int64_t member, void*) { factor_member(member, in_order); });
  }
  int32_t status = kOk;
  const auto in_parallel = [&](int64_t count, auto body) {
    return (status = parallel_for(context, count, 0, body)) == kOk;
  };
  for (int64_t member = 0; member < batch && status == kOk; ++member) {
    factor_member(member, in_parallel);
  }
  return status;
}

}  // namespace

int32_t triangular_solve(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_solve<T>(context, buffers, parameters); });
}

int32_t cholesky(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_cholesky<T>(context, buffers, parameters); });
}

}  // namespace spile
