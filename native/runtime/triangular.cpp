// Triangular solves and the Cholesky factorisation, arranged so that products do most of the work.
#include "runtime/blocked.h"
#include "runtime/lanes.h"
#include "runtime/targets.h"

namespace spile {
namespace {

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
  if constexpr (blas::Library<T>::kIsReal) {
    // Right-hand sides that fill whole vectors are better solved a matrix at a time.
    if (width < 32 && suits_lanes<T>(batch, order * std::max(order, width), 48)) {
      Tasks tasks(context);
      const lanes::Group group{buffers, 0, 0, int(m), int(n), p + 4, nullptr};
      run_in_lanes<T>(tasks, matrix_kernels<T>().triangular_solve, group, batch, order * order,
                      20.0 * order * order * (width + 10), [](int64_t, void*) {});
      return tasks.status();
    }
  }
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

// Factors the lower triangle in place, a block of columns at a time. Each task brings its rows up
// to date, and the first also factors the diagonal block that the next step needs.
template <class T>
bool factor(Tasks& tasks, int64_t n, Matrix<T> l) {
  const blas::Op adjoint = operation<T>(true, true);
  bool succeeded = factor_block(std::min(kCholeskyBlock, n), l);
  for (int64_t j = 0; j + kCholeskyBlock < n && succeeded && tasks; j += kCholeskyBlock) {
    const int64_t below = j + kCholeskyBlock;
    tasks.in_pieces(n - below, kCholeskyBlock, kChunkWork, [&](int64_t first, int64_t rows) {
      const int64_t row = below + first;
      const Matrix<T> own = l.at(row, j);
      if (j > 0) {
        blas::multiply<T>(rows, kCholeskyBlock, j, -1, blas::kPlain, l.at(row, 0), adjoint,
                          l.at(j, 0), 1, own);
      }
      solve({false, true, adjoint, false}, kCholeskyBlock, rows, l.at(j, j), own);
      blas::multiply<T>(rows, rows, kCholeskyBlock, -1, blas::kPlain, own, adjoint, own, 1,
                        l.at(row, row));
      if (first == 0) succeeded = factor_block(rows, l.at(row, row));
    });
  }
  return succeeded;
}

template <class T>
int32_t run_cholesky(Context* context, void** buffers, const int64_t* p) {
  const int64_t batch = p[1], n = p[2];
  Tasks tasks(context);
  if constexpr (blas::Library<T>::kIsReal) {
    if (suits_lanes<T>(batch, n * n, 80)) {
      const lanes::Group group{buffers, 0, 0, int(n), int(n), nullptr, nullptr};
      run_in_lanes<T>(tasks, matrix_kernels<T>().cholesky, group, batch, 0, 6.0 * n * n * (n + 64),
                      [](int64_t, void*) {});
      return tasks.status();
    }
  }
  tasks.run(batch, double(n) * n * (n + 64), 0, [&](int64_t member, void*) {
    const Matrix<T> a{static_cast<T*>(buffers[0]) + member * n * n, n};
    const Matrix<T> l{static_cast<T*>(buffers[1]) + member * n * n, n};
    const auto for_each_row = [&](auto body) {
      tasks.in_pieces(n, kCholeskyBlock, kWorkPerMove * n, [&](int64_t first, int64_t rows) {
        for (int64_t row = first; row < first + rows; ++row) body(row, l.at(row, 0).data);
      });
    };
    for_each_row([&](int64_t row, T* to) {
      std::fill(std::copy_n(a.at(row, 0).data, row + 1, to), to + n, T{});
    });
    const bool succeeded = factor(tasks, n, l);
    if (succeeded && n <= kCholeskyBlock) return;
    for_each_row([&](int64_t row, T* to) {  // The diagonal blocks were updated whole.
      if (!succeeded) std::fill_n(to, row + 1, blas::not_a_number<T>());
      std::fill(to + row + 1, to + std::min(n, row + kCholeskyBlock), T{});
    });
  });
  return tasks.status();
}

}  // namespace

template <class T>
void solve_unit_lower(int64_t order, int64_t width, Matrix<T> a, Matrix<T> b) {
  solve({true, true, blas::kPlain, true}, order, width, a, b);
}

#define SPILE_INSTANTIATE(T) template void solve_unit_lower(int64_t, int64_t, Matrix<T>, Matrix<T>);
SPILE_FOR_EACH_BLAS_TYPE(SPILE_INSTANTIATE)

int32_t triangular_solve(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_solve<T>(context, buffers, parameters); });
}

int32_t cholesky(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_cholesky<T>(context, buffers, parameters); });
}

}  // namespace spile
