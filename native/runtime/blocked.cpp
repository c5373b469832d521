// LU and QR by panels of columns. One thread factors the next panel while the others apply the last
// one to the rest of the matrix.
#include "runtime/blocked.h"

namespace spile {
namespace {

constexpr int kLuPanel = 64, kLuStrip = 256, kLuTile = 512;

// Reflections are applied this many at a time, to strips of this many columns.
int reflections_per_block(int count) { return count < 512 ? 32 : 64; }
int strip_width(int columns) { return columns < 512 ? 64 : 128; }

// A product of reflections, as I - V F V*. Both arrays are transposed, which is how LAPACK has them.
template <class T>
struct BlockReflector {
  Matrix<T> v, factor;
  int length, count;

  // Takes the reflectors whose first element is at (first, first).
  void load(Reflectors<T> from, int first) const {
    const Matrix<T> corner = from.vectors.at(first, first);
    if (!from.in_rows) return transpose(corner.data, corner.stride, length, count, v.data, v.stride);
    for (int k = 0; k < count; ++k) std::copy_n(corner.at(k, 0).data, length, v.at(k, 0).data);
  }

  // Writes out the ones and zeros that LAPACK only implies.
  void complete() const {
    for (int k = 0; k < count; ++k) {
      *std::fill_n(v.at(k, 0).data, k, T{}) = 1;
      std::fill(factor.at(k, k + 1).data, factor.at(k, count).data, T{});
    }
  }

  // `scratch` has room for twice `count` rows of c.
  void apply(bool adjoint, int columns, Matrix<T> c, void* scratch) const {
    constexpr blas::Op kConjugate = kIsReal<T> ? blas::kPlain : blas::kConjugate;
    const Matrix<T> overlaps{static_cast<T*>(scratch), columns}, weights = overlaps.at(count, 0);
    blas::multiply<T>(count, columns, length, 1, kConjugate, v, blas::kPlain, c, 0, overlaps);
    blas::multiply<T>(count, columns, count, 1, adjoint ? kConjugate : blas::kTranspose, factor,
                      blas::kPlain, overlaps, 0, weights);
    blas::multiply<T>(length, columns, count, -1, blas::kTranspose, v, blas::kPlain, weights, 1, c);
  }
};

}  // namespace

template <class T>
bool copy(Tasks& tasks, int64_t m, int64_t n, Matrix<T> from, Matrix<T> to) {
  std::atomic<bool> is_finite = true;
  tasks.in_pieces(m, 16, kWorkPerMove * n, [&](int64_t first, int64_t rows) {
    int spoilt = 0;
    for (int64_t i = first; i < first + rows; ++i) {
      const T* const source = from.at(i, 0).data;
      T* const target = to.at(i, 0).data;
      for (int64_t j = 0; j < n; ++j) spoilt |= (target[j] = source[j]) - source[j] != T{};
    }
    if (spoilt) is_finite = false;
  });
  return is_finite;
}

template <class T>
void blocked_lu(Tasks& tasks, int m, int n, Matrix<T> given, Matrix<T> a, int* pivots) {
  const int rank = std::min(m, n), stride = padded_stride<T>(m);
  Scratch scope;
  T* const panel = tasks.allocate<T>(scope, int64_t{stride} * kLuPanel);
  copy(tasks, m, n, given, a);
  if (!tasks) return;
  // LAPACK wants the panel by columns. All threads wait for its factors, so all but the rows on
  // the diagonal are moved there and back by the tasks that update them.
  const auto into_panel = [&](int j, int row, int rows) {
    transpose(a.at(row, j).data, a.stride, rows, std::min(kLuPanel, rank - j), panel + row, stride);
  };
  const auto out_of_panel = [&](int j, int row, int rows) {
    transpose(panel + row, stride, std::min(kLuPanel, rank - j), rows, a.at(row, j).data, a.stride);
  };
  const auto factor_panel = [&](int j) {
    const int width = std::min(kLuPanel, rank - j);
    lapack<T, "getrf_work", "getrf_work", kColumnMajor>(m - j, width, panel + j, stride, pivots + j);
    out_of_panel(j, j, j + width == rank ? m - j : width);
    // NaN can mislead the search for a pivot.
    for (int i = j; i < j + width; ++i) pivots[i] = std::clamp(pivots[i] + j, i + 1, m);
  };

  into_panel(0, 0, m);
  factor_panel(0);
  for (int j = 0; j < rank && tasks; j += kLuPanel) {
    const int width = std::min(kLuPanel, rank - j), next = j + width;
    const auto swap_rows = [&](int first, int columns) {
      for (int i = j; i < next; ++i) {
        T *const own = a.at(i, first).data, *const other = a.at(pivots[i] - 1, first).data;
        if (own != other) std::swap_ranges(own, own + columns, other);
      }
    };
    const auto update = [&](int row, int rows, int column, int columns) {
      blas::multiply<T>(rows, columns, width, -1, blas::kPlain, a.at(row, j), blas::kPlain,
                        a.at(j, column), 1, a.at(row, column));
    };
    const int before = divide_up(j, kLuStrip), after = divide_up(n - next, kLuStrip);
    tasks.run(before + after, kChunkWork, 0, [&](int task, void*) {
      const int first = task < before ? task * kLuStrip : next + (task - before) * kLuStrip;
      const int columns = std::min(kLuStrip, (task < before ? j : n) - first);
      swap_rows(first, columns);
      if (task >= before) solve_unit_lower(width, columns, a.at(j, j), a.at(j, first));
    });
    if (next == rank) break;

    const int ahead = std::min(kLuPanel, rank - next), rest = next + ahead;
    tasks.in_pieces(m - next, kLuStrip, width * ahead, [&](int first, int rows) {
      out_of_panel(j, next + first, rows);
      update(next + first, rows, next, ahead);
      into_panel(next, next + first, rows);
    });
    const int down = divide_up(m - next, kLuTile), across = divide_up(n - rest, kLuTile);
    tasks.run(1 + down * across, kChunkWork, 0, [&](int task, void*) {
      if (task-- == 0) return factor_panel(next);
      const int row = next + task / across * kLuTile, column = rest + task % across * kLuTile;
      update(row, std::min(kLuTile, m - row), column, std::min(kLuTile, n - column));
    });
  }
}

template <class T>
void blocked_qr(Tasks& tasks, int m, int n, Matrix<T> a, T* taus) {
  const int rank = std::min(m, n), block = reflections_per_block(rank), strip = strip_width(n);
  const int stride = padded_stride<T>(m);
  const int64_t room = int64_t{stride + block} * block;
  Scratch scope;
  T* const space = tasks.allocate<T>(scope, 2 * room);  // For this panel and the next.
  if (!tasks) return;
  const auto panel_at = [&](int j) {
    T* const own = space + j / block % 2 * room;
    return BlockReflector<T>{{own + block * block, stride}, {own, block}, m - j, std::min(block, rank - j)};
  };
  const auto factor_panel = [&](int j) {
    const BlockReflector<T> panel = panel_at(j);
    panel.load({a, false, taus, m, rank}, j);
    lapack<T, "geqrt3_work", "geqrt3_work", kColumnMajor>(panel.length, panel.count, panel.v.data,
                                                          stride, panel.factor.data, block);
    transpose(panel.v.data, stride, panel.count, panel.length, a.at(j, j).data, a.stride);
    for (int k = 0; k < panel.count; ++k) taus[j + k] = *panel.factor.at(k, k).data;
    panel.complete();
  };

  factor_panel(0);
  for (int j = 0; j < rank && tasks; j += block) {
    const BlockReflector<T> panel = panel_at(j);
    const int next = j + panel.count, rest = std::min(next + block, n);
    if (next == n) break;
    const auto update = [&](int task, void* scratch) {
      const int first = task == 0 ? next : rest + (task - 1) * strip;
      panel.apply(true, task == 0 ? rest - next : std::min(strip, n - first), a.at(j, first), scratch);
      if (task == 0 && next < rank) factor_panel(next);
    };
    tasks.run(1 + divide_up(n - rest, strip), kChunkWork, 2 * block * strip * sizeof(T), update);
  }
}

template <class T>
void apply_reflectors(Tasks& tasks, Reflectors<T> reflectors, int columns, Matrix<T> c,
                      bool from_identity) {
  const int m = reflectors.length, block = reflections_per_block(reflectors.count);
  const int blocks = divide_up(reflectors.count, block), strip = strip_width(columns);
  const int stride = padded_stride<T>(m);
  const int64_t room = int64_t{stride + block} * block;
  Scratch scope;
  T* const space = tasks.allocate<T>(scope, blocks * room);
  const auto block_at = [&](int k) {
    T* const own = space + k * room;
    const int count = std::min(block, reflectors.count - k * block);
    return BlockReflector<T>{{own + block * block, stride}, {own, block}, m - k * block, count};
  };
  tasks.run(blocks, 4.0 * m * block * block, 0, [&](int k, void*) {
    const BlockReflector<T> own = block_at(k);
    own.load(reflectors, k * block);
    lapack<T, "larft_work", "larft_work", kColumnMajor>('F', 'C', own.length, own.count, own.v.data,
                                                        stride, reflectors.taus + k * block,
                                                        own.factor.data, block);
    own.complete();
  });

  const int strips = divide_up(columns, strip);
  tasks.run(strips, kChunkWork, 2 * block * strip * sizeof(T), [&](int task, void* scratch) {
    const int first = (strips - 1 - task) * strip, width = std::min(strip, columns - first);
    for (int i = 0; i < m && from_identity; ++i) {
      std::fill_n(c.at(i, first).data, width, T{});
      if (first <= i && i < first + width) *c.at(i, i).data = 1;
    }
    for (int k = blocks; k-- > 0;) {
      if (from_identity && k * block >= first + width) continue;  // These rows are still zero.
      block_at(k).apply(false, width, c.at(k * block, first), scratch);
    }
  });
}

#define SPILE_INSTANTIATE(T)                                              \
  template bool copy(Tasks&, int64_t, int64_t, Matrix<T>, Matrix<T>);     \
  template void blocked_lu(Tasks&, int, int, Matrix<T>, Matrix<T>, int*); \
  template void blocked_qr(Tasks&, int, int, Matrix<T>, T*);              \
  template void apply_reflectors(Tasks&, Reflectors<T>, int, Matrix<T>, bool);
SPILE_FOR_EACH_BLAS_TYPE(SPILE_INSTANTIATE)

}  // namespace spile
