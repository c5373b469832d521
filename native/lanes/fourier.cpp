// Fourier transforms with one signal in each lane, so that every butterfly is on whole vectors
// whatever the length. They work in place, and the frequencies are put in order as they are stored.
#include "lanes/kernels.h"
#include "lanes/vector.h"

namespace spile::lanes {
namespace {

constexpr int kAhead = 12;  // Rows of a strided copy that are prefetched.

template <class V>
struct Number {
  V re, im;

  SPILE_INLINE Number operator+(Number y) const { return {re + y.re, im + y.im}; }
  SPILE_INLINE Number operator-(Number y) const { return {re - y.re, im - y.im}; }
  SPILE_INLINE Number operator*(Scalar<V> y) const { return {re * y, im * y}; }
  SPILE_INLINE Number operator*(Number y) const {
    return {fma(re, y.re, -im * y.im), fma(re, y.im, im * y.re)};
  }
  SPILE_INLINE Number plus(Number x, Scalar<V> y) const {
    return {fma(x.re, splat<V>(y), re), fma(x.im, splat<V>(y), im)};
  }
  SPILE_INLINE Number conjugate() const { return {re, -im}; }
  SPILE_INLINE Number times_minus_i() const { return {im, -re}; }
};

template <class V, class T>
SPILE_INLINE Number<V> broadcast(Complex<T> x) { return {splat<V>(x.re), splat<V>(x.im)}; }

template <class V>
SPILE_INLINE Number<V> root(const RootTable& table, int64_t k) {
  const auto x = table.coarse[k >> table.shift], y = table.fine[k & ((1 << table.shift) - 1)];
  return broadcast<V>(Complex<double>{x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re});
}

// Vectors of real and of imaginary parts, in turn. With their roles exchanged, a forward transform
// is the inverse one.
template <class V>
struct Parts {
  V *re, *im;

  Parts(V* real, V* imaginary) : re(real), im(imaginary) {}
  explicit Parts(void* data, bool exchanged = false)
      : re(static_cast<V*>(data) + exchanged), im(static_cast<V*>(data) + !exchanged) {}

  SPILE_INLINE Number<V> get(int64_t k) const { return {re[2 * k], im[2 * k]}; }
  SPILE_INLINE void set(int64_t k, Number<V> x) const { re[2 * k] = x.re, im[2 * k] = x.im; }
  SPILE_INLINE Parts from(int64_t k) const { return {re + 2 * k, im + 2 * k}; }
};

// The transform of `radix` numbers, which `get(j)` gives and `put(k, y)` takes. R is the radix, or
// 0 for an odd one that is not known until now.
template <int R, class V, class Get, class Put>
SPILE_INLINE void butterfly(int radix, const Complex<Scalar<V>>* roots, Get get, Put put) {
  using N = Number<V>;
  if constexpr (R == 2) {
    const N x = get(0), y = get(1);
    put(0, x + y), put(1, x - y);
  } else if constexpr (R == 4) {
    const N a = get(0) + get(2), b = get(0) - get(2), c = get(1) + get(3);
    const N d = (get(1) - get(3)).times_minus_i();
    put(0, a + c), put(1, b + d), put(2, a - c), put(3, b - d);
  } else if constexpr (R == 8) {
    constexpr Scalar<V> kHalfRoot = 0.70710678118654752440;
    N sums[4], rest[4];
    SPILE_UNROLL
    for (int j = 0; j < 4; ++j) sums[j] = get(j) + get(j + 4), rest[j] = get(j) - get(j + 4);
    rest[1] = (rest[1] + rest[1].times_minus_i()) * kHalfRoot;
    rest[2] = rest[2].times_minus_i();
    rest[3] = (rest[3].times_minus_i() - rest[3]) * kHalfRoot;
    butterfly<4, V>(4, roots, [&](int j) { return sums[j]; }, [&](int k, N y) { put(2 * k, y); });
    butterfly<4, V>(4, roots, [&](int j) { return rest[j]; }, [&](int k, N y) { put(2 * k + 1, y); });
  } else {
    // Opposite inputs share their cosines and sines, and so do opposite outputs.
    N sums[(R ? R : kLargestRadix) / 2], differences[(R ? R : kLargestRadix) / 2];
    const N first = get(0);
    N total = first;
    const auto fold = [&](int j) {
      const N x = get(j + 1), y = get(radix - 1 - j);
      sums[j] = x + y, differences[j] = y - x, total = total + sums[j];
    };
    const auto finish = [&](int k, N even, N odd) {
      put(k, even + odd.times_minus_i()), put(radix - k, even - odd.times_minus_i());
    };
    if constexpr (R) {
      SPILE_UNROLL
      for (int j = 0; j < R / 2; ++j) fold(j);
      SPILE_UNROLL
      for (int k = 1; k <= R / 2; ++k) {
        N even = first.plus(sums[0], roots[k].re), odd = differences[0] * roots[k].im;
        SPILE_UNROLL
        for (int j = 1; j < R / 2; ++j) {
          even = even.plus(sums[j], roots[(j + 1) * k % R].re);
          odd = odd.plus(differences[j], roots[(j + 1) * k % R].im);
        }
        finish(k, even, odd);
      }
    } else {
      for (int j = 0; j < radix / 2; ++j) fold(j);
      for (int k = 1; k <= radix / 2; k += 2) {  // Two at a time, to fill the pipelines.
        N even = first, odd{}, next_even = first, next_odd{};
        for (int j = 0, at = 0, next = 0; j < radix / 2; ++j) {
          at += k, at -= at >= radix ? radix : 0;
          next += k + 1, next -= next >= radix ? radix : 0;
          even = even.plus(sums[j], roots[at].re), odd = odd.plus(differences[j], roots[at].im);
          next_even = next_even.plus(sums[j], roots[next].re);
          next_odd = next_odd.plus(differences[j], roots[next].im);
        }
        finish(k, even, odd);
        if (k < radix / 2) finish(k + 1, next_even, next_odd);
      }
    }
    put(0, total);
  }
}

template <int R, class V>
[[gnu::noinline, gnu::flatten]] void run_pass(const Pass<Scalar<V>>& pass, Parts<V> data, int size) {
  const int radix = R ? R : pass.radix;
  const int64_t rest = pass.rest;
  const auto* const roots = pass.roots;
  for (int block = 0; block < size; block += radix * rest) {
    const auto* twiddles = pass.twiddles;
    for (int p = 0; p < rest; ++p, twiddles += radix - 1) {
      const Parts<V> own = data.from(block + p);
      butterfly<R, V>(radix, roots, [&](int j) { return own.get(j * rest); }, [&](int k, Number<V> y) {
        own.set(k * rest, k && p ? y * broadcast<V>(twiddles[k - 1]) : y);
      });
    }
  }
}

// A block is finished before the next is begun, until they are small enough for the first cache.
template <class V>
[[gnu::noinline]] void transform(const Pass<Scalar<V>>* pass, int passes, Parts<V> data, int size) {
  for (; passes > 0; ++pass, --passes) {
    switch (pass->radix) {
      case 2: run_pass<2>(*pass, data, size); break;
      case 3: run_pass<3>(*pass, data, size); break;
      case 4: run_pass<4>(*pass, data, size); break;
      case 5: run_pass<5>(*pass, data, size); break;
      case 7: run_pass<7>(*pass, data, size); break;
      case 8: run_pass<8>(*pass, data, size); break;
      case 11: run_pass<11>(*pass, data, size); break;
      case 13: run_pass<13>(*pass, data, size); break;
      default: run_pass<0>(*pass, data, size);
    }
    if (size * sizeof(Number<V>) <= 24 << 10) continue;
    for (int block = 0; block < size; block += pass->rest) {
      transform(pass + 1, passes - 1, data.from(block), pass->rest);
    }
    return;
  }
}

template <int kOdd>
struct EveryOther {
  static constexpr int of(int k, int) { return 2 * k + kOdd; }
};
template <int kUpper>
struct Zipped {
  static constexpr int of(int k, int lanes) { return k / 2 + k % 2 * lanes + kUpper * lanes / 2; }
};
struct Reversed {
  static constexpr int of(int k, int lanes) { return lanes - 1 - k; }
};

// Adjacent complex numbers, one for each of the first `count` lanes.
template <class V>
SPILE_INLINE Number<V> load_numbers(const Complex<Scalar<V>>* from, int count) {
  const V low = load<V>(&from->re, min(2 * count, kLanes<V>));
  const V high = load<V>(&from->re + kLanes<V>, max(2 * count - kLanes<V>, 0));
  return {shuffle<EveryOther<0>>(low, high), shuffle<EveryOther<1>>(low, high)};
}

template <class V>
SPILE_INLINE void store_numbers(Complex<Scalar<V>>* to, Number<V> x, int count) {
  store(&to->re, shuffle<Zipped<0>>(x.re, x.im), min(2 * count, kLanes<V>));
  store(&to->re + kLanes<V>, shuffle<Zipped<1>>(x.re, x.im), max(2 * count - kLanes<V>, 0));
}

// The hardware does not look ahead across pages.
template <class V>
SPILE_INLINE void prefetch_numbers(const Complex<Scalar<V>>* at) {
  __builtin_prefetch(at, 0, 2), __builtin_prefetch(at + kLanes<V> / 2, 0, 2);
  __builtin_prefetch(&at[kLanes<V> - 1].im, 0, 2);
}

// Parts the spectra of the even and the odd samples of a real signal, or joins them, at a frequency
// and its mirror image. `turn` is the root of unity for the first.
template <class V>
SPILE_INLINE void untangle_pair(Number<V>& x, Number<V>& mirror, Number<V> turn, bool inverse) {
  const Number<V> factor = inverse ? turn.times_minus_i().conjugate() : turn.times_minus_i();
  const Number<V> even = x + mirror.conjugate(), odd = (x - mirror.conjugate()) * factor;
  x = (even + odd) * 0.5, mirror = (even - odd).conjugate() * 0.5;
}

template <class V, class T = Scalar<V>>
[[gnu::noinline]] void store_rows(const ShortPlan<T>& plan, const Signals<T>& signals, int length) {
  const V* const data = static_cast<V*>(signals.scratch);
  const int32_t* const places = plan.places;
  const T scale = signals.scale;
  const auto element = [=](int first, int k) {
    return data[2 * places[first / 2 + k / 2] + k % 2] * scale;
  };
  from_lanes<V>(element, signals.count, 2 * length, &signals.out->re, 2 * length);
}

template <class V, class T = Scalar<V>>
void rows(const ShortPlan<T>& plan, const Signals<T>& signals) {
  const int n = plan.n, taken = n + (signals.kind == kToReal);
  const Parts<V> data(signals.scratch);
  const auto untangle_all = [&](auto place, bool inverse) {
    for (int k = 1; k <= n / 2; ++k) {
      Number<V> x = data.get(place(k)), mirror = data.get(place(n - k));
      untangle_pair(x, mirror, broadcast<V>(plan.halves[k]), inverse);
      data.set(place(n - k), mirror), data.set(place(k), x);
    }
  };
  to_lanes(&signals.in->re, 2 * taken, signals.count, 2 * taken, data.re);
  if (signals.kind == kToReal) {
    const V first = data.get(0).re, last = data.get(n).re;
    data.set(0, Number<V>{first + last, first - last} * 0.5);
    untangle_all([](int k) { return k; }, true);
  }
  const bool inverse = signals.kind == kInverse || signals.kind == kToReal;
  transform(plan.passes, plan.pass_count, Parts<V>(signals.scratch, inverse), n);
  if (signals.kind == kFromReal) {
    const Number<V> sums = data.get(0);
    data.set(0, {sums.re + sums.im, V{}}), data.set(n, {sums.re - sums.im, V{}});
    untangle_all([&](int k) { return plan.places[k]; }, false);
  }
  store_rows<V>(plan, signals, n + (signals.kind == kFromReal));
}

template <class V, class T = Scalar<V>>
[[gnu::noinline]] void transform_columns(const ShortPlan<T>& plan, const Signals<T>& signals,
                                         int64_t stride) {
  const Parts<V> data(signals.scratch);
  const Complex<T>* in = signals.in;
  for (int k = 0, n = plan.n, count = signals.count; k < n; ++k, in += stride) {
    if (k + kAhead < n) prefetch_numbers<V>(in + kAhead * stride);
    data.set(k, load_numbers<V>(in, count));
  }
  transform(plan.passes, plan.pass_count, Parts<V>(signals.scratch, signals.kind == kInverse), plan.n);
}

template <class V, class T = Scalar<V>>
void columns(const ShortPlan<T>& plan, const Signals<T>& signals, int64_t stride) {
  transform_columns<V>(plan, signals, stride);
  const Parts<V> data(signals.scratch);
  const T scale = signals.scale;
  Complex<T>* out = signals.out;
  for (int k = 0, n = plan.n, count = signals.count; k < n; ++k, out += stride) {
    if (k + kAhead < n) prefetch_numbers<V>(out + kAhead * stride);
    store_numbers(out, data.get(plan.places[k]) * scale, count);
  }
}

template <class V, class T = Scalar<V>>
void matrices(const ShortPlan<T>& plan, const Signals<T>& signals, int width) {
  const int n = plan.n, size = 2 * n * width;
  const Parts<V> column(signals.scratch), whole = column.from(n);
  to_lanes(&signals.in->re, size, signals.count, size, whole.re);
  for (int j = 0; j < width; ++j) {
    for (int k = 0; k < n; ++k) column.set(k, whole.get(k * width + j));
    transform(plan.passes, plan.pass_count, Parts<V>(signals.scratch, signals.kind == kInverse), n);
    for (int k = 0; k < n; ++k) whole.set(k * width + j, column.get(plan.places[k]) * signals.scale);
  }
  const auto element = [=](int first, int k) { return whole.re[first + k]; };
  from_lanes<V>(element, signals.count, size, &signals.out->re, size);
}

template <class V, class T = Scalar<V>>
void columns_to_rows(const ShortPlan<T>& plan, const Signals<T>& signals, int64_t stride,
                     int64_t column, const RootTable& roots, const T* steps) {
  transform_columns<V>(plan, signals, stride);
  const Parts<V> data(signals.scratch, signals.kind == kInverse);
  const int64_t within = column % kRootRun, run = column - within;
  for (int k = 1; k < plan.n; ++k) {
    const T* const step = steps + 2 * kRootRun * k + within;
    const Number<V> turn = Number<V>{load<V>(step), load<V>(step + kRootRun)} * root<V>(roots, run * k);
    data.set(plan.places[k], data.get(plan.places[k]) * turn);
  }
  store_rows<V>(plan, signals, plan.n);
}

// Here the lanes run along one signal.
template <class V, class T = Scalar<V>>
void untangle(const Complex<T>* in, Complex<T>* out, int64_t n, int64_t begin, int64_t end,
              bool inverse, const RootTable& roots, const T* steps) {
  const auto reverse = [](Number<V> x) {
    return Number<V>{shuffle<Reversed>(x.re, x.re), shuffle<Reversed>(x.im, x.im)};
  };
  for (int64_t k = begin; k < end; k += kLanes<V>) {
    const int count = min<int64_t>(kLanes<V>, end - k), within = (k - 1) % kRootRun;
    const Number<V> step{load<V>(steps + within), load<V>(steps + kRootRun + within)};
    Complex<T> spare[kLanes<V>];  // The mirror images of a last, partial vector end with its lanes.
    const bool is_whole = count == kLanes<V>;
    const int64_t last = n - k - (kLanes<V> - 1);
    for (int j = 0; j < kLanes<V> && !is_whole; ++j) spare[kLanes<V> - 1 - j] = in[n - k - min(j, count - 1)];
    Number<V> x = load_numbers<V>(in + k, count);
    Number<V> mirror = reverse(load_numbers<V>(is_whole ? in + last : spare, kLanes<V>));
    untangle_pair(x, mirror, step * root<V>(roots, k - within), inverse);
    store_numbers(is_whole ? out + last : spare, reverse(mirror), kLanes<V>);
    for (int j = 0; j < count && !is_whole; ++j) out[n - k - j] = spare[kLanes<V> - 1 - j];
    store_numbers(out + k, x, count);
  }
}

template <class V, class T = Scalar<V>>
void multiply(const Complex<T>* x, const Complex<T>* y, Complex<T>* out, int64_t size, bool conjugate) {
  for (int64_t k = 0; k < size; k += kLanes<V>) {
    const int count = min<int64_t>(kLanes<V>, size - k);
    const Number<V> factor = load_numbers<V>(y + k, count);
    store_numbers(out + k, load_numbers<V>(x + k, count) * (conjugate ? factor.conjugate() : factor), count);
  }
}

template <class V>
constexpr FourierKernels<Scalar<V>> kKernels{rows<V>, columns<V>, matrices<V>, columns_to_rows<V>,
                                             untangle<V>, multiply<V>};

}  // namespace

template <>
const FourierKernels<float>& fourier_kernels_of_width<SPILE_VECTOR_BYTES, float>() {
  return kKernels<Floats>;
}

template <>
const FourierKernels<double>& fourier_kernels_of_width<SPILE_VECTOR_BYTES, double>() {
  return kKernels<Doubles>;
}

}  // namespace spile::lanes
