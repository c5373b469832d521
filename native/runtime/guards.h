// For testing: memory between pages that cannot be touched, so that a stray access is a crash.
// Sanitizers cannot see into generated code, and these pages can.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

namespace spile {

#ifdef SPILE_GUARD_PAGES
constexpr bool kGuardPages = true;
#else
constexpr bool kGuardPages = false;
#endif

class Guarded {
 public:
  // The bytes end at the second guard, or else begin at the first.
  Guarded(size_t bytes, bool at_end) noexcept {
    const size_t page = getpagesize(), inner = (bytes + page - 1) / page * page;
    void* mapped = mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return;
    mapping_ = static_cast<char*>(mapped);
    size_ = inner + 2 * page;
    if (allow(PROT_READ | PROT_WRITE)) data_ = mapping_ + page + (at_end ? inner - bytes : 0);
  }
  Guarded(Guarded&& other) noexcept
      : mapping_(std::exchange(other.mapping_, nullptr)), data_(other.data_), size_(other.size_) {}
  ~Guarded() {
    if (mapping_) munmap(mapping_, size_);
  }

  // Null if there is not that much memory.
  char* data() const { return data_; }

  bool allow(int access) const {
    const size_t page = getpagesize();
    return mprotect(mapping_ + page, size_ - 2 * page, access) == 0;
  }

 private:
  char *mapping_ = nullptr, *data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace spile
