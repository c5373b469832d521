// A tile is made block by block. Each block of an operand is converted and packed just before it is
// used, so it is read from cache, and no wide or reordered copy of a whole operand ever exists.
#include "products/tile.h"

#include "products/dots.h"
#include "products/packing.h"
#if SPILE_VECTOR_BYTES == 64
#include "products/narrow.h"
#elif SPILE_VECTOR_BYTES == 32
#include "products/pairs.h"
#endif

#define SPILE_JOIN(start, bytes) start##bytes
#define SPILE_FOR_WIDTH(start, bytes) SPILE_JOIN(start, bytes)

namespace {

using spile::ProductTile;

// The scratch memory holds a block of each operand, and then sums that are yet to be converted.
constexpr int64_t kRightBytes = 512 * 1024, kLeftBytes = 128 * 1024;

// A kernel packs blocks into `Word`s of `kTerms` terms, which it may refuse, and multiplies them.
template <class T>
struct Floats {
  using Word = T;
  using Sum = T;
  static constexpr int kTerms = 1, kRows = 48;
  static constexpr int kPanel = (kRegisters == 32 ? 4 : 3) * Lanes<T>::kCount;
  static constexpr Element kOwn = sizeof(T) == 4 ? Element::kFloat32 : Element::kFloat64;

  // If it is read only once, a copy would not pay.
  bool reads_right_in_place = false;
  int64_t right_term = 0, right_column = 1, panel = kPanel;

  bool pack_left(const Factor& x, int64_t, int64_t, Packed<T>& to) {
    if (x.element == kOwn && x.column == 1) {
      to.data = reinterpret_cast<T*>(const_cast<char*>(x.data)), to.panel = x.row;
    } else {
      pack(x, to);
    }
    return true;
  }
  bool pack_right(const Factor& x, int64_t, int64_t, Packed<T>& to) {
    if (reads_right_in_place) {
      to.data = reinterpret_cast<T*>(const_cast<char*>(x.data)), right_term = x.row;
      to.panel = panel, right_column = x.column;
    } else {
      pack(x, to), right_term = to.panel;
    }
    return true;
  }
  void multiply(const Packed<T>& left, const Packed<T>& right, T* result, int64_t result_row,
                int64_t rows, int64_t columns, bool adds) {
    const int64_t panel_step = reads_right_in_place ? panel * right_column : right.panel_step();
    const auto call = [&](auto product) {
      product(left.data, right.data, result, rows, columns, left.columns, left.panel, 1, right_term,
              panel_step, result_row, right.panel, adds);
    };
    if constexpr (sizeof(T) == 4) call(SPILE_FOR_WIDTH(spile_product_f32_, SPILE_VECTOR_BYTES));
    else call(SPILE_FOR_WIDTH(spile_product_f64_, SPILE_VECTOR_BYTES));
  }
};

// A sum of up to 256 products of bytes is exact in float32.
struct BytesAsFloats : Floats<float> {
  using Sum = int32_t;
  float* sums;

  void multiply(const Packed<float>& left, const Packed<float>& right, Sum* result,
                int64_t result_row, int64_t rows, int64_t columns, bool adds) {
    Floats::multiply(left, right, sums, columns, rows, columns, false);
    for (int64_t r = 0; r < rows; ++r, result += result_row) {
      for (int64_t c = 0; c < columns; ++c) {
        result[c] = uint32_t(adds ? result[c] : 0) + uint32_t(int32_t(sums[r * columns + c]));
      }
    }
  }
};

struct Blocks {
  int64_t words, columns;
};

template <class Kernel>
Blocks choose_blocks(const ProductTile& tile, int64_t most_words, int64_t most_columns = 4096) {
  constexpr int64_t kPanel = Kernel::kPanel, kWordBytes = sizeof(typename Kernel::Word);
  const auto fitting = [&](int64_t words, int64_t bytes) {
    const int64_t columns = least(bytes / (words * kWordBytes), most_columns) / kPanel * kPanel;
    return Blocks{words, columns > kPanel ? columns : kPanel};
  };
  if (!tile.has_few_rows) return fitting(most_words, kRightBytes);
  // The block stays in the first cache, and is long in the direction in which memory runs.
  if (tile.right.column != 1) return fitting(least(128, most_words), 0);
  // Each block's sums are added to the result in turn, so there must not be too many blocks.
  const int64_t words = least(rounded_up(tile.depth / 1024 + 1, 16), most_words);
  return fitting(words, 32 * 1024);
}

// False if the kernel refuses a block.
template <class Kernel>
bool multiply_blocks(Kernel& kernel, const ProductTile& tile, Blocks blocks, char* scratch) {
  using Word = typename Kernel::Word;
  constexpr int64_t kTerms = Kernel::kTerms, kLanes = Lanes<Word>::kCount;
  auto* result = reinterpret_cast<typename Kernel::Sum*>(tile.result);
  for (int64_t column = 0; column < tile.columns; column += blocks.columns) {
    const int64_t columns = least(blocks.columns, tile.columns - column);
    for (int64_t term = 0; term < tile.depth; term += blocks.words * kTerms) {
      const int64_t terms = least(blocks.words * kTerms, tile.depth - term);
      const int64_t words = (terms + kTerms - 1) / kTerms;
      Packed<Word> right{reinterpret_cast<Word*>(scratch), words, columns, Kernel::kPanel};
      if (!kernel.pack_right(from(tile.right, term, column), terms, columns, right)) return false;
      for (int64_t row = 0; row < tile.rows; row += Kernel::kRows) {
        const int64_t rows = least(Kernel::kRows, tile.rows - row);
        // Rows that are an odd number of cache lines long do not crowd into a few sets of it.
        const int64_t width = rounded_up(words, 2 * kLanes) + kLanes;
        Packed<Word> left{reinterpret_cast<Word*>(scratch + kRightBytes), rows, words, width};
        if (!kernel.pack_left(from(tile.left, row, term), rows, terms, left)) return false;
        kernel.multiply(left, right, result + row * tile.result_row + column, tile.result_row, rows,
                        columns, term > 0);
      }
    }
  }
  return true;
}

template <class T>
void multiply_floats(const ProductTile& tile, char* scratch) {
  if (tile.has_few_rows && tile.right.column != 1) {
    return with_reader<T>(tile.right.element,
                          [&]<class Reader>(Reader) { multiply_by_dots<Reader>(tile, scratch); });
  }
  Floats<T> kernel;
  // A transposed left operand is packed anew for each block of columns, so those are made wider.
  const bool is_packed_often = tile.left.column != 1 && !tile.has_few_rows;
  Blocks blocks = choose_blocks<Floats<T>>(tile, (is_packed_often ? 1024 : 2048) / sizeof(T));
  if (tile.has_few_rows && tile.right.element == kernel.kOwn) {
    kernel.reads_right_in_place = true, blocks.columns = tile.columns;
  } else if (tile.panel) {
    kernel.reads_right_in_place = true, kernel.panel = tile.panel;
    blocks.columns = rounded_up(blocks.columns, tile.panel);
  }
  multiply_blocks(kernel, tile, blocks, scratch);
}

// False if the processor has no instructions for these types, or they would not be exact enough.
bool multiply_narrow([[maybe_unused]] const ProductTile& tile, [[maybe_unused]] char* scratch) {
#if SPILE_VECTOR_BYTES == 64
  const auto both_are = [&](Element x) { return tile.left.element == x && tile.right.element == x; };
  const auto with = [&]<class Kernel>(Kernel&& kernel) {
    return multiply_blocks(kernel, tile, choose_blocks<Kernel>(tile, 256), scratch);
  };
  if (both_are(Element::kBfloat16) && tile.rows > 16) {
    if (has_amx()) return with(Amx<uint16_t, float>());
    if (has_fast_bfloat16()) return with(Bfloat16Pairs());
  }
  if (both_are(Element::kInt8) && tile.is_integer) {
    if (tile.rows > 16 && has_amx()) return with(Amx<uint8_t, int32_t>());
    if (has_vnni()) return with(Vnni());
  }
#elif SPILE_VECTOR_BYTES == 32
  const auto suits = [](const Factor& x) { return x.element == Element::kInt8 && x.column == 1; };
  if (tile.is_integer && !tile.has_few_rows && suits(tile.left) && suits(tile.right)) {
    Pairs kernel;
    return multiply_blocks(kernel, tile, choose_blocks<Pairs>(tile, 256), scratch);
  }
#endif
  return false;
}

}  // namespace

void spile::SPILE_FOR_WIDTH(multiply_tile_, SPILE_VECTOR_BYTES)(const ProductTile& tile,
                                                                void* memory) {
  char* scratch = static_cast<char*>(memory);
  if (multiply_narrow(tile, scratch)) return;
  if (tile.is_integer) {
    BytesAsFloats kernel{{}, reinterpret_cast<float*>(scratch + kRightBytes + kLeftBytes)};
    constexpr int64_t kRoom = (kTileScratchBytes - kRightBytes - kLeftBytes) / sizeof(float);
    const Blocks blocks = choose_blocks<BytesAsFloats>(tile, 256, kRoom / kernel.kRows);
    multiply_blocks(kernel, tile, blocks, scratch);
  } else if (tile.left.element == Element::kFloat64) {
    multiply_floats<double>(tile, scratch);
  } else {
    multiply_floats<float>(tile, scratch);
  }
}
