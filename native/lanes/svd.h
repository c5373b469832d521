// Singular values: Householder's reduction to a bidiagonal matrix, and then Demmel and Kahan's QR
// sweeps, which keep its small values accurate. As in eigh.h, the choices are LAPACK's.
#pragma once

#include "lanes/rotations.h"

namespace spile::lanes {
namespace {

// The matrix with diagonal d and superdiagonal e, between the bases u and v.
template <class V>
struct Bidiagonal {
  using T = Scalar<V>;
  // An element beside the diagonal is dropped when it is this small, relative to the values.
  static constexpr T kTolerance = (kIsSingle<V> ? 10 : 98.7) * kEpsilon<V>;

  int n;
  V *d, *e;
  Matrix<V> u, v;

  // Transposes about the other diagonal.
  void reverse(Mask<V> mask) const {
    reverse_where(mask, d, n), reverse_where(mask, e, n - 1);
    for (int j = 0; j < n; ++j) swap_where(mask, u.column(j), v.column(n - 1 - j), u.rows);
  }

  // For when e holds the subdiagonal.
  void make_upper() const {
    for (int i = 0; i + 1 < n; ++i) {
      const auto by = givens(d[i], e[i], d[i]);
      e[i] = by.s * d[i + 1], d[i + 1] *= by.c;
      rotate(~Mask<V>{}, by, u, i);
    }
  }

  // A step of the recurrence whose least term estimates the smallest singular value.
  V next_bound(V bound, int i) const {
    return bound == 0 ? bound : abs(d[i + 1]) * (bound / (bound + abs(e[i])));
  }

  V negligible() const {
    V bound = abs(d[0]), least = bound;
    for (int i = 0; i + 1 < n; ++i) least = min(least, bound = next_bound(bound, i));
    return max(kTolerance * least / sqrt(splat<V>(n)), splat<V>(6 * n * n * kTiny<V>));
  }

  // A block of two rows has a closed form, which is arranged so that nothing cancels.
  void solve_pair(Mask<V> active, int top, Mask<V> reversed) const {
    const V one = splat<V>(1), g = e[top];
    V first = d[top], second = d[top + 1];
    swap_where(reversed, first, second);
    const auto swapped = abs(second) > abs(first), g_leads = abs(g) > max(abs(first), abs(second));
    const V f = swapped ? second : first, h = swapped ? first : second;
    const V gap = (abs(f) - abs(h)) / abs(f), slope = g / f, rest = 2 - gap;
    const V far = sqrt(rest * rest + slope * slope), near = hypot(gap, slope);
    const V growth = (far + near) / 2;
    const V tangent = (slope / (far + rest) + slope / (near + gap)) * (1 + growth);
    const V length = sqrt(tangent * tangent + 4);
    const auto g_dwarfs = abs(f) < abs(g) * kEpsilon<V>;
    Rotation<V> right{g_dwarfs ? f / g : 2 / length, g_dwarfs ? one : tangent / length};
    Rotation<V> left{g_dwarfs ? one : (right.c + right.s * slope) / growth,
                     g_dwarfs ? h / g : h / f * right.s / growth};
    V large = g_dwarfs ? abs(g) : abs(f) * growth;
    V small = g_dwarfs ? abs(f / g * h) : abs(h) / growth;
    swap_where(swapped, left.c, right.s), swap_where(swapped, left.s, right.c);

    // The signs follow from how the largest element is transformed.
    const V sign = times_sign(times_sign(g_leads ? g : f, g_leads | swapped ? right.s : right.c),
                              swapped & ~g_leads ? left.s : left.c);
    large = times_sign(large, sign), small = times_sign(times_sign(times_sign(small, sign), f), h);
    swap_where(reversed, left.c, right.c), swap_where(reversed, left.s, right.s);
    swap_where(reversed, large, small);
    rotate(active, left.inverse_where(reversed), u, top);
    rotate(active, right.inverse_where(reversed), v, top);
    d[top] = active ? large : d[top], d[top + 1] = active ? small : d[top + 1];
    e[top] = active ? V{} : g;
  }

  // Chases a bulge from each lane's row `top` down to row `end`.
  void sweep(Mask<V> active, Mask<V> top, int end, V shift) const {
    V lead{}, bulge{}, length;
    for (int i = 0; i < end; ++i) {
      const auto inside = active & (top <= i), starts = top == i;
      if (!any(inside)) continue;
      if (any(starts)) {
        lead = starts ? (abs(d[i]) - shift) * (times_sign(splat<V>(1), d[i]) + shift / d[i]) : lead;
        bulge = starts ? e[i] : bulge;
      }
      const auto right = givens(lead, bulge, length);
      if (i > 0) e[i - 1] = inside & ~starts ? length : e[i - 1];
      const V beside = right.c * e[i] - right.s * d[i], next = right.c * d[i + 1];
      const auto left = givens(right.c * d[i] + right.s * e[i], right.s * d[i + 1], length);
      d[i] = inside ? length : d[i];
      d[i + 1] = inside ? left.c * next - left.s * beside : d[i + 1];
      lead = left.c * beside + left.s * next;
      if (i + 1 < end) bulge = left.s * e[i + 1], e[i + 1] = inside ? left.c * e[i + 1] : e[i + 1];
      rotate(inside, left, u, i), rotate(inside, right, v, i);
    }
    e[end - 1] = active ? lead : e[end - 1];
  }

  // Without a shift there is no subtraction, so every element keeps its relative accuracy.
  void sweep_unshifted(Mask<V> active, Mask<V> top, int end) const {
    Rotation<V> left{}, right{};
    for (int i = 0; i < end; ++i) {
      const auto inside = active & (top <= i), starts = top == i;
      if (!any(inside)) continue;
      V length;
      right = givens(starts ? d[i] : d[i] * right.c, e[i], length);
      if (i > 0) e[i - 1] = inside & ~starts ? left.s * length : e[i - 1];
      left = givens(starts ? length : left.c * length, d[i + 1] * right.s, length);
      d[i] = inside ? length : d[i];
      rotate(inside, left, u, i), rotate(inside, right, v, i);
    }
    const V last = d[end] * right.c;
    d[end] = active ? last * left.c : d[end], e[end - 1] = active ? last * left.s : e[end - 1];
  }

  // Splits the block where it can, and otherwise sweeps it.
  void improve(Mask<V> active, Mask<V> top, int end) const {
    auto splits = active & (abs(e[end - 1]) <= kTolerance * abs(d[end]));
    e[end - 1] = splits ? V{} : e[end - 1];
    V bound{}, least{}, first{}, largest = abs(d[end]);
    for (int i = 0; i < end && any(active & ~splits); ++i) {
      const auto inside = active & ~splits & (top <= i), starts = top == i;
      first = starts ? abs(d[i]) : first;
      bound = starts ? first : bound, least = starts ? first : least;
      largest = inside ? max(largest, max(abs(d[i]), abs(e[i]))) : largest;
      const auto is_small = inside & (abs(e[i]) <= kTolerance * bound);
      e[i] = is_small ? V{} : e[i], splits |= is_small;
      least = min(least, bound = next_bound(bound, i));
    }
    if (!any(active &= ~splits)) return;
    const V f = abs(d[end - 1]), h = abs(d[end]);  // The shift is the last pair's smaller value.
    const V shift = 2 * f / (hypot(f + h, e[end - 1]) + hypot(f - h, e[end - 1])) * h;
    const V ratio = shift / first;
    const auto shifted = active & (n * kTolerance * least > kEpsilon<V> * largest) &
                         (ratio * ratio >= kEpsilon<V>);
    if (any(shifted)) sweep(shifted, top, end, shift);
    if (any(active & ~shifted)) sweep_unshifted(active & ~shifted, top, end);
  }

  // Leaves the singular values in d, descending. Returns the lanes that did not converge.
  Mask<V> diagonalise() const {
    const V threshold = negligible();
    const auto reversed = abs(d[0]) < abs(d[n - 1]);
    reverse(reversed);
    Mask<V> failed{};
    for (int end = n - 1; end > 0; --end) {
      Mask<V> pending = ~failed;
      for (int sweeps = 0; sweeps < kMostSweeps && any(pending); ++sweeps) {
        Mask<V> top{};
        for (int i = 0; i < end; ++i) top = abs(e[i]) <= threshold ? Mask<V>{} + (i + 1) : top;
        const auto is_pair = pending & (top == end - 1);
        if (any(is_pair)) solve_pair(is_pair, end - 1, reversed);
        pending &= top < end - 1;
        if (any(pending)) improve(pending, top, end);
      }
      failed |= pending;
    }
    reverse(reversed);
    const Matrix<V> signed_side = n == 1 ? u : v;
    for (int j = 0; j < n; ++j) {
      for (int i = 0; i < v.rows; ++i) signed_side(i, j) = times_sign(signed_side(i, j), d[j]);
      d[j] = -abs(d[j]);
    }
    sort_ascending({d, 1}, n, u, v);
    for (int j = 0; j < n; ++j) d[j] = -d[j];
    return failed;
  }
};

// a = u @ diag(values) @ v', where u and v start as identities, or have no rows if not wanted.
template <class V>
[[gnu::noinline]] Mask<V> decompose(Workspace<V>& space, Matrix<V> a, V* values, Matrix<V> u,
                                    Matrix<V> v) {
  const bool is_wide = a.rows < a.columns, wants_vectors = u.rows > 0;
  const Matrix<V> tall = is_wide ? a.transposed() : a;
  const Matrix<V> long_side = is_wide ? v : u, short_side = is_wide ? u : v;
  const int n = tall.columns;
  V* const taus = space.take(n);
  Mask<V> failed;
  if (tall.rows > n && tall.rows >= n * 11 / 6) {  // Then it pays to start with a QR factorisation.
    const Matrix<V> r = space.take(n, n);
    for (int j = 0; j < n; ++j) {
      taus[j] = eliminate_column(tall.from(j, j));
      for (int k = 0; k < n; ++k) r(j, k) = k < j ? V{} : tall(j, k);
    }
    failed = decompose(space, is_wide ? r.transposed() : r, values, u.corner(n * wants_vectors, n),
                       v.corner(n * wants_vectors, n));
  } else {
    V *const beside = space.take(n), *const row_taus = space.take(n);
    for (int j = 0; j < n; ++j) {
      taus[j] = eliminate_column(tall.from(j, j)), values[j] = tall(j, j);
      if (j + 1 == n) break;
      row_taus[j] = eliminate_column(tall.from(j, j + 1).transposed()), beside[j] = tall(j, j + 1);
    }
    const Bidiagonal<V> b{n, values, beside, u.corner(n * wants_vectors, n),
                          v.corner(n * wants_vectors, n)};
    if (is_wide) b.make_upper();
    failed = b.diagonalise();
    if (wants_vectors) {
      apply_reflectors(tall.from(0, 1).transposed(), row_taus, n - 2, short_side.from(1, 0));
    }
  }
  if (wants_vectors) apply_reflectors(tall, taus, min(n, tall.rows - 1), long_side);
  return failed;
}

template <class V>
uint32_t svd(const Group& group) {
  Workspace<V> space(group);
  const int m = group.m, n = group.n, rank = min(m, n);
  const int columns = group.options[0], rows = group.options[1];
  const Matrix<V> a = space.read(0, m, n);
  auto failed = not_finite(a.data, m * n);
  const V unit = normalise(a.data, m * n, failed);
  V* const values = space.take(rank);
  const Matrix<V> u = space.take(columns ? m : 0, columns), vh = space.take(rows, rows ? n : 0);
  set_identity(u), set_identity(vh);
  failed |= decompose(space, a, values, u, vh.transposed());
  for (int j = 0; j < rank; ++j) values[j] *= unit;
  space.write(1, values, rank);
  write_vectors(space, 2, u), write_vectors(space, 3, vh);
  return bits_of(failed | not_finite(values, rank));
}

}  // namespace
}  // namespace spile::lanes
