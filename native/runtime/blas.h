// OpenBLAS, loaded when first needed and kept to one thread: the runtime's pool shares out tiles.
#pragma once

#include <climits>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "runtime/abi.h"

namespace spile {

// Returns null, or what went wrong. It changes the environment for a moment, so the host must
// keep its other threads from doing the same.
const char* load_blas(const char* path);

// Asks the host for the library, unless it is loaded.
int32_t require_blas(Context* context);

namespace blas {

// The library counts in 32 bits.
constexpr int64_t kLargestSize = INT_MAX;

// CBLAS's constants.
constexpr int kRowMajor = 101;
enum Op : int { kPlain = 111, kTranspose = 112, kAdjoint = 113, kConjugate = 114 };
enum Triangle : int { kUpper = 121, kLower = 122 };
enum Diagonal : int { kGeneral = 131, kUnit = 132 };
enum Side : int { kLeft = 141, kRight = 142 };

// Held during each call into the library, which has a fixed number of buffers, ends the process if
// it cannot map another, and has a lock that must not be held across a fork.
class Turn {
 public:
  Turn();
  Turn(const Turn&) = delete;
  ~Turn();
};

template <class Signature>
struct Function;

template <class Result, class... Parameters>
struct Function<Result(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    const Turn turn;
    return reinterpret_cast<Result (*)(Parameters...)>(address)(arguments...);
  }

  void* address;
};

// Rows of adjacent elements.
template <class T>
struct Matrix {
  T* data;
  int64_t stride;

  Matrix at(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }
};

template <class T>
struct Library {
  static constexpr bool kIsReal = std::is_floating_point_v<T>;
  using Factor = std::conditional_t<kIsReal, T, const T*>;

  static Factor pass(const T& value) {
    if constexpr (kIsReal) {
      return value;
    } else {
      return &value;
    }
  }

  static inline Function<void(int, Op, Op, int, int, int, Factor, const T*, int, const T*, int,
                              Factor, T*, int)>
      gemm;
  static inline Function<void(int, Op, int, int, Factor, const T*, int, const T*, int, Factor, T*, int)>
      gemv;
  static inline Function<void(int, Side, Triangle, Op, Diagonal, int, int, Factor, const T*, int, T*, int)>
      trsm;
  static inline Function<void(int, Triangle, Op, Diagonal, int, const T*, int, T*, int)> trsv;
  static inline Function<void(const char*, const int*, T*, const int*, int*, size_t)> potrf;
};

// How the library's names for this element type begin.
template <class T>
constexpr char letter() {
  return Library<T>::kIsReal ? (sizeof(T) == 4 ? 's' : 'd') : (sizeof(T) == 8 ? 'c' : 'z');
}

// A function of the library, which must be loaded.
void* find(const std::string& name);

template <class T>
T not_a_number() {
  const auto nan = std::numeric_limits<decltype(std::real(T{}))>::quiet_NaN();
  if constexpr (Library<T>::kIsReal) {
    return nan;
  } else {
    return {nan, nan};
  }
}

// c[m, n] = alpha * op_a(a)[m, k] @ op_b(b)[k, n] + beta * c
template <class T>
void multiply(int64_t m, int64_t n, int64_t k, T alpha, Op op_a, Matrix<T> a, Op op_b, Matrix<T> b,
              T beta, Matrix<T> c) {
  using L = Library<T>;
  L::gemm(kRowMajor, op_a, op_b, m, n, k, L::pass(alpha), a.data, a.stride, b.data, b.stride,
          L::pass(beta), c.data, c.stride);
}

// Of real vectors.
template <class T>
T dot(int n, const T* x, const T* y) {
  static const auto function = reinterpret_cast<T (*)(int, const T*, int, const T*, int)>(
      find(std::string("cblas_") + letter<T>() + "dot"));
  return function(n, x, 1, y, 1);
}

template <class T>
T norm(int n, const T* x) {
  static const auto function = reinterpret_cast<T (*)(int, const T*, int)>(
      find(std::string("cblas_") + letter<T>() + "nrm2"));
  return function(n, x, 1);
}

// Calls `body(T{})` with the element type that a routine's `type` parameter names.
template <class Body>
int32_t with_type(Context* context, int64_t type, Body body) {
  if (const int32_t status = require_blas(context)) return status;
  if (type == 0) return body(float{});
  if (type == 1) return body(double{});
  if (type == 2) return body(std::complex<float>{});
  return body(std::complex<double>{});
}

}  // namespace blas
}  // namespace spile
