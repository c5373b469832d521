// Vectors of SPILE_VECTOR_BYTES bytes, whole or with only their first lanes in memory.
//
// All is local to the file that includes this, so that no other gets its instructions.
#pragma once

#include <cstdint>

#if SPILE_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

namespace {

#if SPILE_VECTOR_BYTES == 64 || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T>
struct Lanes {
  typedef T Vector __attribute__((vector_size(SPILE_VECTOR_BYTES)));
  static constexpr int kCount = SPILE_VECTOR_BYTES / sizeof(T);
  static constexpr bool kIsFloat = sizeof(T) == 4;

  static Vector load(const T* address) {
    Vector x;
    __builtin_memcpy(&x, address, sizeof x);
    return x;
  }
  static void store(T* address, Vector x) { __builtin_memcpy(address, &x, sizeof x); }

#if SPILE_VECTOR_BYTES == 64
  using Mask = uint16_t;
  static Mask first(int count) { return (1u << count) - 1; }

  static Vector load(const T* address, Mask mask) {
    if constexpr (kIsFloat) return _mm512_maskz_loadu_ps(mask, address);
    else return _mm512_maskz_loadu_pd(mask, address);
  }
  static void store(T* address, Vector x, Mask mask) {
    if constexpr (kIsFloat) _mm512_mask_storeu_ps(address, mask, x);
    else _mm512_mask_storeu_pd(address, mask, x);
  }
  static Vector multiply_add(T x, Vector y, Vector z) {
    if constexpr (kIsFloat) return _mm512_fmadd_ps(_mm512_set1_ps(x), y, z);
    else return _mm512_fmadd_pd(_mm512_set1_pd(x), y, z);
  }
  static Vector multiply_lanes(Vector x, Vector y, Vector z) {
    if constexpr (kIsFloat) return _mm512_fmadd_ps(x, y, z);
    else return _mm512_fmadd_pd(x, y, z);
  }
#elif SPILE_VECTOR_BYTES == 32
  using Mask = __m256i;
  static Mask first(int count) {
    const Mask words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count * sizeof(T) / 4), words);
  }

  static Vector load(const T* address, Mask mask) {
    if constexpr (kIsFloat) return _mm256_maskload_ps(address, mask);
    else return _mm256_maskload_pd(address, mask);
  }
  static void store(T* address, Vector x, Mask mask) {
    if constexpr (kIsFloat) _mm256_maskstore_ps(address, mask, x);
    else _mm256_maskstore_pd(address, mask, x);
  }
  static Vector multiply_add(T x, Vector y, Vector z) {
    if constexpr (kIsFloat) return _mm256_fmadd_ps(_mm256_set1_ps(x), y, z);
    else return _mm256_fmadd_pd(_mm256_set1_pd(x), y, z);
  }
  static Vector multiply_lanes(Vector x, Vector y, Vector z) {
    if constexpr (kIsFloat) return _mm256_fmadd_ps(x, y, z);
    else return _mm256_fmadd_pd(x, y, z);
  }
#else
  using Mask = int;
  static Mask first(int count) { return count; }

  static Vector load(const T* address, Mask count) {
    Vector x{};
    for (int k = 0; k < kCount - 1; ++k) x[k] = k < count ? address[k] : 0;
    return x;
  }
  static void store(T* address, Vector x, Mask count) {
    for (int k = 0; k < count; ++k) address[k] = x[k];
  }
  static Vector multiply_add(T x, Vector y, Vector z) { return x * y + z; }  // Fused if it can be.
  static Vector multiply_lanes(Vector x, Vector y, Vector z) { return x * y + z; }
#endif
};

}  // namespace
