// The thread pool. Threads take chunks as they come free, and the caller is one of them.
#pragma once

#include <cstdint>

#include "runtime/abi.h"

namespace spile {

// How many threads a parallel loop may use, the caller included. It starts as SPILE_NUM_THREADS,
// or else as the number of CPUs that affinity and the control group's quota allow.
int thread_count();
void set_thread_count(int count);

// `Context::parallel`. Any thread may call it, from within a chunk too.
int32_t run_parallel(Context* context, Chunk chunk, void** arguments, int64_t count,
                     int64_t scratch_bytes);

// The same for `body(chunk, scratch)`.
template <class Body>
int32_t parallel_for(Context* context, int64_t count, int64_t scratch_bytes, Body body) {
  const Chunk chunk = [](void** erased, int64_t index, void* scratch) {
    (*static_cast<Body*>(*erased))(index, scratch);
  };
  void* erased = &body;
  return run_parallel(context, chunk, &erased, count, scratch_bytes);
}

}  // namespace spile
