#include "runtime/lanes.h"

#include <cstdlib>

namespace spile {
namespace {

int widest_vectors() {
#ifdef __x86_64__
  const char* const text = std::getenv("SPILE_VECTOR_BYTES");
  const int limit = text ? std::atoi(text) : 64;
  if (limit >= 64 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) return 64;
  if (limit >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 32;
#endif
  return 16;
}

}  // namespace

int vector_bytes() {
  static const int bytes = widest_vectors();
  return bytes;
}

template <class T>
const lanes::MatrixKernels<T>& matrix_kernels() {
#ifdef __x86_64__
  if (vector_bytes() == 64) return lanes::matrix_kernels_of_width<64, T>();
  if (vector_bytes() == 32) return lanes::matrix_kernels_of_width<32, T>();
#endif
  return lanes::matrix_kernels_of_width<16, T>();
}

template <class T>
const lanes::FourierKernels<T>& fourier_kernels() {
#ifdef __x86_64__
  if (vector_bytes() == 64) return lanes::fourier_kernels_of_width<64, T>();
  if (vector_bytes() == 32) return lanes::fourier_kernels_of_width<32, T>();
#endif
  return lanes::fourier_kernels_of_width<16, T>();
}

template const lanes::MatrixKernels<float>& matrix_kernels();
template const lanes::MatrixKernels<double>& matrix_kernels();
template const lanes::FourierKernels<float>& fourier_kernels();
template const lanes::FourierKernels<double>& fourier_kernels();

}  // namespace spile
