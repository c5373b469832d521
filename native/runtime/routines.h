// The library calls of generated code. abi.h gives their buffers and parameters.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/abi.h"
#include "runtime/threads.h"

namespace spile {

int32_t gemm(Context*, void** buffers, const int64_t* parameters);
int32_t cholesky(Context*, void** buffers, const int64_t* parameters);
int32_t triangular_solve(Context*, void** buffers, const int64_t* parameters);
int32_t factorise(Context*, void** buffers, const int64_t* parameters);
int32_t fft(Context*, void** buffers, const int64_t* parameters);
int32_t argsort(Context*, void** buffers, const int64_t* parameters);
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

}  // namespace spile
