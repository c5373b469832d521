// The library calls of generated code. abi.h gives their buffers and parameters.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "runtime/abi.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace spile {

int32_t gemm(Context*, void** buffers, const int64_t* parameters);
int32_t cholesky(Context*, void** buffers, const int64_t* parameters);
int32_t triangular_solve(Context*, void** buffers, const int64_t* parameters);
int32_t factorise(Context*, void** buffers, const int64_t* parameters);
int32_t fft(Context*, void** buffers, const int64_t* parameters);
int32_t argsort(Context*, void** buffers, const int64_t* parameters);
int32_t scatter_add(Context*, void** buffers, const int64_t* parameters);
int32_t sparse_product(Context*, void** buffers, const int64_t* parameters);

// The multiply-adds, about 10 microseconds' worth, that pay for handing a chunk to another thread.
constexpr double kChunkWork = 1 << 20;

inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Runs `body(task, scratch)` for independent tasks, several to a chunk if they are small.
template <class Body>
int32_t for_each_task(Context* context, int64_t count, double work_per_task, int64_t scratch_bytes,
                      Body body) {
  const auto group = static_cast<int64_t>(std::clamp(kChunkWork / (work_per_task + 1), 1.0, 256.0));
  // A few chunks share out evenly only if they are alike, and even in number.
  const int64_t wanted = divide_up(count, group);
  const int64_t chunks = wanted > 1 ? std::min(wanted + wanted % 2, count) : wanted;
  const auto first = [&](int64_t chunk) {
    return chunk * (count / chunks) + std::min(chunk, count % chunks);
  };
  return parallel_for(context, chunks, scratch_bytes, [&](int64_t chunk, void* scratch) {
    for (int64_t task = first(chunk), end = first(chunk + 1); task < end; ++task) body(task, scratch);
  });
}

// A routine's successive parallel loops. Once one has failed or been interrupted, the later ones
// are skipped. A task may start loops of its own.
class Tasks {
 public:
  explicit Tasks(Context* context) : context_(context) {}

  int32_t status() const { return status_.load(std::memory_order_relaxed); }
  explicit operator bool() const { return status() == kOk; }

  void fail(int32_t status) {
    if (status != kOk) status_.store(status, std::memory_order_relaxed);
  }

  // Runs `body(task, scratch)`, as `for_each_task` does.
  template <class Body>
  void run(int64_t count, double work_per_task, int64_t scratch_bytes, Body body) {
    const auto call = [](void* erased, int64_t task, void* scratch) {
      (*static_cast<Body*>(erased))(task, scratch);
    };
    run_erased(count, work_per_task, scratch_bytes, call, &body);
  }

  // Runs `body(first, size)` for pieces of up to `step` that cover `extent`.
  template <class Body>
  void in_pieces(int64_t extent, int64_t step, double work_per_item, Body body) {
    run(divide_up(extent, step), work_per_item * step, 0,
        [&](int64_t task, void*) { body(task * step, std::min(step, extent - task * step)); });
  }

  // Null, and a failure, if there is not that much memory.
  template <class T>
  T* allocate(Scratch& scope, int64_t count) {
    T* const data = scope.array<T>(std::max<int64_t>(count, 1));
    if (!data) fail(kOutOfMemory);
    return data;
  }

 private:
  [[gnu::noinline]] void run_erased(int64_t count, double work_per_task, int64_t scratch_bytes,
                                    void (*call)(void*, int64_t, void*), void* body) {
    if (!*this) return;
    fail(for_each_task(context_, count, work_per_task, scratch_bytes,
                       [=](int64_t task, void* scratch) { call(body, task, scratch); }));
  }

  Context* context_;
  std::atomic<int32_t> status_{kOk};
};

}  // namespace spile
