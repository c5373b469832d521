// Memory for results and temporaries. Fresh pages cost more than most kernels, so blocks are reused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "runtime/guards.h"

namespace spile {

constexpr size_t kAlignment = 64;

// Owns memory, aligned to kAlignment, and gives it back to a bounded pool that all threads share.
class Block {
 public:
  Block() = default;
  // At least `bytes`. Tests false if there is not that much memory.
  explicit Block(size_t bytes) noexcept;
  Block(Block&& other) noexcept { *this = std::move(other); }
  Block& operator=(Block&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(capacity_, other.capacity_);
    std::swap(is_file_, other.is_file_);
    return *this;
  }
  ~Block();

  explicit operator bool() const { return data_ != nullptr; }
  char* data() const { return data_; }
  size_t capacity() const { return capacity_; }

 private:
  char* data_ = nullptr;
  size_t capacity_ = 0;
  bool is_file_ = false;
};

// Until it is called with "", this thread's large blocks are mapped files without a name in
// `folder`. Returns the folder that was set before.
std::string spill_to(std::string folder);

// Temporaries that last as long as this object. The scopes of one thread nest like its calls.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  // Null if there is not that much memory, or if `bytes` is negative.
  void* acquire(int64_t bytes) noexcept;

  template <class T>
  T* array(int64_t count) noexcept {
    int64_t bytes;
    if (__builtin_mul_overflow(count, int64_t{sizeof(T)}, &bytes)) return nullptr;
    return static_cast<T*>(acquire(bytes));
  }

 private:
  struct Stack;
  Stack* stack_ = nullptr;  // This thread's, found on first use.
  size_t taken_ = 0;
  std::vector<Block> large_;
#ifdef SPILE_GUARD_PAGES
  std::vector<Guarded> guarded_;
#endif
};

// How many blocks have been asked of malloc or the operating system.
int64_t allocation_count();

}  // namespace spile
