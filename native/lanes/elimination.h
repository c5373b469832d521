// The factorisations that take a fixed number of steps, and triangular solves.
#pragma once

#include "lanes/matrix.h"

namespace spile::lanes {
namespace {

template <class V>
uint32_t cholesky(const Group& group) {
  Workspace<V> space(group);
  const int n = group.n;
  const Matrix<V> a = space.read(0, n, n);
  for (int j = 0; j < n; ++j) {
    subtract_product(a.column(j, j), a.from(j, 0).corner(n - j, j), a.row(j));
    const V inverse = 1 / (a(j, j) = sqrt(a(j, j)));
    for (int i = j + 1; i < n; ++i) a(i, j) *= inverse, a(j, i) = V{};
  }
  // A bad pivot spoils all later ones, so the last speaks for all.
  if (const auto failed = ~(a(n - 1, n - 1) > 0); any(failed)) {
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) a(i, j) = failed ? splat<V>(__builtin_nan("")) : a(i, j);
    }
  }
  space.write(1, a);
  return 0;
}

template <class V>
uint32_t triangular_solve(const Group& group) {
  Workspace<V> space(group);
  const bool left = group.options[0], lower = group.options[1], unit = group.options[4];
  const bool transposed = bool(group.options[2]) == left;
  const int order = left ? group.m : group.n;
  Matrix<V> a = space.read(0, order, order);
  const Matrix<V> sides = space.read(1, group.m, group.n);

  // Every case is a view of the one with a lower triangle on the left.
  Matrix<V> b = left ? sides : sides.transposed();
  if (transposed) a = a.transposed();
  if (lower == transposed) a = a.reversed(), b = b.upside_down();
  for (int i = 0; i < order; ++i) {
    if (b.columns == 1) {  // By columns, since the sum along a row would be one long chain.
      const V x = b(i, 0) = unit ? b(i, 0) : b(i, 0) / a(i, i);
      for (int k = i + 1; k < order; ++k) b(k, 0) = fma(-x, a(k, i), b(k, 0));
    } else {
      subtract_product(b.row(i), b.corner(i, b.columns).transposed(), a.row(i));
      const V inverse = 1 / a(i, i);
      for (int j = 0; j < b.columns && !unit; ++j) b(i, j) *= inverse;
    }
  }
  space.write(2, sides);
  return 0;
}

// Crout's order, in which each element is summed in a register and stored once.
template <class V>
uint32_t lu(const Group& group) {
  Workspace<V> space(group);
  const int m = group.m, n = group.n, rank = min(m, n);
  const Matrix<V> a = space.read(0, m, n);
  int32_t* const pivots = space.template part<int32_t>(2, rank);
  int32_t* const permutations = space.template part<int32_t>(3, m);
  for (int lane = 0; lane < group.count; ++lane) {
    for (int i = 0; i < m; ++i) permutations[lane * m + i] = i;
  }
  for (int j = 0; j < rank; ++j) {
    subtract_product(a.column(j, j), a.from(j, 0).corner(m - j, j), a.column(j));
    V largest = abs(a(j, j));
    Mask<V> pivot = Mask<V>{} + j;
    for (int i = j + 1; i < m; ++i) {
      pivot = abs(a(i, j)) > largest ? Mask<V>{} + i : pivot;
      largest = max(largest, abs(a(i, j)));
    }
    for (uint32_t pending = bits_of(pivot != j); pending;) {
      const int i = pivot[__builtin_ctz(pending)];
      swap_where(pivot == i, a.row(j), a.row(i), n);
      pending &= ~bits_of(pivot == i);
    }
    for (int lane = 0; lane < group.count; ++lane) {
      int32_t* const order = permutations + lane * m;
      const int32_t i = pivots[lane * rank + j] = pivot[lane], displaced = order[j];
      order[j] = order[i], order[i] = displaced;
    }
    const V divisor = a(j, j) == 0 ? splat<V>(1) : a(j, j);
    for (int i = j + 1; i < m; ++i) a(i, j) /= divisor;
    subtract_product(a.row(j, j + 1), a.from(0, j + 1).corner(j, n - j - 1).transposed(), a.row(j));
  }
  space.write(1, a);
  return 0;
}

template <class V>
uint32_t qr(const Group& group) {
  Workspace<V> space(group);
  const int m = group.m, n = group.n, rank = min(m, n);
  const Matrix<V> a = space.read(0, m, n);
  const auto failed = not_finite(a.data, m * n);
  V* const taus = space.take(rank);
  for (int j = 0; j < rank; ++j) taus[j] = eliminate_column(a.from(j, j));
  space.write(1, a);
  space.write(2, taus, rank);
  int32_t* const orders = space.template part<int32_t>(3, n);
  for (int lane = 0; lane < group.count; ++lane) {
    for (int j = 0; j < n; ++j) orders[lane * n + j] = j;
  }
  return bits_of(failed);
}

template <class V>
uint32_t householder_product(const Group& group) {
  Workspace<V> space(group);
  const int m = group.m, n = group.n, count = group.options[0];
  const Matrix<V> reflectors = space.read(0, m, n), taus = space.read(1, 1, count);
  const Matrix<V> q = space.take(m, n);
  set_identity(q);
  apply_reflectors(reflectors, taus.data, count, q, true);
  space.write(2, q);
  return bits_of(not_finite(reflectors.data, m * n + count));
}

}  // namespace
}  // namespace spile::lanes
