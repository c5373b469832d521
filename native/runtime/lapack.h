// Calls into LAPACK, which comes with OpenBLAS.
#pragma once

#include <algorithm>
#include <string>

#include "runtime/blas.h"

namespace spile {

constexpr int kColumnMajor = blas::kRowMajor + 1;

// What LAPACKE returns when it cannot allocate, and the like.
constexpr int kWorkMemoryError = -1010, kTransposeMemoryError = -1011;

template <class T>
using Real = decltype(std::real(T{}));
template <class T>
constexpr bool kIsReal = blas::Library<T>::kIsReal;

template <size_t N>
struct Name {
  constexpr Name(const char (&given)[N]) { std::copy_n(given, N, text); }
  char text[N];
};

// Calls LAPACKE. The arguments must have exactly the types that it declares.
template <class T, Name real_name, Name complex_name = real_name, int layout = blas::kRowMajor,
          class... Arguments>
int lapack(Arguments... arguments) {
  static_assert(((sizeof(Arguments) <= sizeof(int) || std::is_pointer_v<Arguments>) && ...));
  static const blas::Function<int(int, Arguments...)> function{
      blas::find(std::string("LAPACKE_") + blas::letter<T>() +
                 (kIsReal<T> ? real_name.text : complex_name.text))};
  return function(layout, arguments...);
}

// Calls one of the auxiliary routines that LAPACKE lacks. All the arguments are pointers.
template <class T, Name name, class... Arguments>
void fortran(Arguments*... arguments) {
  static const blas::Function<void(Arguments*...)> function{
      blas::find(blas::letter<T>() + std::string(name.text) + "_")};
  function(arguments...);
}

}  // namespace spile
