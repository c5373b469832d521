// What the iterations for eigenvalues and for singular values share.
//
// All lanes work on the same eigenvalue, and those that have found it wait under a mask. So a
// lane's arithmetic is what it would be alone.
#pragma once

#include "lanes/matrix.h"

namespace spile::lanes {
namespace {

// Sweeps for one value, after which a matrix is left to LAPACK. Two or three are usual.
constexpr int kMostSweeps = 40;

template <class V>
struct Rotation {
  V c, s;

  Rotation inverse_where(Mask<V> mask) const { return {c, mask ? -s : s}; }
};

template <class V>
SPILE_INLINE V hypot(V x, V y) {
  const V unit = power_of_two(max(abs(x), abs(y))), scale = invert_power(unit);
  x *= scale, y *= scale;
  return sqrt(fma(x, x, y * y)) * unit;
}

// The rotation with c >= 0 that takes (x, y) to (length, 0).
template <class V>
SPILE_INLINE Rotation<V> givens(V x, V y, V& length) {
  const V unit = power_of_two(max(abs(x), abs(y))), scale = invert_power(unit);
  x = x * scale + 0, y *= scale;  // The sum makes a zero positive.
  const V norm = times_sign(sqrt(fma(x, x, y * y)), x);
  length = norm * unit;
  return {norm == 0 ? splat<V>(1) : x / norm, norm == 0 ? V{} : y / norm};
}

// Mixes columns j and j + 1. In idle lanes it can change the sign of a zero, which `write_vectors`
// removes.
template <class V>
SPILE_INLINE void rotate(Mask<V> active, Rotation<V> by, Matrix<V> a, int j) {
  const V c = active ? by.c : splat<V>(1), s = active ? by.s : V{};
  for (int i = 0; i < a.rows; ++i) {
    const V x = a(i, j), y = a(i, j + 1);
    a(i, j) = fma(c, x, s * y), a(i, j + 1) = fma(c, y, -s * x);
  }
}

template <class V>
void write_vectors(const Workspace<V>& space, int buffer, Matrix<V> a) {
  for (int k = 0; k < a.rows * a.columns; ++k) a.data[k] += 0;
  space.write(buffer, a);
}

template <class V>
void reverse_where(Mask<V> mask, V* x, int count) {
  swap_where<V>(mask, {x, 1}, {x + count - 1, -1}, count / 2);
}

// Scales by a power of two, which is exact, so that the largest element is as far above 1 as is
// safe for its square. Returns the factor that undoes it. Lanes that have `failed` become zero.
template <class V>
V normalise(V* x, int count, Mask<V> failed) {
  V largest{};
  for (int k = 0; k < count; ++k) largest = max(largest, abs(x[k]));
  const V unit = power_of_two(largest * Scalar<V>(kIsSingle<V> ? 0x1p-48 : 0x1p-480));
  const V scale = invert_power(unit);
  for (int k = 0; k < count; ++k) x[k] = failed ? V{} : x[k] * scale;
  return unit;
}

// Sorts by selection, and the columns of a and b follow their values.
template <class V>
[[gnu::noinline]] void sort_ascending(Line<V> values, int n, Matrix<V> a, Matrix<V> b) {
  for (int j = 0; j + 1 < n; ++j) {
    V least = values[j];
    Mask<V> place = Mask<V>{} + j;
    for (int k = j + 1; k < n; ++k) {
      place = values[k] < least ? Mask<V>{} + k : place;
      least = min(least, values[k]);
    }
    for (int k = j + 1; k < n; ++k) {
      const auto moves = place == k;
      if (!any(moves)) continue;
      swap_where(moves, values[j], values[k]);
      swap_where(moves, a.column(j), a.column(k), a.rows);
      swap_where(moves, b.column(j), b.column(k), b.rows);
    }
  }
}

}  // namespace
}  // namespace spile::lanes
