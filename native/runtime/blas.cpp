#include "runtime/blas.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "runtime/call.h"
#include "runtime/limits.h"

namespace spile {
namespace {

void* library = nullptr;
std::atomic<bool> loaded{false};

// The library has 128 buffers, and a call may hold two. Each is mapped when first needed, and kept.
constexpr int kMostCallers = 64;
constexpr int64_t kBufferBytes = int64_t{33} << 20;
constexpr int kForking = 1 << 20;

std::atomic<int> callers{0};  // In the library now, plus kForking for each thread that forks.
std::atomic<bool> has_buffer{false};

void pause_briefly() { std::this_thread::sleep_for(std::chrono::microseconds(20)); }

// Asking the system takes as long as a small factorisation, so an answer serves for a moment.
int callers_that_fit() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point expiry;
  thread_local int answer;
  if (const auto now = Clock::now(); now >= expiry) {
    expiry = now + std::chrono::microseconds(200);
    answer = std::clamp<int64_t>(usable_memory() / (2 * kBufferBytes), 1, kMostCallers);
  }
  return answer;
}

// Has the library map a buffer while there is known to be room, so that one caller always fits.
bool reserve_buffer() {
  if (usable_memory() < kBufferBytes) return false;
  float one = 1;
  int size = 1, info;
  blas::Library<float>::potrf("U", &size, &one, &size, &info, 1);
  return has_buffer = true;
}

void keep_out_during_forks() {
  const auto drain = [] {
    for (callers += kForking; callers % kForking != 0;) pause_briefly();
  };
  pthread_atfork(drain, [] { callers -= kForking; }, [] { callers = 0; });
}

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
bool resolve(const std::string& name, Function& function) {
  function.address = blas::find(name);
  return function.address != nullptr;
}

template <class T>
bool resolve_type() {
  using L = blas::Library<T>;
  const std::string letter(1, blas::letter<T>());
  return resolve("cblas_" + letter + "gemm", L::gemm) && resolve("cblas_" + letter + "gemv", L::gemv) &&
         resolve("cblas_" + letter + "trsm", L::trsm) && resolve("cblas_" + letter + "trsv", L::trsv) &&
         resolve(letter + "potrf_", L::potrf) && blas::find("LAPACKE_" + letter + "gesdd");
}

}  // namespace

blas::Turn::Turn() {
  for (int seen = 0; !callers.compare_exchange_weak(seen, seen + 1);) {
    for (; seen > 0 && seen >= callers_that_fit(); seen = callers.load()) pause_briefly();
  }
}

blas::Turn::~Turn() { --callers; }

void* blas::find(const std::string& name) { return dlsym(library, ("scipy_" + name).c_str()); }

const char* load_blas(const char* path) {
  if (loaded) return nullptr;
  library = open_without_threads(path);
  blas::Function<void(int)> set_num_threads{};
  if (!library || !resolve("openblas_set_num_threads", set_num_threads) || !resolve_type<float>() ||
      !resolve_type<double>() || !resolve_type<std::complex<float>>() ||
      !resolve_type<std::complex<double>>()) {
    return dlerror();
  }
  set_num_threads(1);  // In case something else had loaded it first.
  keep_out_during_forks();
  loaded = true;
  return nullptr;
}

int32_t require_blas(Context* context) {
  if (has_buffer) return kOk;
  if (!loaded && usable_memory() < 3 * kBufferBytes) return kOutOfMemory;  // Loading maps one too.
  if (const int32_t status = loaded ? kOk : Call::of(context).provide_blas()) return status;
  return reserve_buffer() ? kOk : kOutOfMemory;
}

}  // namespace spile
