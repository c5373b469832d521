// Kernels for the instructions that multiply several narrow terms in each 32-bit word: four of int8
// or two of bfloat16. AVX-512 takes a vector of words at a time, and AMX a 16 by 16 matrix.
//
// For tile.cpp, with 64-byte vectors on x86-64.
#pragma once

#include <cpuid.h>
#include <immintrin.h>
#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include "products/packing.h"

namespace {

bool has_vnni() { return __builtin_cpu_supports("avx512vnni"); }

// Intel's cores issue this instruction so seldom that float32 is as fast.
bool has_fast_bfloat16() { return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"); }

// Linux saves AMX's large registers only for a process that has asked for them.
bool has_amx() {
#ifdef __linux__
  static const bool answer = [] {
    constexpr unsigned kBfloat16TileAndInt8 = 1u << 22 | 1u << 24 | 1u << 25;
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
           (d & kBfloat16TileAndInt8) == kBfloat16TileAndInt8 &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return answer;
#else
  return false;
#endif
}

// Lines of words, each of which holds consecutive terms of a sum. Those are adjacent in memory
// if `IsAlong`, and otherwise come from consecutive lines.
template <class T, bool IsAlong>
struct Grouped {
  using Word = uint32_t;
  static constexpr int kTerms = 4 / sizeof(T);
  const T* data;
  int64_t stride, count, length;
  uint32_t flipped;  // Bits to invert.

  Words load(int64_t line, int64_t start) const {
    if constexpr (IsAlong) {
      const int64_t first = start * kTerms, available = line < count ? length - first : 0;
      return Words(load_some<T, kWords * kTerms>(data + line * stride + first, available)) ^ flipped;
    }
    Words x{};
#pragma GCC unroll 4
    for (int k = 0; k < kTerms; ++k) {
      const int64_t own = line * kTerms + k;
      if (own < count) x |= load_widened(data + own * stride + start, length - start) << 32 / kTerms * k;
    }
    return x ^ flipped;
  }
  void prefetch(int64_t line, int64_t start) const {
    if constexpr (IsAlong) {
      __builtin_prefetch(data + line * stride + start * kTerms, 0, 2);
    } else {  // The vectors that share a cache line fetch for one of the lines each.
      __builtin_prefetch(data + (line * kTerms + start / kWords % kTerms) * stride + start, 0, 2);
    }
  }
};

// Packs `rows` by `columns` of `x`, in words of terms from one row, or else from one column.
template <class T>
void pack_words(const Factor& x, int64_t rows, int64_t columns, bool is_left,
                const Packed<uint32_t>& to, uint32_t flipped = 0) {
  const T* data = reinterpret_cast<const T*>(x.data);
  if (x.column == 1) {
    if (is_left) return copy_lines(Grouped<T, true>{data, x.row, rows, columns, flipped}, to);
    return copy_lines(Grouped<T, false>{data, x.row, rows, columns, flipped}, to);
  }
  if (is_left) return transpose_lines(Grouped<T, false>{data, x.column, columns, rows, flipped}, to);
  transpose_lines(Grouped<T, true>{data, x.column, columns, rows, flipped}, to);
}

// A block of sums in registers, which start from their rows' `firsts`. `right` is one panel, and
// the result has `columns` from there on.
template <int Rows, class Sum>
__attribute__((target("avx512vnni,avx512bf16"))) void words_block(
    const Packed<uint32_t>& left, int64_t row, const Sum* firsts, const uint32_t* right, Sum* result,
    int64_t result_row, int64_t columns, bool adds) {
  constexpr int kVectors = 4;
  constexpr bool kIsFloat = Sum(0.5) != 0;
  using Sums = typename VectorOf<Sum, kWords>::Type;
  const uint32_t* terms = left.data + row * left.panel;
  Sums sums[Rows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) sums[r][v] = firsts[row + r] - Sums{};
  }
  for (int64_t k = 0, step = left.panel; k < left.columns; ++k, right += kVectors * kWords) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const __m512i x = _mm512_set1_epi32(terms[r * step + k]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const __m512i y = _mm512_load_si512(right + v * kWords);
        if constexpr (kIsFloat) sums[r][v] = _mm512_dpbf16_ps(sums[r][v], __m512bh(y), __m512bh(x));
        else sums[r][v] = Sums(_mm512_dpbusd_epi32(__m512i(sums[r][v]), y, x));
      }
    }
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v) {
    const int64_t lanes = columns < v * kWords ? 0 : least(columns - v * kWords, kWords);
    const __mmask16 mask = (1u << lanes) - 1;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      Sum* out = result + r * result_row + v * kWords;
      const Sums before = Sums(_mm512_maskz_loadu_epi32(adds ? mask : 0, out));
      _mm512_mask_storeu_epi32(out, mask, __m512i(before + sums[r][v]));
    }
  }
}

template <class SumType>
struct InVectors {
  using Word = uint32_t;
  using Sum = SumType;
  static constexpr int kPanel = 64, kRows = 48;

  void multiply(const Packed<Word>& left, const Packed<Word>& right, Sum* result,
                int64_t result_row, int64_t rows, int64_t columns, bool adds) {
    static constexpr decltype(&words_block<1, Sum>) kByHeight[] = {
        words_block<1, Sum>, words_block<2, Sum>, words_block<3, Sum>,
        words_block<4, Sum>, words_block<5, Sum>, words_block<6, Sum>};
    for (int64_t column = 0; column < columns; column += kPanel) {
      const Word* panel = right.data + column / kPanel * right.panel_step();
      for (int64_t row = 0, height; row < rows; row += height) {
        height = least(rows - row, 6);
        kByHeight[height - 1](left, row, firsts, panel, result + row * result_row + column,
                              result_row, columns - column, adds);
      }
    }
  }

  Sum firsts[kRows] = {};
};

// VNNI takes one operand as unsigned, so `right` holds each number plus 128. A row's sums start
// from minus what that adds. They are unsigned, since they may wrap.
struct Vnni : InVectors<uint32_t> {
  static constexpr int kTerms = 4;

  bool pack_left(const Factor& x, int64_t rows, int64_t terms, Packed<Word>& to) {
    pack_words<uint8_t>(x, rows, terms, true, to);
    find_offsets(to);
    return true;
  }
  bool pack_right(const Factor& x, int64_t terms, int64_t columns, Packed<Word>& to) {
    to.columns = rounded_up(columns, kPanel);
    pack_words<uint8_t>(x, terms, columns, false, to, 0x80808080);
    return true;
  }

  __attribute__((target("avx512vnni"))) void find_offsets(const Packed<Word>& left) {
    for (int64_t row = 0; row < left.rows; ++row) {
      __m512i total = _mm512_setzero_si512();
      for (int64_t k = 0; k < left.columns; k += kWords) {
        const __m512i terms = _mm512_load_si512(left.data + row * left.panel + k);
        total = _mm512_dpbusd_epi32(total, _mm512_set1_epi32(0x80808080), terms);
      }
      firsts[row] = 0;
      for (int lane = 0; lane < kWords; ++lane) firsts[row] -= Words(total)[lane];
    }
  }
};

// The instructions for bfloat16 take subnormal numbers for zero. None can arise if every element is
// 0 or at least 2^-55, since each product and each sum is then a multiple of 2^-124.
__attribute__((target("avx512bw"))) bool is_clear_of_subnormals(const uint32_t* words, int64_t count) {
  using Halves = VectorOf<uint16_t, 2 * kWords>::Type;
  Halves lowest = Halves{} + 0xffff;
  for (int64_t k = 0; k < count; k += kWords) {
    const Halves below = (Halves(Lanes<uint32_t>::load(words + k)) & 0x7fff) - 1;  // 0 wraps.
    lowest = below < lowest ? below : lowest;
  }
  return !_mm512_cmplt_epu16_mask(__m512i(lowest), _mm512_set1_epi16(((127 - 55) << 7) - 1));
}

bool has_clear_rows(const Packed<uint32_t>& left, int64_t rows) {
  bool is_clear = true;
  for (int64_t row = 0; row < rows; ++row) {
    is_clear &= is_clear_of_subnormals(left.data + row * left.panel, left.columns);
  }
  return is_clear;
}

struct Bfloat16Pairs : InVectors<float> {
  static constexpr int kTerms = 2;

  bool pack_left(const Factor& x, int64_t rows, int64_t terms, Packed<Word>& to) {
    pack_words<uint16_t>(x, rows, terms, true, to);
    return has_clear_rows(to, rows);
  }
  bool pack_right(const Factor& x, int64_t terms, int64_t columns, Packed<Word>& to) {
    to.rows = rounded_up(to.rows, kWords), to.columns = rounded_up(columns, kPanel);
    pack_words<uint16_t>(x, terms, columns, false, to);
    return is_clear_of_subnormals(to.data, to.rows * to.columns);
  }
};

// `T` holds the bits of an int8, or of a bfloat16.
template <class T, class SumType>
struct Amx {
  using Word = uint32_t;
  using Sum = SumType;
  static constexpr int kTerms = 4 / sizeof(T), kPanel = 32, kRows = 32, kSide = 16;

  __attribute__((target("amx-tile"))) Amx() {
    struct {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    } static constexpr kShapes;
    _tile_loadconfig(&kShapes);
  }
  __attribute__((target("amx-tile"))) ~Amx() { _tile_release(); }

  bool pack_left(const Factor& x, int64_t rows, int64_t terms, Packed<Word>& to) {
    to.rows = kRows;
    pack_words<T>(x, rows, terms, true, to);
    return sizeof(T) == 1 || has_clear_rows(to, rows);
  }
  bool pack_right(const Factor& x, int64_t terms, int64_t columns, Packed<Word>& to) {
    to.rows = rounded_up(to.rows, kSide), to.columns = rounded_up(columns, kPanel);
    pack_words<T>(x, terms, columns, false, to);
    return sizeof(T) == 1 || is_clear_of_subnormals(to.data, to.rows * to.columns);
  }
  void multiply(const Packed<Word>& left, const Packed<Word>& right, Sum* result,
                int64_t result_row, int64_t rows, int64_t columns, bool adds) {
    for (int64_t column = 0; column < columns; column += kPanel) {
      const Word* panel = right.data + column / kPanel * right.panel_step();
      const int64_t width = least(columns - column, kPanel);
      if (rows == kRows && width == kPanel) {
        block(left, panel, result + column, result_row, adds);
        continue;
      }
      alignas(64) Sum whole[kRows][kPanel] = {};
      for (int64_t r = 0; adds && r < rows; ++r) {
        __builtin_memcpy(whole[r], result + r * result_row + column, width * sizeof(Sum));
      }
      block(left, panel, whole[0], kPanel, adds);
      for (int64_t r = 0; r < rows; ++r) {
        __builtin_memcpy(result + r * result_row + column, whole[r], width * sizeof(Sum));
      }
    }
  }

  // Two by two of the registers hold sums, two the left operand and two the right.
  __attribute__((target("amx-tile,amx-int8,amx-bf16"))) static void block(
      const Packed<Word>& left, const Word* right, Sum* upper, int64_t result_row, bool adds) {
    Sum* lower = upper + kSide * result_row;
    const int64_t step = result_row * sizeof(Sum), left_step = left.panel * sizeof(Word);
    asm volatile("" : : "r"(upper) : "memory");  // The intrinsics do not say what they touch.
    if (adds) {
      _tile_loadd(0, upper, step);
      _tile_loadd(1, upper + kSide, step);
      _tile_loadd(2, lower, step);
      _tile_loadd(3, lower + kSide, step);
    } else {
      _tile_zero(0);
      _tile_zero(1);
      _tile_zero(2);
      _tile_zero(3);
    }
    for (int64_t k = 0; k < left.columns; k += kSide, right += kSide * kPanel) {
      _tile_loadd(4, left.data + k, left_step);
      _tile_stream_loadd(6, right, kPanel * sizeof(Word));
      _tile_stream_loadd(7, right + kSide, kPanel * sizeof(Word));
      _tile_loadd(5, left.data + kSide * left.panel + k, left_step);
      if constexpr (sizeof(T) == 1) {
        _tile_dpbssd(0, 4, 6);
        _tile_dpbssd(1, 4, 7);
        _tile_dpbssd(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
      } else {
        _tile_dpbf16ps(0, 4, 6);
        _tile_dpbf16ps(1, 4, 7);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
      }
    }
    _tile_stored(0, upper, step);
    _tile_stored(1, upper + kSide, step);
    _tile_stored(2, lower, step);
    _tile_stored(3, lower + kSide, step);
    asm volatile("" : : "r"(upper) : "memory");
  }
};

}  // namespace
