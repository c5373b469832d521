// Copies blocks of a product's operands into the type and the order that a kernel reads.
//
// All is local to the file that includes this, as in lanes.h.
#pragma once

#include <utility>

#include "products/lanes.h"
#include "products/tile.h"

namespace {

using spile::Element;
using spile::Factor;

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t rounded_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

Factor from(Factor x, int64_t row, int64_t column) {
  x.data += (row * x.row + column * x.column) * spile::kElementBytes[int(x.element)];
  return x;
}

template <class T, int Count>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Count * sizeof(T))));
};

constexpr int kWords = SPILE_VECTOR_BYTES / 4;
using Words = VectorOf<uint32_t, kWords>::Type;

// Out of line, since it serves only the edges.
[[gnu::noinline, gnu::cold]] void copy_padded(void* to, int64_t size, const void* from, int64_t bytes) {
  __builtin_memset(to, 0, size);
  if (bytes > 0) __builtin_memcpy(to, from, bytes);
}

// With zeros from `available` on.
template <class T, int Count>
auto load_some(const T* address, int64_t available) {
  T padded[Count];
  if (available < Count) [[unlikely]] {
    copy_padded(padded, sizeof padded, address, available * int64_t(sizeof(T)));
    address = padded;
  }
  typename VectorOf<T, Count>::Type x;
  __builtin_memcpy(&x, address, sizeof x);
  return x;
}

// Each lane extended to 32 bits. The compiler's own conversion goes by halves.
template <class T>
Words load_widened(const T* address, int64_t available) {
  const auto x = load_some<T, kWords>(address, available);
  [[maybe_unused]] constexpr bool kIsSigned = T(-1) < 0;
#if SPILE_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 2) return Words(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(x)));
  else if constexpr (kIsSigned) return Words(_mm512_maskz_cvtepi8_epi32(0xffff, __m128i(x)));
  else return Words(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(x)));
#elif SPILE_VECTOR_BYTES == 32
  if constexpr (sizeof(T) == 2) return Words(_mm256_cvtepu16_epi32(__m128i(x)));
  else if constexpr (kIsSigned) return Words(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(int64_t(x))));
  else return Words(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(int64_t(x))));
#else
  return __builtin_convertvector(x, Words);
#endif
}

// How elements are read: `Stored` in memory, and a vector of `Word` from `load`.
template <class T>
struct AsStored {
  using Stored = T;
  using Word = T;
  static auto load(const T* p, int64_t n) { return load_some<T, Lanes<T>::kCount>(p, n); }
};

template <class T>
struct FromByte {
  using Stored = T;
  using Word = float;
  static auto load(const T* p, int64_t n) {
    using Signed = VectorOf<int32_t, kWords>::Type;
    return __builtin_convertvector(Signed(load_widened(p, n)), Lanes<float>::Vector);
  }
};

struct FromBfloat16 {
  using Stored = uint16_t;
  using Word = float;
  static auto load(const uint16_t* p, int64_t n) {
    return Lanes<float>::Vector(load_widened(p, n) << 16);
  }
};

struct FromFloat16 {
  using Stored = uint16_t;
  using Word = float;
  static Lanes<float>::Vector load(const uint16_t* p, int64_t n) {
#if SPILE_VECTOR_BYTES == 64
    return _mm512_maskz_cvtph_ps(0xffff, __m256i(load_some<uint16_t, kWords>(p, n)));
#elif SPILE_VECTOR_BYTES == 32
    return _mm256_cvtph_ps(__m128i(load_some<uint16_t, kWords>(p, n)));
#else
    using Vector = Lanes<float>::Vector;
    const Words half = load_widened(p, n), magnitude = (half & 0x7fff) << 13;
    const Words finite = Words(Vector(magnitude) * 0x1p112f);  // Moves the exponent's bias.
    return Vector(finite | (Words(magnitude >= 0x7c00 << 13) & 0x7f800000) | half >> 15 << 31);
#endif
  }
};

// A block of an operand as `count` lines of `length` adjacent elements, and zeros beyond those.
template <class Reader>
struct Lines {
  using Word = typename Reader::Word;
  const typename Reader::Stored* data;
  int64_t stride, count, length;

  typename Lanes<Word>::Vector load(int64_t line, int64_t start) const {
    if (line >= count) return typename Lanes<Word>::Vector{};
    return Reader::load(data + line * stride + start, length - start);
  }
  void prefetch(int64_t line, int64_t start) const {
    __builtin_prefetch(data + line * stride + start, 0, 2);
  }
};

template <class Vector, int Count, int... Lane>
[[gnu::always_inline]] inline void interleave_rows(Vector (&rows)[Count], std::integer_sequence<int, Lane...>) {
  Vector mixed[Count];
#pragma GCC unroll 8
  for (int k = 0; k < Count / 2; ++k) {
    const Vector a = rows[k], b = rows[k + Count / 2];
    mixed[2 * k] = __builtin_shufflevector(a, b, (Lane / 2 + Lane % 2 * Count)...);
    mixed[2 * k + 1] = __builtin_shufflevector(a, b, ((Lane + Count) / 2 + Lane % 2 * Count)...);
  }
#pragma GCC unroll 16
  for (int k = 0; k < Count; ++k) rows[k] = mixed[k];
}

// Where a block is copied to: rows of `panel` adjacent words, with the further columns in further
// panels. Rows and columns are padded to whole vectors.
template <class Word>
struct Packed {
  Word* data;
  int64_t rows, columns, panel;

  int64_t panel_step() const { return rounded_up(rows, Lanes<Word>::kCount) * panel; }
};

// The source's lines become rows.
template <class Source>
void copy_lines(const Source source, const Packed<typename Source::Word> to) {
  using L = Lanes<typename Source::Word>;
  const int64_t panel_step = to.panel_step();
  for (int64_t row = 0; row < to.rows; ++row) {
    auto* panel = to.data + row * to.panel;
    for (int64_t first = 0; first < to.columns; first += to.panel, panel += panel_step) {
      const int64_t width = least(to.panel, to.columns - first);
      for (int64_t k = 0; k < width; k += L::kCount) {
        source.prefetch(row + 4, first + k);
        L::store(panel + k, source.load(row, first + k));
      }
    }
  }
}

// The source's lines become columns, a square of vectors at a time.
template <class Source>
void transpose_lines(const Source source, const Packed<typename Source::Word> to) {
  using L = Lanes<typename Source::Word>;
  constexpr int kSide = L::kCount;
  for (int64_t column = 0; column < to.columns; column += kSide) {
    auto* out = to.data + column / to.panel * to.panel_step() + column % to.panel;
    for (int64_t row = 0; row < to.rows; row += kSide, out += kSide * to.panel) {
      typename L::Vector square[kSide];
      // Not unrolled: the square waits in the cache, and the code for its edges exists only once.
      typename L::Vector lines[kSide];
#pragma GCC unroll 1
      for (int k = 0; k < kSide; ++k) {
        lines[k] = source.load(column + k, row);
        source.prefetch(column + kSide + k, row);
      }
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) square[k] = lines[k];
#pragma GCC unroll 4
      for (int width = 1; width < kSide; width *= 2) {
        interleave_rows(square, std::make_integer_sequence<int, kSide>());
      }
#pragma GCC unroll 16
      for (int k = 0; k < kSide; ++k) L::store(out + k * to.panel, square[k]);
    }
  }
}

// Of a block of `rows` by `columns`, whichever are adjacent in memory.
template <class Reader>
Lines<Reader> lines_of(const Factor& x, int64_t rows, int64_t columns) {
  const auto* data = reinterpret_cast<const typename Reader::Stored*>(x.data);
  if (x.column == 1) return {data, x.row, rows, columns};
  return {data, x.column, columns, rows};
}

// Calls `body` with the reader that gives such elements as `T`.
template <class T, class Body>
void with_reader(Element element, Body body) {
  if constexpr (sizeof(T) == 4) {
    if (element == Element::kBfloat16) return body(FromBfloat16());
    if (element == Element::kFloat16) return body(FromFloat16());
    if (element == Element::kInt8) return body(FromByte<int8_t>());
    if (element == Element::kUint8) return body(FromByte<uint8_t>());
  }
  body(AsStored<T>());
}

template <class T>
[[gnu::noinline]] void pack(const Factor& x, const Packed<T>& to) {
  with_reader<T>(x.element, [&]<class Reader>(Reader) {
    const auto lines = lines_of<Reader>(x, to.rows, to.columns);
    x.column == 1 ? copy_lines(lines, to) : transpose_lines(lines, to);
  });
}

}  // namespace
