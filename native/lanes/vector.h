// Vectors of SPILE_VECTOR_BYTES bytes, for kernels that give each lane a problem of its own.
//
// All is local to the file that includes this, and such files use no template of the standard
// library, so that the linker cannot hand their instructions to a CPU that lacks them.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#if SPILE_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

#define SPILE_INLINE [[gnu::always_inline]] inline
#define SPILE_UNROLL _Pragma("GCC unroll 32")

namespace spile::lanes {
namespace {

typedef float Floats __attribute__((vector_size(SPILE_VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(SPILE_VECTOR_BYTES)));

template <class V>
using Scalar = std::remove_cvref_t<decltype(V{}[0])>;
template <class V>
using Mask = decltype(V{} < V{});  // Integers as wide as the numbers: all ones where true.
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Scalar<V>);
template <class V>
constexpr bool kIsSingle = sizeof(Scalar<V>) == 4;

// The unit roundoff, and the smallest normal number.
template <class V>
constexpr Scalar<V> kEpsilon = std::numeric_limits<Scalar<V>>::epsilon() / 2;
template <class V>
constexpr Scalar<V> kTiny = std::numeric_limits<Scalar<V>>::min();

template <class V>
SPILE_INLINE V splat(Scalar<V> x) { return x - V{}; }
template <class V>
SPILE_INLINE V min(V x, V y) { return y < x ? y : x; }
template <class V>
SPILE_INLINE V max(V x, V y) { return y > x ? y : x; }

template <class V>
SPILE_INLINE V abs(V x) { return V(Mask<V>(x) & ~Mask<V>(-V{})); }

// x, negated where the sign bit of y is set.
template <class V>
SPILE_INLINE V times_sign(V x, V y) { return V(Mask<V>(x) ^ (Mask<V>(y) & Mask<V>(-V{}))); }

#if SPILE_VECTOR_BYTES == 64
#define SPILE_INTRINSIC(name, ...) \
  if constexpr (kIsSingle<V>) return _mm512_##name##_ps(__VA_ARGS__); \
  else return _mm512_##name##_pd(__VA_ARGS__)
#elif SPILE_VECTOR_BYTES == 32
#define SPILE_INTRINSIC(name, ...) \
  if constexpr (kIsSingle<V>) return _mm256_##name##_ps(__VA_ARGS__); \
  else return _mm256_##name##_pd(__VA_ARGS__)
#endif

// x * y + z. It is written out where it is wanted, so that AVX2 and AVX-512 give the same bits.
template <class V>
SPILE_INLINE V fma(V x, V y, V z) {
#if SPILE_VECTOR_BYTES > 16
  SPILE_INTRINSIC(fmadd, x, y, z);
#else
  return x * y + z;
#endif
}

template <class V>
SPILE_INLINE V sqrt(V x) {
#if SPILE_VECTOR_BYTES == 64
  SPILE_INTRINSIC(maskz_sqrt, -1, x);
#elif SPILE_VECTOR_BYTES == 32
  SPILE_INTRINSIC(sqrt, x);
#else
  for (int k = 0; k < kLanes<V>; ++k) x[k] = __builtin_sqrt(x[k]);
  return x;
#endif
}

// A bit for each lane that is true.
template <class M>
SPILE_INLINE uint32_t bits_of(M mask) {
#if SPILE_VECTOR_BYTES == 64
  if constexpr (kIsSingle<M>) return _mm512_movepi32_mask(__m512i(mask));
  else return _mm512_movepi64_mask(__m512i(mask));
#elif SPILE_VECTOR_BYTES == 32
  if constexpr (kIsSingle<M>) return _mm256_movemask_ps(__m256(mask));
  else return _mm256_movemask_pd(__m256d(mask));
#else
  uint32_t bits = 0;
  for (int k = 0; k < kLanes<M>; ++k) bits |= uint32_t(mask[k] & 1) << k;
  return bits;
#endif
}

template <class M>
SPILE_INLINE bool any(M mask) { return bits_of(mask) != 0; }

template <class V>
SPILE_INLINE void swap_where(Mask<V> mask, V& x, V& y) {
  const V first = x, second = y;
  x = mask ? second : first, y = mask ? first : second;
}

// Lane k of the result is lane `Source::of(k)` of x followed by y.
template <class Source, class V, int... k>
SPILE_INLINE V shuffle(V x, V y, std::integer_sequence<int, k...>) {
#ifdef __clang__
  return __builtin_shufflevector(x, y, Source::of(k, kLanes<V>)...);
#else
  return __builtin_shuffle(x, y, Mask<V>{Source::of(k, kLanes<V>)...});
#endif
}

template <class Source, class V>
SPILE_INLINE V shuffle(V x, V y) {
  return shuffle<Source>(x, y, std::make_integer_sequence<int, kLanes<V>>());
}

template <int kDistance>
struct Partner {
  static constexpr int of(int k, int) { return k ^ kDistance; }
};

template <class V, int kDistance = kLanes<V> / 2>
SPILE_INLINE Scalar<V> sum_of_lanes(V x) {
  if constexpr (kDistance == 0) return x[0];
  else return sum_of_lanes<V, kDistance / 2>(x + shuffle<Partner<kDistance>>(x, x));
}

template <class V>
SPILE_INLINE V load(const Scalar<V>* from) {
  V x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
SPILE_INLINE void store(Scalar<V>* to, V x) { __builtin_memcpy(to, &x, sizeof x); }

#if SPILE_VECTOR_BYTES == 32
template <class V>
SPILE_INLINE __m256i first_lanes(int count) {
  const __m256i words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(Scalar<V>) / 4), words);
}
#endif

// These touch only the first `count` elements, from none to all. The other lanes load as zero.
template <class V>
SPILE_INLINE V load(const Scalar<V>* from, int count) {
#if SPILE_VECTOR_BYTES == 64
  SPILE_INTRINSIC(maskz_loadu, (1u << count) - 1, from);
#elif SPILE_VECTOR_BYTES == 32
  SPILE_INTRINSIC(maskload, from, first_lanes<V>(count));
#else
  V x{};
  __builtin_memcpy(&x, from, count * sizeof *from);
  return x;
#endif
}

template <class V>
SPILE_INLINE void store(Scalar<V>* to, V x, int count) {
#if SPILE_VECTOR_BYTES == 64
  SPILE_INTRINSIC(mask_storeu, to, (1u << count) - 1, x);
#elif SPILE_VECTOR_BYTES == 32
  if (count == kLanes<V>) return store(to, x);  // Some CPUs are slow at masked stores.
  SPILE_INTRINSIC(maskstore, to, first_lanes<V>(count), x);
#else
  __builtin_memcpy(to, &x, count * sizeof *to);
#endif
}

// The lower or upper row that results from transposing blocks of two by two runs.
template <int kRun, bool kUpper>
struct Exchanged {
  static constexpr int of(int k, int lanes) {
    return (k & kRun ? lanes + k - kRun : k) + (kUpper ? kRun : 0);
  }
};

template <class V, int kRun = 1>
SPILE_INLINE void transpose(V* square) {
  SPILE_UNROLL
  for (int pair = 0; pair < kLanes<V> / 2; ++pair) {
    const int row = pair / kRun * 2 * kRun + pair % kRun;
    const V x = square[row], y = square[row + kRun];
    square[row] = shuffle<Exchanged<kRun, false>>(x, y);
    square[row + kRun] = shuffle<Exchanged<kRun, true>>(x, y);
  }
  if constexpr (2 * kRun < kLanes<V>) transpose<V, 2 * kRun>(square);
}

// Puts each of `count` runs of `size` numbers in a lane. Spare lanes repeat the last run, so that
// they need no more iterations than it does. `to` is written up to a whole number of squares.
template <class V>
[[gnu::noinline]] void to_lanes(const Scalar<V>* from, int64_t stride, int count, int size, V* to) {
  // The hardware does not foresee so many short streams, so the next group's are fetched here.
  const Scalar<V>* ahead = from + kLanes<V> * stride;
  for (int first = 0; first < size; first += kLanes<V>) {
    const int width = min(kLanes<V>, size - first);
    const Scalar<V>* run = from + first;
    V square[kLanes<V>];
    SPILE_UNROLL
    for (int k = 0; k < kLanes<V>; ++k, ahead += kLanes<V>) {
      square[k] = load<V>(run, width);
      run += k + 1 < count ? stride : 0;
      __builtin_prefetch(ahead, 0, 2);
    }
    transpose(square);
    SPILE_UNROLL
    for (int k = 0; k < kLanes<V>; ++k) to[first + k] = square[k];
  }
}

// The reverse, where `element(first, k)` gives number `first + k` of every run. It is asked for up
// to a whole number of squares.
template <class V, class Element>
SPILE_INLINE void from_lanes(Element element, int count, int size, Scalar<V>* to, int64_t stride) {
  const Scalar<V>* ahead = to + kLanes<V> * stride;
  for (int first = 0; first < size; first += kLanes<V>) {
    const int width = min(kLanes<V>, size - first);
    V square[kLanes<V>];
    SPILE_UNROLL
    for (int k = 0; k < kLanes<V>; ++k) square[k] = element(first, k);
    transpose(square);
    Scalar<V>* run = to + first;
    SPILE_UNROLL
    for (int k = 0; k < kLanes<V>; ++k, run += stride, ahead += kLanes<V>) {
      if (k < count) store(run, square[k], width);
      __builtin_prefetch(ahead, 0, 2);
    }
  }
}

}  // namespace
}  // namespace spile::lanes
