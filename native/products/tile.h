// One thread's share of a large product. tile.cpp is built once for each vector width.
#pragma once

#include <cstdint>

#include "products/product.h"

namespace spile {

// Mirrored in spile/_impl/loops/lowering/gemm.py.
enum class Element : int64_t { kFloat32, kFloat64, kBfloat16, kFloat16, kInt8, kUint8 };

inline constexpr int64_t kElementBytes[] = {4, 8, 2, 2, 1, 1};

// Strides count elements, and one of them is 1.
struct Factor {
  const char* data;
  Element element;
  int64_t row, column;
};

// result[rows, columns] = left[rows, depth] @ right[depth, columns], with no size 0.
struct ProductTile {
  Factor left, right;
  char* result;
  bool is_integer;  // The result is int32. If not, it is float64 if `left` is, and else float32.
  bool has_few_rows;  // Of the whole product: its time goes to reading `right`, once.
  int64_t rows, columns, depth, result_row;
  // If not 0, `right` is packed already, as [columns / panel, depth, panel]. Its strides are then
  // right only for the first column of a panel, at which each tile starts.
  int64_t panel;
};

constexpr int64_t kTileScratchBytes = 704 * 1024;

#define SPILE_DECLARE_TILE(bytes) void multiply_tile_##bytes(const ProductTile&, void* scratch);
SPILE_FOR_EACH_PRODUCT_WIDTH(SPILE_DECLARE_TILE)

}  // namespace spile
