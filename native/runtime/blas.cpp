#include "runtime/blas.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <optional>
#include <string>

#include "runtime/call.h"

namespace spile {
namespace {

void* library = nullptr;
std::atomic<bool> loaded{false};

// OpenBLAS starts its threads while it loads, unless this variable says that there are none.
void* open_without_threads(const char* path) {
  constexpr char kVariable[] = "OPENBLAS_NUM_THREADS";
  std::optional<std::string> previous;
  if (const char* value = std::getenv(kVariable)) previous = value;
  setenv(kVariable, "1", 1);
  void* opened = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  previous ? setenv(kVariable, previous->c_str(), 1) : unsetenv(kVariable);
  return opened;
}

template <class Function>
bool bind(const std::string& name, Function*& function) {
  function = reinterpret_cast<Function*>(blas::find(name));
  return function != nullptr;
}

template <class T>
bool bind_type() {
  using L = blas::Library<T>;
  const std::string letter(1, blas::letter<T>());
  return bind("cblas_" + letter + "gemm", L::gemm) && bind("cblas_" + letter + "gemv", L::gemv) &&
         bind("cblas_" + letter + "trsm", L::trsm) && bind("cblas_" + letter + "trsv", L::trsv) &&
         bind(letter + "potrf_", L::potrf) && blas::find("LAPACKE_" + letter + "gesdd");
}

}  // namespace

void* blas::find(const std::string& name) { return dlsym(library, ("scipy_" + name).c_str()); }

const char* load_blas(const char* path) {
  if (loaded) return nullptr;
  library = open_without_threads(path);
  void (*set_num_threads)(int) = nullptr;
  if (!library || !bind("openblas_set_num_threads", set_num_threads) || !bind_type<float>() ||
      !bind_type<double>() || !bind_type<std::complex<float>>() ||
      !bind_type<std::complex<double>>()) {
    return dlerror();
  }
  set_num_threads(1);  // In case something else had loaded it first.
  loaded = true;
  return nullptr;
}

int32_t require_blas(Context* context) { return loaded ? kOk : Call::of(context).provide_blas(); }

}  // namespace spile
