#include "runtime/standalone.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <span>

#include "runtime/blas.h"
#include "runtime/call.h"
#include "runtime/threads.h"

namespace spile {
namespace {

class StandaloneCall final : public Call {
 public:
  StandaloneCall(const spile_program& program, const void* state)
      : program_(program), state_(state) {}

  int32_t handle_signals() noexcept override { return kOk; }

  int32_t run_callback(int64_t slot, void** buffers) noexcept override {
    return program_.callback(state_, slot, buffers);
  }

  int32_t provide_blas() noexcept override {
    static std::mutex loading;
    std::lock_guard lock(loading);
    return !program_.blas || load_blas(program_.blas) ? kLibraryUnavailable : kOk;
  }

 private:
  const spile_program& program_;
  const void* state_;
};

struct Range {
  uintptr_t start, end;
  auto operator<=>(const Range&) const = default;
};

Range range_of(const void* data, spile_extent extent) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  return {start, start + extent.bytes};
}

bool is_usable(const void* data, spile_extent extent) {
  return !extent.bytes || (data && !(range_of(data, extent).start & (extent.alignment - 1)));
}

// `sorted` do not overlap one another.
bool overlaps(std::span<const Range> sorted, Range range) {
  const auto next = std::ranges::upper_bound(sorted, range.start, {}, &Range::end);
  return next != sorted.end() && next->start < range.end;
}

// Gives generated code what abi.h promises it, whatever the caller passed.
int32_t prepare(const spile_program& program, void** buffers, const spile_extent* extents,
                Scratch& scratch) {
  Range* written = scratch.array<Range>(program.results);
  if (!written) return kOutOfMemory;
  size_t count = 0;
  for (int64_t k = 0; k < program.results; ++k) {
    const void* result = buffers[program.arguments + program.constants + k];
    const spile_extent extent = extents[program.arguments + k];
    if (!is_usable(result, extent)) return SPILE_BAD_BUFFER;
    if (extent.bytes) written[count++] = range_of(result, extent);
  }
  std::sort(written, written + count);
  for (size_t k = 1; k < count; ++k) {
    if (written[k].start < written[k - 1].end) return SPILE_BAD_BUFFER;
  }
  for (int64_t k = 0; k < program.arguments; ++k) {
    if (!is_usable(buffers[k], extents[k])) return SPILE_BAD_BUFFER;
    if (extents[k].bytes && overlaps({written, count}, range_of(buffers[k], extents[k]))) {
      void* copy = scratch.acquire(extents[k].bytes);
      if (!copy) return kOutOfMemory;
      buffers[k] = std::memcpy(copy, buffers[k], extents[k].bytes);
    }
  }
  return kOk;
}

}  // namespace
}  // namespace spile

int32_t spile_run(const spile_program* program, const void* state, void** buffers,
                  const spile_extent* extents) {
  spile::Scratch scratch;
  if (const int32_t status = spile::prepare(*program, buffers, extents, scratch)) return status;
  spile::StandaloneCall call(*program, state);
  return program->entry(static_cast<spile::Context*>(&call), buffers);
}

void spile_set_threads(int count) { spile::set_thread_count(count); }
