// The discrete Fourier transform: Stockham's passes where the length has only small factors, and
// Bluestein's convolution elsewhere.
//
// Real and imaginary parts are kept apart, and several rows are interleaved, so that the innermost
// loops run over adjacent numbers.
#include <algorithm>
#include <cmath>
#include <complex>
#include <memory>
#include <new>
#include <numbers>
#include <utility>
#include <vector>

#include "runtime/routines.h"
#include "runtime/targets.h"

namespace spile {
namespace {

constexpr int kRadices[] = {4, 2, 3, 5, 7};
constexpr int64_t kLanes = 16, kRows = 8;      // Columns, or rows, that are transformed together,
constexpr int64_t kInterleavedSize = 1 << 15;  // if they have no more elements than this in all.
constexpr int64_t kAhead = 8;                  // Rows of a strided copy that are prefetched.
constexpr int64_t kTile = 8;                   // Complex numbers of a run that are moved together.
constexpr int64_t kLargestKeptPlan = 1 << 20;

template <class T>
struct Number {  // Unlike std::complex, it multiplies without looking for infinities.
  T re, im;

  Number operator+(Number y) const { return {re + y.re, im + y.im}; }
  Number operator-(Number y) const { return {re - y.re, im - y.im}; }
  Number operator*(Number y) const { return {re * y.re - im * y.im, re * y.im + im * y.re}; }
  Number operator*(T y) const { return {re * y, im * y}; }
  Number conjugate() const { return {re, -im}; }
  Number times_minus_i() const { return {im, -re}; }
};

template <class T>
struct Planes {
  T *re, *im;

  Number<T> get(int64_t at) const { return {re[at], im[at]}; }
  void set(int64_t at, Number<T> x) const { re[at] = x.re, im[at] = x.im; }
};

// exp(-2 pi i k / n), from an angle in the first octant.
template <class T>
Number<T> root(int64_t k, int64_t n) {
  const int64_t quarters = (4 * k + n / 2) / n;
  const double angle = std::numbers::pi / 2 * double(4 * k - quarters * n) / n;
  Number<T> result{T(std::cos(angle)), T(-std::sin(angle))};
  for (int64_t turn = 0; turn < quarters % 4; ++turn) result = result.times_minus_i();
  return result;
}

bool is_smooth(int64_t n) {
  for (const int radix : kRadices) {
    while (n % radix == 0) n /= radix;
  }
  return n == 1;
}

// The transform of R numbers. For odd R, `roots[k]` is the k-th of R roots of unity.
template <int R, class T>
[[gnu::always_inline]] inline void butterfly(Number<T> (&x)[R], const Number<T> (&roots)[R]) {
  if constexpr (R == 2) {
    const auto sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (R == 4) {
    const auto a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = (x[1] - x[3]).times_minus_i();
    x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
  } else {
    Number<T> sums[R / 2], differences[R / 2], first = x[0];
#pragma GCC unroll 8
    for (int j = 1; j <= R / 2; ++j) {
      sums[j - 1] = x[j] + x[R - j], differences[j - 1] = (x[R - j] - x[j]).times_minus_i();
      x[0] = x[0] + sums[j - 1];
    }
#pragma GCC unroll 8
    for (int k = 1; k <= R / 2; ++k) {
      Number<T> even = first, odd{};
#pragma GCC unroll 8
      for (int j = 1; j <= R / 2; ++j) {
        even = even + sums[j - 1] * roots[j * k % R].re;
        odd = odd + differences[j - 1] * roots[j * k % R].im;
      }
      x[k] = even + odd, x[R - k] = even - odd;
    }
  }
}

// Splits `width` interleaved transforms of length R * m into R * `width` of length m.
template <int R, class T>
[[gnu::always_inline]] inline void pass(int64_t m, int64_t width, const Number<T>* roots,
                                        int64_t step, Planes<T> from, Planes<T> to) {
  Number<T> own[R], twiddles[R];
  for (int k = 0; k < R; ++k) own[k] = roots[k * m * step];
  for (int64_t p = 0; p < m; ++p) {
    for (int k = 0; k < R; ++k) twiddles[k] = roots[k * p * step];
    const auto one = [&](int64_t q) __attribute__((always_inline)) {
      Number<T> x[R];
#pragma GCC unroll 8
      for (int k = 0; k < R; ++k) x[k] = from.get((p + k * m) * width + q);
      butterfly(x, own);
#pragma GCC unroll 8
      for (int k = 0; k < R; ++k) to.set((R * p + k) * width + q, k ? x[k] * twiddles[k] : x[k]);
    };
    int64_t q = 0;
    const auto in_runs_of = [&](int64_t lanes) __attribute__((always_inline)) {
      for (; q + lanes <= width; q += lanes) {
#pragma GCC ivdep
#pragma GCC unroll 1
        for (int64_t lane = 0; lane < lanes; ++lane) one(q + lane);
      }
    };
    in_runs_of(kLanes), in_runs_of(kRows), in_runs_of(4), in_runs_of(1);
  }
}

// The first pass of a lone transform. Nothing is interleaved yet, so vectors run along it.
template <class T>
[[gnu::always_inline]] inline void lone_pass(int64_t m, const Number<T>* roots, Planes<T> from,
                                             Planes<T> to) {
#pragma GCC ivdep
  for (int64_t p = 0; p < m; ++p) {
    Number<T> x[4];
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) x[k] = from.get(p + k * m);
    butterfly<4, T>(x, {});
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) to.set(4 * p + k, k ? x[k] * roots[k * p] : x[k]);
  }
}

// Transforms `data`, which may change places with `spare`.
template <class T>
[[gnu::always_inline]] inline void run_passes(const std::vector<Number<T>>& roots, int64_t width,
                                              Planes<T>& data, Planes<T>& spare) {
  int64_t m = roots.size(), step = 1;
  for (const int radix : kRadices) {
    for (; m % radix == 0; width *= radix, step *= radix, std::swap(data, spare)) {
      m /= radix;
      if (radix == 2) pass<2>(m, width, roots.data(), step, data, spare);
      if (radix == 3) pass<3>(m, width, roots.data(), step, data, spare);
      if (radix == 4 && width == 1) lone_pass(m, roots.data(), data, spare);
      if (radix == 4 && width > 1) pass<4>(m, width, roots.data(), step, data, spare);
      if (radix == 5) pass<5>(m, width, roots.data(), step, data, spare);
      if (radix == 7) pass<7>(m, width, roots.data(), step, data, spare);
    }
  }
}

SPILE_FOR_EACH_TARGET void transform(const std::vector<Number<float>>& roots, int64_t width,
                                     Planes<float>& data, Planes<float>& spare) {
  run_passes(roots, width, data, spare);
}

SPILE_FOR_EACH_TARGET void transform(const std::vector<Number<double>>& roots, int64_t width,
                                     Planes<double>& data, Planes<double>& spare) {
  run_passes(roots, width, data, spare);
}

// In the order of the routine's `kind`. The real ones run as complex transforms of half the length.
enum Kind { kForward, kInverse, kFromReal, kToReal };

// GCC 12 builds 32-byte vectors piece by piece in the baseline clone, which never runs that code,
// and takes the pieces still to come for unset.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
// Interleaves runs of kRun lanes from vectors that lie kRun apart in a square. Short runs stay
// within their group of four lanes, where a shuffle is cheapest.
template <size_t kRun, class Vector, size_t... kLane>
[[gnu::always_inline]] inline void interleave(Vector* x, std::index_sequence<kLane...>) {
  constexpr size_t kGroup = kRun < 4 ? std::min<size_t>(4, sizeof...(kLane)) : 2 * kRun;
  constexpr size_t kLow[] = {
      (kLane / kGroup * kGroup + kLane % kGroup / (2 * kRun) * kRun + kLane % kRun)...};
  constexpr size_t kHigh[] = {(kLow[kLane] + kGroup / 2)...};
#pragma GCC unroll 4
  for (size_t pair = 0; pair < sizeof...(kLane) / 2; ++pair) {
    const size_t row = pair / kRun * 2 * kRun + pair % kRun;
    const Vector a = x[row], b = x[row + kRun];
    const Vector low{(kLane & kRun ? b[kLow[kLane]] : a[kLow[kLane]])...};
    const Vector high{(kLane & kRun ? b[kHigh[kLane]] : a[kHigh[kLane]])...};
    x[row] = low, x[row + kRun] = high;
  }
}
#pragma GCC diagnostic pop

template <class Vector, int kSide>
[[gnu::always_inline]] inline void transpose(Vector (&square)[kSide]) {
  static_assert(kSide == 2 || kSide == 4 || kSide == 8);
  constexpr auto lanes = std::make_index_sequence<kSide>();
  interleave<1>(square, lanes);
  if constexpr (kSide >= 4) interleave<2>(square, lanes);
  if constexpr (kSide == 8) interleave<4>(square, lanes);
  for (int row = 0; row + 4 <= kSide; row += 4) std::swap(square[row + 1], square[row + 2]);
}

// What `rearrange` can do in whole squares of kSide reals. Each cache line of a run is finished
// before the next, since the runs often share their cache sets.
template <int kSide, bool kToPlanes, class T, class Run>
[[gnu::always_inline]] inline void rearrange_squares(Run* runs, Planes<T> planes, int64_t rows,
                                                     int64_t count) {
  typedef T Vector __attribute__((vector_size(kSide * sizeof(T))));
  typedef Vector Unaligned __attribute__((aligned(sizeof(T)), may_alias));
  for (int64_t first = 0; first + kTile <= count && rows >= kSide; first += kTile) {
    for (int64_t row = 0; row + kSide <= rows; row += kSide) {
      for (int64_t k = first; k < first + kTile; k += kSide / 2) {
        const auto along = [&](int j) { return runs + (row + j) * count + k; };
        const auto across = [&](int j) {
          return (j % 2 ? planes.im : planes.re) + (k + j / 2) * rows + row;
        };
        Vector square[kSide];
#pragma GCC unroll 8
        for (int j = 0; j < kSide; ++j) {
          square[j] = *reinterpret_cast<const Unaligned*>(kToPlanes ? &along(j)->re : across(j));
        }
        transpose(square);
#pragma GCC unroll 8
        for (int j = 0; j < kSide; ++j) {
          T* to = kToPlanes ? across(j) : const_cast<T*>(&along(j)->re);
          *reinterpret_cast<Unaligned*>(to) = square[j];
        }
      }
    }
  }
}

// Between `rows` runs of `count` complex numbers and planes in which they are interleaved.
template <bool kToPlanes, class T, class Run>
SPILE_FOR_EACH_TARGET void rearrange(Run* runs, Planes<T> planes, int64_t rows, int64_t count) {
  constexpr int kWide = 32 / sizeof(T), kNarrow = 16 / sizeof(T);
  if (rows == kRows && SPILE_TARGET_HAS_32_BYTE_VECTORS) {
    rearrange_squares<kWide, kToPlanes>(runs, planes, kRows, count);
  } else {
    rearrange_squares<kNarrow, kToPlanes>(runs, planes, rows, count);
  }
  const int64_t whole_rows = rows / kNarrow * kNarrow, whole_count = count / kTile * kTile;
  const auto finish = [&](int64_t row, int64_t step) {
    for (int64_t k = row < whole_rows ? whole_count : 0; k < count; ++k) {
      if constexpr (kToPlanes) {
        planes.set(k * step + row, runs[row * count + k]);
      } else {
        runs[row * count + k] = planes.get(k * step + row);
      }
    }
  };
  if (rows == 1) return finish(0, 1);  // With a known step, it is vectorised.
  for (int64_t row = 0; row < rows; ++row) finish(row, rows);
}

template <class T>
SPILE_FOR_EACH_TARGET void conjugate_and_scale(Planes<T> data, int64_t size, T factor) {
  for (int64_t at = 0; at < size; ++at) data.set(at, data.get(at).conjugate() * factor);
}

// Parts the spectra of the even and the odd samples of real signals, or joins them: from the
// entries 0 to `n` of `from` to the first `count` of `to`.
template <class T>
[[gnu::always_inline]] inline void untangle_rows(const Number<T>* halves, int64_t n, int64_t count,
                                                 int64_t rows, Planes<T> from, Planes<T> to) {
  const auto one = [&](int64_t k, int64_t row) {
    const auto x = from.get(k * rows + row), mirror = from.get((n - k) * rows + row).conjugate();
    to.set(k * rows + row, (x + mirror) * T(0.5) + (x - mirror) * halves[k]);
  };
  for (int64_t k = 0; k < count; ++k) {
    if (rows == kRows) {
#pragma GCC ivdep
      for (int64_t row = 0; row < kRows; ++row) one(k, row);
    } else {
      for (int64_t row = 0; row < rows; ++row) one(k, row);
    }
  }
}

SPILE_FOR_EACH_TARGET void untangle(const Number<float>* halves, int64_t n, int64_t count,
                                    int64_t rows, Planes<float> from, Planes<float> to) {
  untangle_rows(halves, n, count, rows, from, to);
}

SPILE_FOR_EACH_TARGET void untangle(const Number<double>* halves, int64_t n, int64_t count,
                                    int64_t rows, Planes<double> from, Planes<double> to) {
  untangle_rows(halves, n, count, rows, from, to);
}

template <class T>
struct Plan {
  int64_t n, padded;
  bool is_real;
  std::vector<Number<T>> roots;
  std::vector<Number<T>> chirp, filter;  // Bluestein's, if `padded` is not `n`.
  std::vector<Number<T>> halves;         // What untangles the even and odd parts of a real signal.

  Plan(int64_t length, bool real) : n(length), padded(is_smooth(n) ? n : 2 * n - 1), is_real(real) {
    while (!is_smooth(padded)) ++padded;
    for (int64_t k = 0; k < padded; ++k) roots.push_back(root<T>(k, padded));
    for (int64_t k = 0; is_real && k <= n; ++k) {
      halves.push_back(root<T>(k, 2 * n).times_minus_i() * T(0.5));
    }
    if (padded == n) return;
    std::vector<T> space(4 * padded);
    Planes<T> data{&space[0], &space[padded]}, spare{&space[2 * padded], &space[3 * padded]};
    for (int64_t k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
      chirp.push_back(root<T>(square, 2 * n));
      data.set(k, chirp[k].conjugate());
      data.set((padded - k) % padded, chirp[k].conjugate());
    }
    transform(roots, 1, data, spare);
    for (int64_t k = 0; k < padded; ++k) filter.push_back(data.get(k) * (T(1) / padded));
  }

  // The extra lines hold a real signal's last entry, and keep the planes from sharing cache sets.
  int64_t plane_size(int64_t rows) const { return divide_up(padded * rows, 16) * 16 + 80; }

  void forward(int64_t rows, Planes<T>& data, Planes<T>& spare) const {
    const auto scale = [&](const std::vector<Number<T>>& factors, bool before, bool after) {
      for (size_t k = 0; k < factors.size(); ++k) {
        for (int64_t at = k * rows; at < int64_t(k + 1) * rows; ++at) {
          const auto product = (before ? data.get(at).conjugate() : data.get(at)) * factors[k];
          data.set(at, after ? product.conjugate() : product);
        }
      }
    };
    if (padded != n) {
      for (T* plane : {data.re, data.im}) std::fill(plane + n * rows, plane + padded * rows, T{});
      scale(chirp, false, false);
      transform(roots, rows, data, spare);
      scale(filter, false, true);
    }
    transform(roots, rows, data, spare);
    scale(chirp, true, false);
  }

  // An inverse transform is the forward one between conjugations.
  void run(Kind kind, const Number<T>* in, Number<T>* out, int64_t rows, T* space) const {
    const int64_t size = plane_size(rows), taken = n + (kind == kToReal);
    Planes<T> data{space, space + size}, spare{space + 2 * size, space + 3 * size};
    const bool inverse = kind == kInverse || kind == kToReal;
    rearrange<true>(in, data, rows, taken);
    if (inverse) conjugate_and_scale(data, taken * rows, T(1));
    if (kind == kToReal) {
      for (int64_t row = 0; row < rows; ++row) data.im[row] = data.im[n * rows + row] = 0;
      untangle(halves.data(), n, n, rows, data, spare);
      std::swap(data, spare);
    }
    forward(rows, data, spare);
    if (kind == kFromReal) {
      for (int64_t row = 0; row < rows; ++row) data.set(n * rows + row, data.get(row));
      untangle(halves.data(), n, n + 1, rows, data, spare);
      std::swap(data, spare);
    }
    if (inverse) conjugate_and_scale(data, n * rows, T(1) / n);
    rearrange<false>(out, data, rows, n + (kind == kFromReal));
  }

  // The same down adjacent columns, which are interleaved already.
  SPILE_FOR_EACH_TARGET void run_columns(bool inverse, const Number<T>* in, Number<T>* out,
                                         int64_t columns, int64_t stride, T* space) const {
    const int64_t size = plane_size(columns);
    Planes<T> data{space, space + size}, spare{space + 2 * size, space + 3 * size};
    const T sign = inverse ? -1 : 1, factor = inverse ? T(1) / n : 1;
    // The hardware does not look ahead across pages.
    const auto prefetch = [&](const Number<T>* row, int64_t k) {
      if (k + kAhead >= n) return;
      const auto* start = reinterpret_cast<const char*>(row + kAhead * stride);
      for (size_t at = 0; at < columns * sizeof *row; at += 64) __builtin_prefetch(start + at, 0, 2);
    };
    for (int64_t k = 0; k < n; ++k, in += stride) {
      prefetch(in, k);
      for (int64_t j = 0; j < columns; ++j) data.set(k * columns + j, {in[j].re, sign * in[j].im});
    }
    forward(columns, data, spare);
    for (int64_t k = 0; k < n; ++k, out += stride) {
      prefetch(out, k);
      for (int64_t j = 0; j < columns; ++j) {
        out[j] = {data.re[k * columns + j] * factor, data.im[k * columns + j] * sign * factor};
      }
    }
  }
};

// Each thread keeps its last few plans, since a loop repeats its lengths.
template <class T>
std::shared_ptr<const Plan<T>> plan_for(int64_t n, bool is_real) {
  thread_local std::shared_ptr<const Plan<T>> recent[4];
  for (const auto& plan : recent) {
    if (plan && plan->n == n && plan->is_real == is_real) return plan;
  }
  auto plan = std::make_shared<const Plan<T>>(n, is_real);
  if (n <= kLargestKeptPlan) {
    std::shift_right(std::begin(recent), std::end(recent), 1);
    recent[0] = plan;
  }
  return plan;
}

template <class T>
int32_t run_fft(Context* context, void** buffers, const int64_t* p) {
  const int64_t outer = p[1], length = p[2], inner = p[3];
  const auto kind = Kind(p[4]);
  if (outer == 0 || length == 0 || inner == 0) return kOk;
  const bool is_real = kind == kFromReal || kind == kToReal;
  const int64_t n = is_real ? length / 2 : length, across = inner == 1 ? outer : inner;
  const auto plan = plan_for<T>(n, is_real);
  const int64_t most = std::min(across, inner == 1 ? kRows : kLanes);
  const int64_t lanes = std::clamp(kInterleavedSize / plan->padded, int64_t{1}, most);
  const int64_t groups = divide_up(across, lanes), size = plan->plane_size(lanes);
  const auto transform_group = [&](int64_t task, void* scratch) {
    const auto* in = static_cast<const Number<T>*>(buffers[0]);
    auto* out = static_cast<Number<T>*>(buffers[1]);
    const int64_t first = task % groups * lanes, count = std::min(lanes, across - first);
    if (inner == 1) {
      return plan->run(kind, in + first * (n + (kind == kToReal)),
                       out + first * (n + (kind == kFromReal)), count, static_cast<T*>(scratch));
    }
    const int64_t at = task / groups * n * inner + first;
    plan->run_columns(kind == kInverse, in + at, out + at, count, inner, static_cast<T*>(scratch));
  };
  const double work = 32.0 * size * sizeof(T);
  return for_each_task(context, groups * (inner == 1 ? 1 : outer), work,
                       4 * size * sizeof(T), transform_group);
}

}  // namespace

int32_t fft(Context* context, void** buffers, const int64_t* p) try {
  return (p[0] == 4 ? run_fft<float> : run_fft<double>)(context, buffers, p);
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

}  // namespace spile
