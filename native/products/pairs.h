// A kernel for int8 without VNNI: each 32-bit word holds two terms as int16, which one instruction
// multiplies and adds. That is twice the rate of float32.
//
// For tile.cpp, with 32-byte vectors on x86-64. Both operands must have adjacent columns.
#pragma once

#include <immintrin.h>

#include "products/packing.h"

namespace {

// A row of the left operand: the terms of a word are neighbours.
struct PairsAlong {
  using Word = uint32_t;
  const int8_t* data;
  int64_t stride, length;

  Words load(int64_t line, int64_t start) const {
    const auto bytes = load_some<int8_t, 2 * kWords>(data + line * stride + 2 * start, length - 2 * start);
    return Words(_mm256_cvtepi8_epi16(__m128i(bytes)));
  }
  void prefetch(int64_t line, int64_t start) const {
    __builtin_prefetch(data + line * stride + 2 * start, 0, 2);
  }
};

// Two rows of the right operand: a word has a term from each.
struct PairsAcross {
  using Word = uint32_t;
  const int8_t* data;
  int64_t stride, count, length;

  Words load(int64_t line, int64_t start) const {
    const int8_t* first = data + 2 * line * stride + start;
    const Words low = load_widened(first, length - start) & 0xffff;
    return 2 * line + 1 < count ? low | load_widened(first + stride, length - start) << 16 : low;
  }
  void prefetch(int64_t line, int64_t start) const {
    __builtin_prefetch(data + (2 * line + start / kWords % 2) * stride + start, 0, 2);
  }
};

constexpr int kPairVectors = 2;

// `right` is one panel. The result has `columns` from there on.
template <int Rows>
void pairs_block(const Packed<uint32_t>& left, int64_t row, const uint32_t* right, int32_t* result,
                 int64_t result_row, int64_t columns, bool adds) {
  const uint32_t* terms = left.data + row * left.panel;
  Words sums[Rows][kPairVectors] = {};
  for (int64_t k = 0, step = left.panel; k < left.columns; ++k, right += kPairVectors * kWords) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const __m256i x = _mm256_set1_epi32(terms[r * step + k]);
#pragma GCC unroll 4
      for (int v = 0; v < kPairVectors; ++v) {
        sums[r][v] += Words(_mm256_madd_epi16(x, __m256i(Lanes<uint32_t>::load(right + v * kWords))));
      }
    }
  }
  uint32_t block[Rows][kPairVectors * kWords];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kPairVectors; ++v) Lanes<uint32_t>::store(block[r] + v * kWords, sums[r][v]);
  }
  const int64_t width = least(columns, kPairVectors * kWords);
  for (int r = 0; r < Rows; ++r, result += result_row) {
    for (int64_t c = 0; c < width; ++c) result[c] = uint32_t(adds ? result[c] : 0) + block[r][c];
  }
}

struct Pairs {
  using Word = uint32_t;
  using Sum = int32_t;
  static constexpr int kTerms = 2, kPanel = kPairVectors * kWords, kRows = 48;

  bool pack_left(const Factor& x, int64_t, int64_t terms, Packed<Word>& to) {
    copy_lines(PairsAlong{reinterpret_cast<const int8_t*>(x.data), x.row, terms}, to);
    return true;
  }
  bool pack_right(const Factor& x, int64_t terms, int64_t columns, Packed<Word>& to) {
    to.columns = rounded_up(columns, kPanel);
    copy_lines(PairsAcross{reinterpret_cast<const int8_t*>(x.data), x.row, terms, columns}, to);
    return true;
  }
  void multiply(const Packed<Word>& left, const Packed<Word>& right, Sum* result,
                int64_t result_row, int64_t rows, int64_t columns, bool adds) {
    static constexpr decltype(&pairs_block<1>) kByHeight[] = {pairs_block<1>, pairs_block<2>,
                                                              pairs_block<3>, pairs_block<4>};
    for (int64_t column = 0; column < columns; column += kPanel) {
      const Word* panel = right.data + column / kPanel * right.panel_step();
      for (int64_t row = 0, height; row < rows; row += height) {
        height = least(rows - row, 4);
        kByHeight[height - 1](left, row, panel, result + row * result_row + column, result_row,
                              columns - column, adds);
      }
    }
  }
};

}  // namespace
