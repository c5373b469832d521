// Matrices whose elements are vectors, with one matrix of a batch in each lane.
#pragma once

#include "lanes/kernels.h"
#include "lanes/vector.h"

namespace spile::lanes {
namespace {

template <class V>
struct Line {
  V* data;
  int64_t step;

  V& operator[](int64_t k) const { return data[k * step]; }
};

// A view, so transposing and reversing move nothing.
template <class V>
struct Matrix {
  V* data;
  int rows, columns;
  int64_t down, across;

  V& operator()(int64_t i, int64_t j) const { return data[i * down + j * across]; }
  Matrix from(int i, int j) const { return {&(*this)(i, j), rows - i, columns - j, down, across}; }
  Matrix corner(int height, int width) const { return {data, height, width, down, across}; }
  Matrix transposed() const { return {data, columns, rows, across, down}; }
  Matrix upside_down() const { return {&(*this)(rows - 1, 0), rows, columns, -down, across}; }
  Matrix reversed() const { return upside_down().transposed().upside_down().transposed(); }
  Line<V> row(int i, int first = 0) const { return {&(*this)(i, first), across}; }
  Line<V> column(int j, int first = 0) const { return {&(*this)(first, j), down}; }
};

template <class V>
[[gnu::noinline]] void set_identity(Matrix<V> a) {
  for (int i = 0; i < a.rows; ++i) {
    for (int j = 0; j < a.columns; ++j) a(i, j) = splat<V>(i == j);
  }
}

template <class V>
[[gnu::noinline]] void swap_where(Mask<V> mask, Line<V> x, Line<V> y, int count) {
  for (int k = 0; k < count; ++k) swap_where(mask, x[k], y[k]);
}

// Hands out a group's scratch memory, and moves its matrices to and from the routine's buffers.
template <class V>
class Workspace {
 public:
  using T = Scalar<V>;

  explicit Workspace(const Group& group) : group_(group), free_(static_cast<V*>(group.scratch)) {}

  V* take(int count) { return (free_ += count) - count; }
  Matrix<V> take(int rows, int columns) { return {take(rows * columns), rows, columns, columns, 1}; }

  Matrix<V> read(int buffer, int rows, int columns) {
    const int size = rows * columns;
    to_lanes(part<T>(buffer, size), size, group_.count, size, free_);
    return take(rows, columns);
  }

  [[gnu::noinline]] void write(int buffer, const V* from, int size) const {
    from_lanes<V>([from](int first, int k) { return from[first + k]; }, group_.count, size,
                  part<T>(buffer, size), size);
  }

  void write(int buffer, Matrix<V> a) const { write(buffer, a.data, a.rows * a.columns); }

  // The group's part of a buffer that has `size` elements for each matrix.
  template <class U>
  U* part(int buffer, int size) const {
    return static_cast<U*>(group_.buffers[buffer]) + group_.first * size;
  }

 private:
  const Group& group_;
  V* free_;
};

// Calls `body.operator()<kBlock>(first)` for blocks that cover `count`. The sums of a block are
// independent chains, which hide the latency of one another.
template <class Body>
SPILE_INLINE void in_blocks(int count, Body body) {
  int first = 0;
  for (; first + 6 <= count; first += 6) body.template operator()<6>(first);
  if (first + 3 <= count) body.template operator()<3>(first), first += 3;
  for (; first < count; ++first) body.template operator()<1>(first);
}

// y -= a @ x
template <class V>
[[gnu::noinline]] void subtract_product(Line<V> y, Matrix<V> a, Line<V> x) {
  in_blocks(a.rows, [&]<int kBlock>(int first) {
    V sums[kBlock];
    SPILE_UNROLL
    for (int i = 0; i < kBlock; ++i) sums[i] = y[first + i];
    for (int k = 0; k < a.columns; ++k) {
      const V factor = x[k];
      SPILE_UNROLL
      for (int i = 0; i < kBlock; ++i) sums[i] = fma(-factor, a(first + i, k), sums[i]);
    }
    SPILE_UNROLL
    for (int i = 0; i < kBlock; ++i) y[first + i] = sums[i];
  });
}

// The power of two at or below x >= 0, within the range where it and its inverse are normal.
template <class V>
SPILE_INLINE V power_of_two(V x) {
  const V exponent_bits = splat<V>(__builtin_inf());
  return min(max(V(Mask<V>(x) & Mask<V>(exponent_bits)), splat<V>(kTiny<V>)), splat<V>(1 / kTiny<V>));
}

template <class V>
SPILE_INLINE V invert_power(V power) {
  const auto one = Mask<V>(splat<V>(1));
  return V(one - Mask<V>(power) + one);
}

// Lanes that hold an infinity or NaN.
template <class V>
Mask<V> not_finite(const V* x, int count) {
  V zero{};
  for (int k = 0; k < count; ++k) zero += x[k] - x[k];
  return zero != 0;
}

// Finds the reflection I - tau v v' that clears all of x but x[0], with LAPACK's sign. It leaves the
// new x[0] there, and after it the rest of v, which starts with 1. Returns tau.
template <class V>
[[gnu::noinline]] V make_reflector(Line<V> x, int length) {
  if (length == 1) return V{};
  V largest{};
  for (int k = 1; k < length; ++k) largest = max(largest, abs(x[k]));
  const V unit = power_of_two(max(largest, abs(x[0]))), scale = invert_power(unit);
  const V head = x[0] * scale;
  V squares = head * head;
  for (int k = 1; k < length; ++k) squares = fma(x[k] * scale, x[k] * scale, squares);
  const V norm = times_sign(sqrt(squares), head);
  const auto is_clear = largest == 0;
  const V factor = is_clear ? V{} : 1 / (head + norm);
  for (int k = 1; k < length; ++k) x[k] = x[k] * scale * factor;
  x[0] = is_clear ? x[0] : -norm * unit;
  return is_clear ? V{} : (norm + head) / norm;
}

// a = (I - tau v v') @ a, where v[0] is taken to be 1.
template <class V>
[[gnu::noinline]] void reflect(Line<V> v, V tau, Matrix<V> a) {
  in_blocks(a.columns, [&]<int kBlock>(int first) {
    V sums[kBlock];
    SPILE_UNROLL
    for (int j = 0; j < kBlock; ++j) sums[j] = a(0, first + j);
    for (int i = 1; i < a.rows; ++i) {
      SPILE_UNROLL
      for (int j = 0; j < kBlock; ++j) sums[j] = fma(v[i], a(i, first + j), sums[j]);
    }
    SPILE_UNROLL
    for (int j = 0; j < kBlock; ++j) a(0, first + j) -= sums[j] *= tau;
    for (int i = 1; i < a.rows; ++i) {
      const V factor = v[i];
      SPILE_UNROLL
      for (int j = 0; j < kBlock; ++j) a(i, first + j) = fma(-factor, sums[j], a(i, first + j));
    }
  });
}

// Clears the first column of a below its first element, where the reflector is then kept.
template <class V>
V eliminate_column(Matrix<V> a) {
  const V tau = make_reflector(a.column(0), a.rows);
  reflect(a.column(0), tau, a.from(0, 1));
  return tau;
}

// a = Q @ a, for the product Q of the reflections in the first `count` columns of `reflectors`.
// If a is the identity, the columns before each reflection's own are not affected by it.
template <class V>
[[gnu::noinline]] void apply_reflectors(Matrix<V> reflectors, const V* taus, int count, Matrix<V> a,
                                        bool is_identity = false) {
  for (int k = count; k-- > 0;) {
    reflect(reflectors.column(k, k), taus[k], a.from(k, is_identity ? k : 0));
  }
}

}  // namespace
}  // namespace spile::lanes
