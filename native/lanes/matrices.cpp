#include "lanes/eigh.h"
#include "lanes/elimination.h"
#include "lanes/svd.h"

namespace spile::lanes {
namespace {

template <class V, class T = Scalar<V>>
void transpose_matrix(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
                      int64_t to_stride) {
  for (int64_t i = 0; i < rows; i += kLanes<V>) {
    for (int64_t j = 0; j < columns; j += kLanes<V>) {
      const int height = min<int64_t>(kLanes<V>, rows - i);
      const int width = min<int64_t>(kLanes<V>, columns - j);
      V square[kLanes<V>];
      SPILE_UNROLL
      for (int k = 0; k < kLanes<V>; ++k) {
        square[k] = load<V>(from + (i + min(k, height - 1)) * from_stride + j, width);
      }
      transpose(square);
      SPILE_UNROLL
      for (int k = 0; k < kLanes<V>; ++k) {
        if (k < width) store(to + (j + k) * to_stride + i, square[k], height);
      }
    }
  }
}

template <class V, class T = Scalar<V>>
void dots_and_sum(const T* a, const T* x, T* dots, const T* factors, const T* b, T* y,
                  int64_t stride, int64_t length) {
  V sums[kRowsAtOnce] = {}, weights[kRowsAtOnce];
  SPILE_UNROLL
  for (int i = 0; i < kRowsAtOnce; ++i) weights[i] = splat<V>(factors[i]);
  const auto step = [&](int64_t j, auto... count) {
    const V own = load<V>(x + j, count...);
    V total = load<V>(y + j, count...);
    SPILE_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      sums[i] = fma(load<V>(a + i * stride + j, count...), own, sums[i]);
      total = fma(load<V>(b + i * stride + j, count...), weights[i], total);
    }
    store(y + j, total, count...);
  };
  int64_t j = 0;
  for (; j + kLanes<V> <= length; j += kLanes<V>) step(j);
  if (j < length) step(j, int(length - j));
  SPILE_UNROLL
  for (int i = 0; i < kRowsAtOnce; ++i) dots[i] = sum_of_lanes(sums[i]);
}

template <class V>
constexpr MatrixKernels<Scalar<V>> kKernels{
    cholesky<V>, triangular_solve<V>, lu<V>,           qr<V>, householder_product<V>, eigh<V>,
    svd<V>,      transpose_matrix<V>, dots_and_sum<V>};

}  // namespace

template <>
const MatrixKernels<float>& matrix_kernels_of_width<SPILE_VECTOR_BYTES, float>() {
  return kKernels<Floats>;
}

template <>
const MatrixKernels<double>& matrix_kernels_of_width<SPILE_VECTOR_BYTES, double>() {
  return kKernels<Doubles>;
}

}  // namespace spile::lanes
