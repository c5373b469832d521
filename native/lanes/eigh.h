// Symmetric eigenproblems: Householder's reduction to a tridiagonal matrix, and then QL sweeps with
// Wilkinson's shift. Each choice of a sign or a direction is LAPACK's, so that the vectors' signs
// are too, unless rounding changes the number of sweeps.
#pragma once

#include "lanes/rotations.h"

namespace spile::lanes {
namespace {

// Reads the lower triangle, and leaves the reflectors below the subdiagonal.
template <class V>
void tridiagonalise(Matrix<V> a, V* taus, V* w) {
  for (int j = 0; j + 2 < a.rows; ++j) {
    const Matrix<V> rest = a.from(j + 1, j + 1);
    const Line<V> v = a.column(j, j + 1);
    const V tau = taus[j] = make_reflector(v, rest.rows), beside = v[0];
    v[0] = splat<V>(1);
    for (int i = 0; i < rest.rows; ++i) {  // w = rest @ v
      const V own = v[i];
      V sum = rest(i, i) * own;
      for (int k = 0; k < i; ++k) sum = fma(rest(i, k), v[k], sum), w[k] = fma(rest(i, k), own, w[k]);
      w[i] = sum;
    }
    V overlap{};
    for (int i = 0; i < rest.rows; ++i) overlap = fma(w[i] *= tau, v[i], overlap);
    for (int i = 0; i < rest.rows; ++i) {
      const V vi = v[i], wi = w[i] = fma(overlap * tau / -2, vi, w[i]);
      for (int k = 0; k <= i; ++k) rest(i, k) = fma(-vi, w[k], fma(-wi, v[k], rest(i, k)));
    }
    v[0] = beside;
  }
}

// The matrix with diagonal d and subdiagonal e, and the basis z in which it has that form.
template <class V>
struct Tridiagonal {
  int n;
  V *d, *e;
  Matrix<V> z;

  void reverse(Mask<V> mask) const {
    reverse_where(mask, d, n), reverse_where(mask, e, n - 1);
    for (int j = 0; j < n / 2; ++j) swap_where(mask, z.column(j), z.column(n - 1 - j), z.rows);
  }

  // The last row of the unreduced block that starts at row `top`.
  Mask<V> block_end(int top) const {
    Mask<V> end = Mask<V>{} + (n - 1);
    for (int i = n - 2; i >= top; --i) {
      const V limit = kEpsilon<V> * kEpsilon<V> * abs(d[i]) * abs(d[i + 1]) + kTiny<V>;
      end = e[i] * e[i] <= limit ? Mask<V>{} + i : end;
    }
    return end;
  }

  // A block of two rows has a closed form. The value of larger magnitude comes first.
  void solve_pair(Mask<V> active, int top, Mask<V> reversed) const {
    V a = d[top], c = d[top + 1];
    swap_where(reversed, a, c);
    const V b = e[top], sum = a + c, gap = a - c, radius = hypot(gap, b + b);
    V outer = (sum < 0 ? sum - radius : sum + radius) / 2;
    const auto a_leads = abs(a) > abs(c);
    V inner = (a_leads ? a : c) / outer * (a_leads ? c : a) - b / outer * b;
    inner = sum == 0 ? -outer : inner;
    const V ratio = -(b + b) / (gap < 0 ? gap - radius : gap + radius);
    const V major = 1 / sqrt(1 + ratio * ratio);
    V x = ratio * major, y = major;
    swap_where(abs(ratio) >= 1, x, y);
    const auto turns = (sum < 0) == (gap < 0);
    rotate(active, Rotation<V>{turns ? -y : x, turns ? x : y}.inverse_where(reversed), z, top);
    swap_where(reversed, outer, inner);
    d[top] = active ? outer : d[top], d[top + 1] = active ? inner : d[top + 1];
    e[top] = active ? V{} : b;
    e[top + 1] = active ? V{} : e[top + 1];
  }

  // Chases a bulge from each lane's row `end` up to row `top`.
  void sweep(Mask<V> active, int top, Mask<V> end) const {
    const V slope = (d[top + 1] - d[top]) / (2 * e[top]);
    const V offset = e[top] / (slope + times_sign(hypot(slope, splat<V>(1)), slope));
    Rotation<V> by{};
    V lead{}, moved{};
    for (int i = n - 2; i >= top; --i) {
      const auto inside = active & (end > i), starts = end == i + 1;
      if (!any(inside)) continue;
      lead = starts ? d[i + 1] - d[top] + offset : lead;
      moved = starts ? V{} : moved;
      const V bulge = starts ? e[i] : by.s * e[i], kept = starts ? e[i] : by.c * e[i];
      V length;
      by = givens(lead, bulge, length);
      e[i + 1] = inside ? (starts ? V{} : length) : e[i + 1];
      const V below = d[i + 1] - moved, mixed = (d[i] - below) * by.s + 2 * by.c * kept;
      moved = by.s * mixed;
      d[i + 1] = inside ? below + moved : d[i + 1];
      lead = by.c * mixed - kept;
      rotate(inside, {by.c, -by.s}, z, i);
    }
    d[top] = active ? d[top] - moved : d[top];
    e[top] = active ? lead : e[top];
  }

  // Returns the lanes that did not converge.
  Mask<V> diagonalise() const {
    // A graded matrix keeps its small values only if the sweeps start from its large end.
    const auto reversed = abs(d[n - 1]) < abs(d[0]);
    reverse(reversed);
    Mask<V> failed{};
    for (int top = 0; top + 1 < n; ++top) {
      Mask<V> pending = ~failed;
      for (int sweeps = 0; sweeps < kMostSweeps && any(pending); ++sweeps) {
        const auto end = block_end(top), is_pair = pending & (end == top + 1);
        if (any(is_pair)) solve_pair(is_pair, top, reversed);
        pending &= end > top + 1;
        if (any(pending)) sweep(pending, top, end);
      }
      failed |= pending;
    }
    reverse(reversed);
    return failed;
  }
};

template <class V>
uint32_t eigh(const Group& group) {
  Workspace<V> space(group);
  const int n = group.n;
  const bool wants_vectors = group.options[0], lower = group.options[1];
  const Matrix<V> given = space.read(0, n, n), a = lower ? given : given.reversed();
  auto failed = not_finite(given.data, n * n);
  const V unit = normalise(given.data, n * n, failed);
  V *const taus = space.take(n), *const d = space.take(n), *const e = space.take(n);
  tridiagonalise(a, taus, d);
  for (int i = 0; i < n; ++i) d[lower ? i : n - 1 - i] = a(i, i);
  for (int i = 0; i + 1 < n; ++i) e[lower ? i : n - 2 - i] = a(i + 1, i);
  e[n - 1] = V{};

  const Matrix<V> z = space.take(wants_vectors ? n : 0, n);
  if (wants_vectors) {
    set_identity(z);
    apply_reflectors(a.from(1, 0), taus, n - 2, (lower ? z : z.reversed()).from(1, 1), true);
  }
  failed |= Tridiagonal<V>{n, d, e, z}.diagonalise();
  sort_ascending({d, 1}, n, z, z.corner(0, 0));
  for (int i = 0; i < n; ++i) d[i] *= unit;
  write_vectors(space, 1, z);
  space.write(2, d, n);
  return bits_of(failed | not_finite(d, n));
}

}  // namespace
}  // namespace spile::lanes
