// Products of strided matrices, which generated code calls by name.
//
// product.cpp is built once for each vector width. Each element of a result is summed in runs
// that the depth alone fixes, so it does not depend on how rows and columns are blocked.
#pragma once

#include <cstdint>

// result[rows, columns] = left[rows, depth] @ right[depth, columns], or += with `adds`.
//
// Steps count elements. The right operand's columns lie in panels of `panel` adjacent ones, and
// the result's are all adjacent. Mirrored in spile/_impl/backends/cpu/products.py.
#define SPILE_PRODUCT(name, T)                                                                \
  extern "C" void name(const T* left, const T* right, T* result, int64_t rows, int64_t columns, \
                       int64_t depth, int64_t left_row, int64_t left_term, int64_t right_term,  \
                       int64_t right_panel, int64_t result_row, int64_t panel, int64_t adds)

#ifdef __x86_64__
#define SPILE_FOR_EACH_PRODUCT_WIDTH(DO) DO(16) DO(32) DO(64)
#else
#define SPILE_FOR_EACH_PRODUCT_WIDTH(DO) DO(16)
#endif

#define SPILE_DECLARE_PRODUCTS(bytes)                \
  SPILE_PRODUCT(spile_product_f32_##bytes, float);   \
  SPILE_PRODUCT(spile_product_f64_##bytes, double);
SPILE_FOR_EACH_PRODUCT_WIDTH(SPILE_DECLARE_PRODUCTS)
