#include "products/product.h"

#include <utility>

#include "products/lanes.h"

namespace {

constexpr int kMostRows = 8;  // Each takes a register for its address.
constexpr int64_t kShortestRun = 256, kLongSum = 128;
constexpr int kMostVectors = kRegisters == 32 ? 4 : 3;

// The sums, a row of the right operand and one number of the left must fit in the registers.
constexpr int most_rows(int vectors) {
  const int fitting = (kRegisters - 1 - vectors) / vectors;
  return fitting < kMostRows ? fitting : kMostRows;
}

// A few adjacent vectors of the result's columns, over all of its rows.
template <class T>
struct Strip {
  const T* left;
  const T* right;
  T* result;
  int64_t depth, left_row, left_term, right_term, result_row;
  int lanes_in_last;
  bool adds;
};

// Makes `count` blocks of rows, from `row` on. A block's sums stay in registers.
template <class T, int Vectors, bool IsRagged, int Rows>
void run_blocks(const Strip<T>& strip, int64_t row, int64_t count) {
  using L = Lanes<T>;
  using Vector = typename L::Vector;
  const auto mask = L::first(strip.lanes_in_last);
  const auto load = [&](const T* start, int v) {
    const T* address = start + v * L::kCount;
    return IsRagged && v == Vectors - 1 ? L::load(address, mask) : L::load(address);
  };
  const int64_t left_row = strip.left_row, left_term = strip.left_term;
  const int64_t right_term = strip.right_term, result_row = strip.result_row;

  for (; count > 0; --count, row += Rows) {
    const T *left = strip.left + row * left_row, *right = strip.right;
    Vector sums[Rows][Vectors] = {};
    const auto add_term = [&]() __attribute__((always_inline)) {
      Vector ys[Vectors];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) ys[v] = load(right, v);
      __builtin_prefetch(right + 2 * Vectors * L::kCount);  // Of a strip to come.
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const T x = left[r * left_row];
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[r][v] = L::multiply_add(x, ys[v], sums[r][v]);
      }
      left += left_term, right += right_term;
    };

    T* result = strip.result + row * result_row;
    int64_t terms = strip.depth;
    if (terms >= kLongSum) {
      // The result of a large product is out of cache, and arrives while the sums are made.
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const char* start = reinterpret_cast<const char*>(result + r * result_row);
        constexpr int kBytes = Vectors * SPILE_VECTOR_BYTES;
#pragma GCC unroll 8
        for (int byte = 0; byte < kBytes; byte += 64) __builtin_prefetch(start + byte, 1);
        __builtin_prefetch(start + kBytes - 1, 1);
      }
      // Only the block that does most of a large product is worth the code.
      if constexpr (Vectors == kMostVectors && Rows == most_rows(Vectors) && !IsRagged) {
        for (; terms >= 4; terms -= 4) add_term(), add_term(), add_term(), add_term();
      }
    }
    for (; terms > 0; --terms) add_term();

    if (strip.adds) {  // All loads come first: one that meets a masked store would wait for it.
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) sums[r][v] += load(result + r * result_row, v);
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r, result += result_row) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        if (IsRagged && v == Vectors - 1) {
          L::store(result + v * L::kCount, sums[r][v], mask);
        } else {
          L::store(result + v * L::kCount, sums[r][v]);
        }
      }
    }
  }
}

// The blocks differ by at most one row, since a short one would wait on its few sums.
template <class T, int Vectors, bool IsRagged, int... Shorter>
void run_rows(const Strip<T>& strip, int64_t rows, std::integer_sequence<int, Shorter...>) {
  static constexpr void (*kByHeight[])(const Strip<T>&, int64_t, int64_t) = {
      nullptr, run_blocks<T, Vectors, IsRagged, Shorter + 1>...};
  constexpr int64_t kTallest = sizeof...(Shorter);
  const int64_t blocks = (rows + kTallest - 1) / kTallest;
  const int64_t height = rows / blocks, taller = rows % blocks;
  if (taller) kByHeight[height + 1](strip, 0, taller);
  kByHeight[height](strip, taller * (height + 1), blocks - taller);
}

template <class T, int Vectors = kMostVectors>
void run_strip(const Strip<T>& strip, int64_t rows, int vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return run_strip<T, Vectors - 1>(strip, rows, vectors);
  }
  constexpr auto kHeights = std::make_integer_sequence<int, most_rows(Vectors)>();
  if (strip.lanes_in_last == Lanes<T>::kCount) {
    run_rows<T, Vectors, false>(strip, rows, kHeights);
  } else {
    run_rows<T, Vectors, true>(strip, rows, kHeights);
  }
}

// The error of a chain of multiply-adds grows with its length, so a long sum is cut into runs:
// about as many as each has terms.
template <class T>
void sum_in_runs(Strip<T> strip, int64_t rows, int vectors) {
  int64_t pending = strip.depth, length = kShortestRun;
  while (length * length < pending) length *= 2;
  do {
    strip.depth = pending < 2 * length ? pending : length;
    run_strip(strip, rows, vectors);
    strip.left += strip.depth * strip.left_term, strip.right += strip.depth * strip.right_term;
    strip.adds = true;
  } while ((pending -= strip.depth) > 0);
}

// One strip of the right operand serves all the rows while it is in cache.
template <class T>
void multiply(Strip<T> strip, int64_t rows, int64_t columns, int64_t panel, int64_t right_panel) {
  constexpr int64_t kLanes = Lanes<T>::kCount;
  for (const T* right = strip.right; rows > 0 && columns > 0; right += right_panel) {
    int64_t pending = columns < panel ? columns : panel;
    columns -= pending;
    strip.right = right;
    while (pending > 0) {
      const int64_t wanted = (pending + kLanes - 1) / kLanes;
      const int64_t strips = (wanted + kMostVectors - 1) / kMostVectors;
      const int64_t vectors = strips == 1 ? wanted : (wanted + strips - 1) / strips;
      const int64_t taken = strips == 1 ? pending : vectors * kLanes;
      strip.lanes_in_last = taken - (vectors - 1) * kLanes;
      sum_in_runs(strip, rows, vectors);
      strip.right += taken, strip.result += taken, pending -= taken;
    }
  }
}

}  // namespace

#define SPILE_JOIN(start, bytes) start##bytes
#define SPILE_DEFINE_PRODUCT(start, bytes, T)                                                    \
  SPILE_PRODUCT(SPILE_JOIN(start, bytes), T) {                                                   \
    multiply<T>(                                                                                 \
        {left, right, result, depth, left_row, left_term, right_term, result_row, 0, adds != 0}, \
        rows, columns, panel, right_panel);                                                      \
  }

SPILE_DEFINE_PRODUCT(spile_product_f32_, SPILE_VECTOR_BYTES, float)
SPILE_DEFINE_PRODUCT(spile_product_f64_, SPILE_VECTOR_BYTES, double)
