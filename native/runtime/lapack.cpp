// The `factorise` routine. Batches of small matrices go to the kernels in native/lanes, large
// matrices to the blocked algorithms that use all threads, and the rest to LAPACK, one to a thread.
#include "runtime/lapack.h"

#include <numeric>
#include <span>

#include "runtime/blocked.h"
#include "runtime/lanes.h"

namespace spile {
namespace {

using blas::not_a_number;

// For a real matrix of up to this order, LAPACKE's copies, allocations and query for the size of
// the workspace cost a third of the time. So those get their room here, and are passed by columns.
constexpr int kSmall = 16;

template <class T>
struct SmallRoom {
  static constexpr int kWork = 8 * kSmall * kSmall, kIntegers = 8 * kSmall;
  T a[kSmall * kSmall], u[kSmall * kSmall], vh[kSmall * kSmall], work[kWork];
  int integers[kIntegers];
};

template <class T>
void transpose(const T* from, int rows, int columns, T* to) {
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j < columns; ++j) to[j * rows + i] = from[i * columns + j];
  }
}

// The orders from which the blocked algorithms take over. model/routines.py mirrors them.
constexpr int kBlockedLu = 128, kBlockedQr = 64, kBlockedEigh = 96, kBlockedSvd = 96;

// One member of a batch of m by n matrices.
struct Member {
  Tasks& tasks;
  void** buffers;
  int64_t position;
  int m, n;
  const int64_t* options;
  void* scratch;  // Room for the matrices that its `Method` asks for, and three columns.

  int64_t size() const { return int64_t{m} * n; }
  int rank() const { return std::min(m, n); }

  // This member's part of a buffer, which has `count` elements for each.
  template <class U>
  std::span<U> part(int buffer, int64_t count) const {
    return {static_cast<U*>(buffers[buffer]) + position * count, size_t(count)};
  }

  template <class U>
  std::span<U> copy(int source, int destination, int64_t count) const {
    std::ranges::copy(part<U>(source, count), part<U>(destination, count).begin());
    return part<U>(destination, count);
  }

  template <class U>
  blas::Matrix<U> matrix(int buffer) const {
    return {part<U>(buffer, size()).data(), n};
  }

  // Whether it is worth the blocked algorithm that starts to pay at a square of this order.
  bool is_large(int order) const { return rank() >= 32 && size() * rank() >= order * order * order; }

  // LAPACK destroys its operands.
  template <class U>
  U* expendable(int source) const {
    std::ranges::copy(part<U>(source, size()), static_cast<U*>(scratch));
    return static_cast<U*>(scratch);
  }
};

template <class... U>
int spoil_if(int info, std::span<U>... results) {
  if (info != 0) (std::ranges::fill(results, not_a_number<U>()), ...);
  return info;
}

// LAPACKE refuses NaN, but its iterations may never end on an infinity, or print complaints.
template <class T>
bool is_finite(const T* a, int64_t count) {
  return std::all_of(a, a + count, [](T x) { return x - x == T{}; });
}

template <class T>
int factor_lu(const Member& x) {
  const auto pivots = x.part<int>(2, x.rank()), permutation = x.part<int>(3, x.m);
  std::iota(pivots.begin(), pivots.end(), 1);
  int info = 0;
  if (x.is_large(kBlockedLu)) {
    blocked_lu(x.tasks, x.m, x.n, x.matrix<T>(0), x.matrix<T>(1), pivots.data());
  } else {
    info = lapack<T, "getrf_work">(x.m, x.n, x.copy<T>(0, 1, x.size()).data(), x.n, pivots.data());
  }
  std::iota(permutation.begin(), permutation.end(), 0);
  for (int row = 0; row < x.rank(); ++row) {
    pivots[row] = std::clamp(pivots[row] - 1, row, x.m - 1);  // NaN can mislead the search.
    std::swap(permutation[row], permutation[pivots[row]]);
  }
  return info;  // A zero pivot is no failure.
}

template <class T>
int factor_qr(const Member& x) {
  const auto a = x.part<T>(1, x.size()), taus = x.part<T>(2, x.rank());
  const auto order = x.part<int>(3, x.n);
  const bool pivoting = x.options[0];
  if (!pivoting && x.is_large(kBlockedQr)) {
    std::iota(order.begin(), order.end(), 0);
    if (!copy(x.tasks, x.m, x.n, x.matrix<T>(0), x.matrix<T>(1))) return spoil_if(1, a, taus);
    blocked_qr(x.tasks, x.m, x.n, x.matrix<T>(1), taus.data());
    return 0;
  }
  x.copy<T>(0, 1, x.size());
  std::ranges::fill(order, 0);
  const int info = pivoting ? lapack<T, "geqp3">(x.m, x.n, a.data(), x.n, order.data(), taus.data())
                            : lapack<T, "geqrf">(x.m, x.n, a.data(), x.n, taus.data());
  for (int column = 0; column < x.n; ++column) {
    order[column] = pivoting && info == 0 ? order[column] - 1 : column;
  }
  return spoil_if(info, a, taus);
}

template <class T>
int multiply_reflectors(const Member& x) {
  const int count = x.options[0];
  const auto taus = x.part<T>(1, count);
  if (x.is_large(kBlockedQr) && x.m >= x.n && count <= x.n) {
    const Reflectors<T> reflectors{x.matrix<T>(0), false, taus.data(), x.m, count};
    apply_reflectors(x.tasks, reflectors, x.n, x.matrix<T>(2), true);
    return 0;
  }
  const auto q = x.copy<T>(0, 2, x.size());
  return spoil_if(lapack<T, "orgqr", "ungqr">(x.m, x.n, count, q.data(), x.n, taus.data()), q);
}

template <class T>
int hermitian_eigensystem(const Member& x) {
  const bool wants_vectors = x.options[0];
  const auto vectors = x.part<T>(1, wants_vectors ? x.size() : 0);
  const auto values = x.part<Real<T>>(2, x.n);
  if (x.options[1] && x.is_large(kBlockedEigh)) {
    T* const wanted = wants_vectors ? vectors.data() : nullptr;
    return spoil_if(!blocked_eigh(x.tasks, x.n, x.matrix<T>(0), values.data(), wanted), vectors, values);
  }
  T* a = wants_vectors ? x.copy<T>(0, 1, x.size()).data() : x.expendable<T>(0);
  if (!is_finite(a, x.size())) return spoil_if(1, vectors, values);
  const char job = wants_vectors ? 'V' : 'N', triangle = x.options[1] ? 'L' : 'U';
  if (kIsReal<T> && x.n <= kSmall) {
    SmallRoom<T> room;
    transpose(a, x.n, x.n, room.a);
    const int info = lapack<T, "syevd_work", "", kColumnMajor>(
        job, triangle, x.n, &room.a[0], x.n, values.data(), &room.work[0], room.kWork,
        &room.integers[0], room.kIntegers);
    transpose(room.a, x.n, x.n, a);
    return spoil_if(info, vectors, values);
  }
  const int info = lapack<T, "syevd", "heevd">(job, triangle, x.n, a, x.n, values.data());
  return spoil_if(info, vectors, values);
}

template <class T>
int singular_values(const Member& x) {
  const int columns = x.options[0], rows = x.options[1];
  const auto s = x.part<Real<T>>(1, x.rank());
  const auto u = x.part<T>(2, int64_t{x.m} * columns), vh = x.part<T>(3, int64_t{rows} * x.n);
  if constexpr (kIsReal<T>) {
    if (x.is_large(kBlockedSvd)) {
      const SingularVectors<T> vectors{{u.data(), columns}, {vh.data(), x.n}, columns, rows};
      const bool has_converged = blocked_svd(x.tasks, x.m, x.n, x.matrix<T>(0), s.data(), vectors);
      for (T& value : s) value = std::abs(value);  // Not -0, whose reciprocal is negative.
      return spoil_if(!has_converged, s, u, vh);
    }
  }
  T* a = x.expendable<T>(0);
  if (!is_finite(a, x.size())) return spoil_if(1, s, u, vh);
  const char job = columns == 0 ? 'N' : columns == x.m && rows == x.n ? 'A' : 'S';
  if (kIsReal<T> && std::max(x.m, x.n) <= kSmall) {
    SmallRoom<T> room;
    transpose(a, x.m, x.n, room.a);
    const int info = lapack<T, "gesdd_work", "", kColumnMajor>(
        job, x.m, x.n, &room.a[0], x.m, s.data(), &room.u[0], x.m, &room.vh[0], std::max(rows, 1),
        &room.work[0], room.kWork, &room.integers[0]);
    transpose(room.u, columns, x.m, u.data());
    transpose(room.vh, x.n, rows, vh.data());
    return spoil_if(info, s, u, vh);
  }
  const int info = lapack<T, "gesdd">(job, x.m, x.n, a, x.n, s.data(), u.data(),
                                      std::max(columns, 1), vh.data(), x.n);
  return spoil_if(info, s, u, vh);
}

// A real matrix's conjugate pair of vectors arrives as two columns: the real and imaginary parts.
template <class T>
void unpack_pairs(int n, const T* imaginary, const T* packed, std::span<std::complex<T>> vectors) {
  for (size_t at = 0; at < vectors.size(); ++at) {
    const size_t column = at % n;
    if (imaginary[column] == 0 || column + 1 == size_t(n)) {
      vectors[at] = packed[at];
    } else {
      vectors[at] = {packed[at], packed[at + 1]};
      vectors[at + 1] = std::conj(vectors[at]);
      ++at;
    }
  }
}

template <class T>
int general_eigensystem(const Member& x) {
  using C = std::complex<Real<T>>;
  const auto values = x.part<C>(1, x.n);
  const auto left = x.part<C>(2, x.options[0] * x.size());
  const auto right = x.part<C>(3, x.options[1] * x.size());
  const char job_left = x.options[0] ? 'V' : 'N', job_right = x.options[1] ? 'V' : 'N';
  T* a = x.expendable<T>(0);
  if (!is_finite(a, x.size())) return spoil_if(1, values, left, right);
  int info;
  if constexpr (kIsReal<T>) {
    T *vl = a + x.size(), *vr = vl + x.size(), *real = vr + x.size(), *imaginary = real + x.n;
    info = lapack<T, "geev">(job_left, job_right, x.n, a, x.n, real, imaginary, vl, x.n, vr, x.n);
    for (int k = 0; k < x.n; ++k) values[k] = {real[k], imaginary[k]};
    unpack_pairs(x.n, imaginary, vl, left);
    unpack_pairs(x.n, imaginary, vr, right);
  } else {
    info = lapack<T, "geev">(job_left, job_right, x.n, a, x.n, values.data(), left.data(), x.n,
                             right.data(), x.n);
  }
  return spoil_if(info, values, left, right);
}

template <class T>
int schur_form(const Member& x) {
  const auto form = x.copy<T>(0, 1, x.size()), vectors = x.part<T>(2, x.size());
  if (!is_finite(form.data(), x.size())) return spoil_if(1, form, vectors);
  T* values = static_cast<T*>(x.scratch);
  void* no_selection = nullptr;
  int selected;
  const auto run = [&](auto... eigenvalues) {
    return lapack<T, "gees">('V', 'N', no_selection, x.n, form.data(), x.n, &selected,
                             eigenvalues..., vectors.data(), x.n);
  };
  return spoil_if(kIsReal<T> ? run(values, values + x.n) : run(values), form, vectors);
}

template <class T>
int hessenberg_form(const Member& x) {
  const auto a = x.copy<T>(0, 1, x.size()), taus = x.part<T>(2, x.n - 1);
  return spoil_if(lapack<T, "gehrd">(x.n, 1, x.n, a.data(), x.n, taus.data()), a, taus);
}

template <class T>
int tridiagonal_form(const Member& x) {
  const auto a = x.copy<T>(0, 1, x.size()), taus = x.part<T>(4, x.n - 1);
  const auto diagonal = x.part<Real<T>>(2, x.n), beside = x.part<Real<T>>(3, x.n - 1);
  const int info = lapack<T, "sytrd", "hetrd">(x.options[0] ? 'L' : 'U', x.n, a.data(), x.n,
                                               diagonal.data(), beside.data(), taus.data());
  return spoil_if(info, a, diagonal, beside, taus);
}

template <class T>
int solve_tridiagonal(const Member& x) {
  T* bands = static_cast<T*>(x.scratch);
  for (int band = 0; band < 3; ++band) {
    std::ranges::copy(x.part<T>(band, x.m), bands + band * int64_t{x.m});
  }
  const auto b = x.copy<T>(3, 4, x.size());
  T *below = bands + 1, *diagonal = bands + x.m, *above = diagonal + x.m;
  return spoil_if(lapack<T, "gtsv_work">(x.m, x.n, below, diagonal, above, b.data(), x.n), b);
}

template <class T>
struct Method {
  int (*run)(const Member&);
  int scratch_matrices;
};

// In the order that abi.h gives.
template <class T>
constexpr Method<T> kMethods[] = {{factor_lu<T>, 0},           {factor_qr<T>, 0},
                                  {multiply_reflectors<T>, 0}, {hermitian_eigensystem<T>, 1},
                                  {singular_values<T>, 1},     {general_eigensystem<T>, 3},
                                  {schur_form<T>, 0},          {hessenberg_form<T>, 0},
                                  {tridiagonal_form<T>, 0},    {solve_tridiagonal<T>, 0}};

enum MethodNumber { kLu, kQr, kHouseholderProduct, kEigh, kSvd };

// The kernel with a matrix in each lane, if there is one and it is the faster way.
template <class T>
lanes::MatrixKernel kernel_for(int64_t method, int64_t batch, int64_t m, int64_t n,
                               const int64_t* options) {
  const auto& kernels = matrix_kernels<T>();
  if (method == kLu && suits_lanes<T>(batch, m * n, 64)) return kernels.lu;
  if (method == kQr && !options[0] && suits_lanes<T>(batch, m * n, 64)) return kernels.qr;
  if (method == kHouseholderProduct && m >= n && options[0] <= n && suits_lanes<T>(batch, m * n, 64)) {
    return kernels.householder_product;
  }
  // Rounding decides the signs of a few vectors, so a handful of matrices keep LAPACK's very own.
  if (batch < 16) return nullptr;
  if (method == kEigh && suits_lanes<T>(batch, m * n, 56)) return kernels.eigh;
  if (method != kSvd) return nullptr;
  const int64_t largest = std::max({m * n, m * options[0], options[1] * n});
  return suits_lanes<T>(batch, largest, 56) ? kernels.svd : nullptr;
}

template <class T>
int32_t run_batch(Context* context, void** buffers, const int64_t* p) {
  const Method<T> method = kMethods<T>[p[1]];
  const int64_t batch = p[2], m = p[3], n = p[4], *const options = p + 5;
  // LAPACK counts elements in 32 bits, those of its workspaces too. ops/linalg.py says so earlier.
  const double rank = std::min(m, n), copies = p[1] == kEigh ? 2.01 : p[1] == kSvd ? 2 : 1;
  if (copies * m * n + (p[1] == kSvd) * 4 * rank * rank > blas::kLargestSize) return kOutOfMemory;
  Tasks tasks(context);
  const auto run_member = [&](int64_t position, void* scratch) {
    const int info = method.run({tasks, buffers, position, int(m), int(n), options, scratch});
    if (info == kWorkMemoryError || info == kTransposeMemoryError) tasks.fail(kOutOfMemory);
  };
  const double work = 20.0 * m * n * std::min(m, n);
  if constexpr (kIsReal<T>) {
    if (const auto kernel = kernel_for<T>(p[1], batch, m, n, options)) {
      const int64_t results = p[1] == kSvd ? m * options[0] + options[1] * n : 0;
      const lanes::Group group{buffers, 0, 0, int(m), int(n), options, nullptr};
      run_in_lanes<T>(tasks, kernel, group, batch, results, p[1] >= kEigh ? 30 * work : work, run_member);
      return tasks.status();
    }
  }
  tasks.run(batch, work + 30'000, (method.scratch_matrices * m * n + 3 * m) * sizeof(T), run_member);
  return tasks.status();
}

}  // namespace

int32_t factorise(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_batch<T>(context, buffers, parameters); });
}

}  // namespace spile
