#include "runtime/blas.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <string>

#include "runtime/call.h"

namespace spile {
namespace {

std::atomic<bool> loaded{false};

// OpenBLAS starts its threads while it loads, unless this variable says that there are none.
void* open_without_threads(const char* path) {
  constexpr char kVariable[] = "OPENBLAS_NUM_THREADS";
  std::optional<std::string> previous;
  if (const char* value = std::getenv(kVariable)) previous = value;
  setenv(kVariable, "1", 1);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  previous ? setenv(kVariable, previous->c_str(), 1) : unsetenv(kVariable);
  return library;
}

template <class Function>
bool bind(void* library, const std::string& name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, ("scipy_" + name).c_str()));
  return function != nullptr;
}

template <class T>
bool bind_type(void* library, const std::string& letter) {
  using L = blas::Library<T>;
  return bind(library, "cblas_" + letter + "gemm", L::gemm) &&
         bind(library, "cblas_" + letter + "gemv", L::gemv) &&
         bind(library, "cblas_" + letter + "trsm", L::trsm) &&
         bind(library, letter + "potrf_", L::potrf);
}

}  // namespace

const char* load_blas(const char* path) {
  if (loaded) return nullptr;
  void* library = open_without_threads(path);
  void (*set_num_threads)(int) = nullptr;
  if (!library || !bind(library, "openblas_set_num_threads", set_num_threads) ||
      !bind_type<float>(library, "s") || !bind_type<double>(library, "d") ||
      !bind_type<std::complex<float>>(library, "c") ||
      !bind_type<std::complex<double>>(library, "z")) {
    return dlerror();
  }
  set_num_threads(1);  // In case something else had loaded it first.
  loaded = true;
  return nullptr;
}

int32_t require_blas(Context* context) { return loaded ? kOk : Call::of(context).provide_blas(); }

}  // namespace spile
