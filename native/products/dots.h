// A few rows times the transpose of a large matrix, whose terms are adjacent in memory.
//
// Transposing that would cost more than the product, so here the vectors run along the terms, and
// their lanes are added at the end. For tile.cpp.
#pragma once

#include "products/packing.h"

namespace {

constexpr int kDotRows = 4, kDotLines = kRegisters == 32 ? 6 : 3;

template <class T, int Count>
T add_lanes(typename VectorOf<T, Count>::Type x) {
  if constexpr (Count == 2) {
    return x[0] + x[1];
  } else {
    typename VectorOf<T, Count / 2>::Type halves[2];
    __builtin_memcpy(halves, &x, sizeof x);
    return add_lanes<T, Count / 2>(halves[0] + halves[1]);
  }
}

// `Rows` rows of `left`, which are padded with zeros, times the first lines of `right`. Meanwhile
// it fetches the lines that follow, from `ahead` on and at `pace` sixteenths of its own speed.
template <class Reader, int Rows, class T = typename Reader::Word>
void dot_block(const T* left, int64_t left_row, const Lines<Reader>& right, int64_t ahead,
               int64_t pace, T* result, int64_t result_row, bool adds) {
  using L = Lanes<T>;
  const typename Reader::Stored* lines[kDotLines];
#pragma GCC unroll 8
  for (int c = 0; c < kDotLines; ++c) lines[c] = right.data + least(c, right.count - 1) * right.stride;
  ahead += kDotLines * right.stride;
  typename L::Vector sums[Rows][kDotLines] = {};
  const auto add_terms = [&](int64_t k, auto read) __attribute__((always_inline)) {
    typename L::Vector ys[kDotLines];
#pragma GCC unroll 8
    for (int c = 0; c < kDotLines; ++c) ys[c] = read(c);
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      const auto x = L::load(left + r * left_row + k);
#pragma GCC unroll 8
      for (int c = 0; c < kDotLines; ++c) sums[r][c] = L::multiply_lanes(x, ys[c], sums[r][c]);
    }
  };
  const int64_t whole = right.length / L::kCount * L::kCount;
  typename L::Vector tails[kDotLines];
  for (int c = 0; whole < right.length && c < kDotLines; ++c) {
    tails[c] = Reader::load(lines[c] + whole, right.length - whole);
  }
  for (int64_t k = 0; k < whole; k += L::kCount, ahead += pace * L::kCount / 16) {
    add_terms(k, [&](int c) {
      __builtin_prefetch(lines[c] + ahead, 0, 2);
      return Reader::load(lines[c] + k, L::kCount);
    });
  }
  if (whole < right.length) add_terms(whole, [&](int c) { return tails[c]; });
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r, result += result_row) {
#pragma GCC unroll 8
    for (int c = 0; c < kDotLines; ++c) {
      const T sum = add_lanes<T, L::kCount>(sums[r][c]);
      if (c < right.count) result[c] = adds ? result[c] + sum : sum;
    }
  }
}

template <class Reader, class T = typename Reader::Word>
void multiply_by_dots(const spile::ProductTile& tile, char* scratch) {
  static constexpr decltype(&dot_block<Reader, 1>) kByHeight[] = {
      dot_block<Reader, 1>, dot_block<Reader, 2>, dot_block<Reader, 3>, dot_block<Reader, 4>};
  constexpr int64_t kTerms = 4096 / sizeof(T);  // Lines of these stay in the first cache.
  const int64_t passes = (tile.rows + kDotRows - 1) / kDotRows;
  for (int64_t term = 0; term < tile.depth; term += kTerms) {
    const int64_t terms = least(kTerms, tile.depth - term);
    const int64_t width = rounded_up(terms, Lanes<T>::kCount);
    const Packed<T> left{reinterpret_cast<T*>(scratch), tile.rows, terms, width};
    pack(from(tile.left, 0, term), left);
    for (int64_t column = 0; column < tile.columns; column += kDotLines) {
      const auto right = lines_of<Reader>(from(tile.right, term, column), terms, tile.columns - column);
      for (int64_t pass = 0, row = 0; pass < passes; ++pass, row += kDotRows) {
        T* result = reinterpret_cast<T*>(tile.result) + row * tile.result_row + column;
        kByHeight[least(tile.rows - row, kDotRows) - 1](
            left.data + row * width, width, right, pass * terms / passes, 16 / passes, result,
            tile.result_row, term > 0);
      }
    }
  }
}

}  // namespace
