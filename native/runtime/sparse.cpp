// The product of a sparse matrix with dense columns. No index is trusted: a negative one counts
// from the end, and an entry with any other that is out of range is skipped.
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/memory.h"
#include "runtime/routines.h"
#include "runtime/targets.h"

namespace spile {
namespace {

constexpr int64_t kRun = 512;         // Longer rows are summed in runs, which is more accurate.
constexpr int64_t kMostChunks = 256;  // Also how many rows are looked at to guess at their order.
constexpr int64_t kChunkEntries = 1 << 14, kLookAhead = 24;

// At least `size` for padding.
inline uint64_t position(int64_t index, int64_t size) {
  if (uint64_t(index) < uint64_t(size)) [[likely]] return index;
  return index + (size & (index >> 63));
}

// y[rows, width] = matrix[rows, inner] @ x[inner, width]. The indices of successive entries lie
// `kStep` apart: 2 in a list of coordinates, and 1 in compressed rows.
template <class T, class I, int kStep>
struct Product {
  const T* values;
  const I *row_of, *column_of;  // With compressed rows, one of the two is null.
  const I* starts;
  const T* x;
  T* y;
  int64_t entries, rows, inner, width;

  uint64_t row(int64_t entry) const { return position(row_of[entry * kStep], rows); }
  int64_t given_column(int64_t entry) const { return column_of[entry * kStep]; }
  uint64_t column(int64_t entry) const { return position(given_column(entry), inner); }
  int64_t start(int64_t line) const { return std::clamp<int64_t>(starts[line], 0, entries); }
  void clear(int64_t from, int64_t to) const { std::fill(y + from * width, y + to * width, T{}); }

  int64_t chunks() const {
    const double work = double(entries + rows) * divide_up(width, 4);
    return std::clamp<double>(work / kChunkEntries, 1, kMostChunks);
  }
};

// The sum of the entries from `e` on, while `belongs(e)`, times one column. Moves `e` past them.
template <class P, class Test>
auto sum_run(const P& p, int64_t& e, Test belongs) {
  std::remove_cvref_t<decltype(*p.y)> total = 0;
  for (; belongs(e); ++e) {
    const uint64_t column = p.column(e);
    if (column < uint64_t(p.inner)) [[likely]] total += p.values[e] * p.x[column];
  }
  return total;
}

// Adds entries of one row to its result, from `offset` on, with kWidth sums in registers at a time.
template <int64_t kWidth, class T, class I, int kStep>
void add_columns(const Product<T, I, kStep>& p, int64_t row, int64_t from, int64_t to,
                 int64_t offset = 0) {
  for (; offset + kWidth <= p.width; offset += kWidth) {
    T totals[kWidth] = {};
    for (int64_t e = from; e < to; ++e) {
      const uint64_t ahead = p.given_column(std::min(e + kLookAhead, p.entries - 1));
      const uintptr_t next = uintptr_t(p.x + offset) + ahead * p.width * sizeof(T);
      __builtin_prefetch(reinterpret_cast<const void*>(next));
      if (kWidth * sizeof(T) > 64) __builtin_prefetch(reinterpret_cast<const void*>(next + 64));
      const uint64_t column = p.column(e);
      if (column >= uint64_t(p.inner)) [[unlikely]] continue;
      const T *x = p.x + column * p.width + offset, value = p.values[e];
      for (int64_t k = 0; k < kWidth; ++k) totals[k] += value * x[k];
    }
    T* y = p.y + row * p.width + offset;
    for (int64_t k = 0; k < kWidth; ++k) y[k] += totals[k];
  }
  if constexpr (kWidth > 1) {
    if (offset < p.width) add_columns<kWidth / 2>(p, row, from, to, offset);
  }
}

template <class T, class I>
[[gnu::noinline]] T sum_long_row(const Product<T, I, 1>& p, int64_t e, int64_t last) {
  double total = 0;
  while (e < last) total += sum_run(p, e, [to = std::min(e + kRun, last)](int64_t k) { return k < to; });
  return total;
}

template <class T, class I>
[[gnu::noinline]] void rows_by_vector(const Product<T, I, 1>& shared, int64_t row, int64_t last_row) {
  const Product p = shared;  // A copy stays in registers.
  for (int64_t e = p.start(row), end = std::max(e, p.start(last_row)); row < last_row; ++row) {
    const int64_t last = std::min<int64_t>(p.starts[row + 1], end);
    if (last > e + kRun) [[unlikely]] {
      p.y[row] = sum_long_row(shared, std::exchange(e, last), last);
    } else {
      p.y[row] = sum_run(p, e, [last](int64_t k) { return k < last; });
    }
  }
}

template <class T, class I>
[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void rows_by_columns(const Product<T, I, 1> p, int64_t row, int64_t last_row) {
  for (int64_t e = p.start(row), end = p.start(last_row); row < last_row; ++row) {
    const char* ahead = reinterpret_cast<char*>(p.y + std::min(row + 8, last_row - 1) * p.width);
    __builtin_prefetch(ahead, 1);
    __builtin_prefetch(ahead + std::min<int64_t>(p.width * sizeof(T) - 1, 127), 1);
    p.clear(row, row + 1);
    for (const int64_t last = std::min<int64_t>(p.starts[row + 1], end); e < last;) {
      const int64_t from = std::exchange(e, std::min(e + kRun, last));
      add_columns<128 / sizeof(T)>(p, row, from, e);
    }
  }
}

// Cuts compressed lines into chunks of equal work. The cuts ascend even if `starts` does not.
template <class P>
std::array<int64_t, kMostChunks + 1> cut_lines(const P& p, int64_t lines, int64_t chunks) {
  std::array<int64_t, kMostChunks + 1> cuts;
  cuts[0] = 0, cuts[chunks] = lines;
  for (int64_t k = 1; k < chunks; ++k) {
    int64_t low = cuts[k - 1], high = lines;
    while (low < high) {
      const int64_t middle = std::midpoint(low, high);
      p.start(middle) + middle < (p.entries + lines) / chunks * k ? low = middle + 1 : high = middle;
    }
    cuts[k] = low;
  }
  return cuts;
}

// Adds those of some entries whose rows are in [low, high). True if it left out any but padding.
template <bool kIsVector, class T, class I>
[[gnu::flatten]] SPILE_FOR_EACH_TARGET
bool add_runs(const Product<T, I, 2> p, int64_t e, int64_t last, uint64_t low, uint64_t high) {
  bool has_strays = false;
  while (e < last) {
    for (const int64_t limit = std::min(e + kRun, last); e < limit;) {
      const int64_t from = e;
      const uint64_t row = p.row(e);
      const auto belongs = [&, given = p.row_of[2 * e]](int64_t k) {
        return k < limit && p.row_of[2 * k] == given;
      };
      if (row - low >= high - low) [[unlikely]] {
        has_strays |= row < uint64_t(p.rows);
        ++e;
      } else if constexpr (kIsVector) {
        p.y[row] += sum_run(p, e, belongs);
      } else {
        while (belongs(e)) ++e;
        add_columns<128 / sizeof(T)>(p, row, from, e);
      }
    }
  }
  return has_strays;
}

// Calls `body(row, column, value)` for one of `parts` shares of the entries, padding aside.
template <class T, class I, int kStep, class Body>
void visit(const Product<T, I, kStep> p, int64_t part, int64_t parts, Body body) {
  const auto offer = [&](int64_t e, uint64_t column) {
    const uint64_t row = p.row(e);
    if (row < uint64_t(p.rows) && column < uint64_t(p.inner)) body(row, column, p.values[e]);
  };
  if constexpr (kStep == 2) {
    const int64_t last = p.entries * (part + 1) / parts;
    for (int64_t e = p.entries * part / parts; e < last; ++e) offer(e, p.column(e));
  } else {
    const auto cuts = cut_lines(p, p.inner, parts);
    for (int64_t column = cuts[part], e = p.start(column); column < cuts[part + 1]; ++column) {
      for (const int64_t last = p.start(column + 1); e < last; ++e) offer(e, column);
    }
  }
}

template <class T, class I, int kStep>
[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void add_band(const Product<T, I, kStep> p, uint64_t low, uint64_t high) {
  p.clear(low, high);
  visit(p, 0, 1, [&](uint64_t row, uint64_t column, T value) {
    if (row - low >= high - low) return;
    T* __restrict y = p.y + row * p.width;
    const T* __restrict x = p.x + column * p.width;
    for (int64_t k = 0; k < p.width; ++k) y[k] += value * x[k];
  });
}

// For entries in no order of rows.
template <class T, class I, int kStep>
int32_t multiply_scattered(Context* context, const Product<T, I, kStep>& p) {
  if (p.width > 1) {  // Each thread reads all indices and owns a band of rows, so no sum is split.
    const int64_t bands = std::min<int64_t>({p.chunks(), thread_count(), p.width});
    return parallel_for(context, bands, 0, [&](int64_t k, void*) {
      add_band(p, p.rows * k / bands, p.rows * (k + 1) / bands);
    });
  }
  // Each share of the entries has sums of its own, as long as those cost less than the entries do.
  const auto wanted = std::clamp<int64_t>(std::min(p.entries / p.rows / 2, p.chunks()), 1, 32);
  const int64_t parts = std::bit_floor(uint64_t(wanted));
  Scratch scratch;
  double* sums = scratch.array<double>(parts * p.rows);
  if (!sums) return kOutOfMemory;
  const int32_t status = parallel_for(context, parts, 0, [&](int64_t part, void*) {
    double* own = sums + part * p.rows;
    std::fill_n(own, p.rows, 0.0);
    visit(p, part, parts,
          [own, x = p.x](uint64_t row, uint64_t column, T value) { own[row] += value * x[column]; });
  });
  if (status) return status;
  return parallel_for(context, divide_up(p.rows, kChunkEntries), 0, [&](int64_t chunk, void*) {
    const int64_t first = chunk * kChunkEntries, last = std::min(first + kChunkEntries, p.rows);
    for (int64_t part = 1; part < parts; ++part) {
      for (int64_t row = first; row < last; ++row) sums[row] += sums[part * p.rows + row];
    }
    std::copy(sums + first, sums + last, p.y + first);
  });
}

template <class T, class I>
int32_t multiply(Context* context, const Product<T, I, 1>& p) {
  if (p.row_of) return multiply_scattered(context, p);
  const int64_t chunks = p.chunks();
  const auto cuts = cut_lines(p, p.rows, chunks);
  return parallel_for(context, chunks, 0, [&](int64_t k, void*) {
    p.width == 1 ? rows_by_vector(p, cuts[k], cuts[k + 1]) : rows_by_columns(p, cuts[k], cuts[k + 1]);
  });
}

// Coordinates are usually in order of rows, and a sample says whether these seem to be. Then each
// chunk of entries owns a range of rows. Any entry that lies outside it is added afterwards.
template <class T, class I>
int32_t multiply(Context* context, const Product<T, I, 2>& p) {
  const auto row_at = [&](int64_t e) {
    return e < p.entries ? std::min<uint64_t>(p.row(e), p.rows) : p.rows;
  };
  const int64_t samples = std::min(kMostChunks, p.entries / 16), chunks = p.chunks();
  for (int64_t k = 1; k < samples; ++k) {
    const int64_t e = p.entries * k / samples;
    if (row_at(e - 1) > row_at(e) || row_at(p.entries * (k - 1) / samples) > row_at(e)) {
      return multiply_scattered(context, p);
    }
  }
  std::array<int64_t, kMostChunks + 1> firsts, rows;
  std::array<bool, kMostChunks> has_strays;
  firsts[0] = rows[0] = 0;
  for (int64_t k = 1; k <= chunks; ++k) {
    int64_t e = std::max(p.entries * k / chunks, firsts[k - 1]);
    while (e && row_at(e) < uint64_t(p.rows) && row_at(e) == row_at(e - 1)) ++e;
    firsts[k] = e, rows[k] = std::max<int64_t>(row_at(e), rows[k - 1]);
  }
  const auto add = [&](int64_t k, int64_t low, int64_t high) {
    return p.width == 1 ? add_runs<true>(p, firsts[k], firsts[k + 1], low, high)
                        : add_runs<false>(p, firsts[k], firsts[k + 1], low, high);
  };
  const int32_t status = parallel_for(context, chunks, 0, [&](int64_t k, void*) {
    p.clear(rows[k], rows[k + 1]);
    has_strays[k] = add(k, rows[k], rows[k + 1]);
  });
  for (int64_t k = 0; k < chunks && !status; ++k) {
    if (!has_strays[k]) continue;
    add(k, 0, rows[k]);
    add(k, rows[k + 1], p.rows);
  }
  return status;
}

struct Parameters {
  int64_t value_bytes, index_bytes, is_compressed, is_transposed, entries, rows, inner, width;
  int64_t batch, value_batch, index_batch, x_batch;
};

template <class T, class I, int kStep>
int32_t multiply_batch(Context* context, void** buffers, const Parameters& n) {
  constexpr int kX = kStep == 1 ? 3 : 2;
  const auto one = [&](int64_t b) {
    const I* indices = static_cast<const I*>(buffers[1]) + b % n.index_batch * n.entries * kStep;
    Product<T, I, kStep> p{static_cast<const T*>(buffers[0]) + b % n.value_batch * n.entries,
                           kStep == 2 ? indices : nullptr,
                           indices + (kStep - 1),
                           nullptr,
                           static_cast<const T*>(buffers[kX]) + b % n.x_batch * n.inner * n.width,
                           static_cast<T*>(buffers[kX + 1]) + b * n.rows * n.width,
                           n.entries, n.rows, n.inner, n.width};
    if (n.is_transposed) std::swap(p.row_of, p.column_of);
    if (kStep == 1) {
      const int64_t lines = n.is_transposed ? n.inner : n.rows;
      p.starts = static_cast<const I*>(buffers[2]) + b % n.index_batch * (lines + 1);
    }
    return multiply(context, p);
  };
  const double work = double(n.entries + n.rows) * divide_up(n.width, 4) * kChunkWork / kChunkEntries;
  std::atomic<int32_t> failure = kOk;
  const auto task = [&](int64_t b, void*) {
    if (const int32_t status = one(b)) failure = status;
  };
  if (n.batch > 1 && (work < 4 * kChunkWork || n.batch >= thread_count())) {
    if (const int32_t status = for_each_task(context, n.batch, work, 0, task)) return status;
  } else {
    for (int64_t b = 0; b < n.batch; ++b) task(b, nullptr);
  }
  return failure;
}

template <class T, class I>
int32_t by_format(Context* context, void** buffers, const Parameters& n) {
  return (n.is_compressed ? multiply_batch<T, I, 1> : multiply_batch<T, I, 2>)(context, buffers, n);
}

template <class T>
int32_t by_index(Context* context, void** buffers, const Parameters& n) {
  return (n.index_bytes == 4 ? by_format<T, int32_t> : by_format<T, int64_t>)(context, buffers, n);
}

}  // namespace

int32_t sparse_product(Context* context, void** buffers, const int64_t* parameters) {
  Parameters n;
  std::memcpy(&n, parameters, sizeof n);
  if (!n.rows || !n.width) return kOk;
  return (n.value_bytes == 4 ? by_index<float> : by_index<double>)(context, buffers, n);
}

}  // namespace spile
