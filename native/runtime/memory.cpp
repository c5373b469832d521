#include "runtime/memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes) ((void)0)
#endif

namespace spile {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kMappedFrom = size_t{128} << 10;
constexpr size_t kLargestRequest = size_t{1} << 46;
constexpr size_t kIdleLimit = size_t{512} << 20;
constexpr size_t kIdleSlack = size_t{4} << 20;
constexpr size_t kStackBytes = size_t{256} << 10;

// Capacities come in eight steps for each doubling, so that nearby sizes share blocks.
constexpr int kStepBits = 3;
constexpr int kClasses = 48 << kStepBits;

size_t round_up(size_t n, size_t step) { return (n + step - 1) & ~(step - 1); }

size_t capacity_for(size_t bytes) {
  bytes = std::max(bytes, kAlignment);
  return round_up(bytes, std::max(kAlignment, std::bit_floor(bytes) >> kStepBits));
}

int class_of(size_t capacity) {
  const int exponent = std::bit_width(capacity) - 1;
  const size_t step = (capacity >> (exponent - kStepBits)) & ((1 << kStepBits) - 1);
  return (exponent << kStepBits) + static_cast<int>(step);
}

std::atomic<int64_t> allocations{0};

char* system_allocate(size_t capacity) {
  allocations.fetch_add(1, std::memory_order_relaxed);
  if (capacity < kMappedFrom) return static_cast<char*>(std::aligned_alloc(kAlignment, capacity));
  // Huge pages need an aligned range, so map more than is needed and trim both ends.
  const size_t extra = capacity >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, capacity + extra, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  if (!extra) return start;
  const size_t head = -reinterpret_cast<uintptr_t>(start) & (kHugePage - 1);
  if (head) munmap(start, head);
  munmap(start + head + capacity, extra - head);
#ifdef MADV_HUGEPAGE
  madvise(start + head, capacity, MADV_HUGEPAGE);
#endif
  return start + head;
}

void system_free(void* data, size_t capacity) {
  if (capacity < kMappedFrom) {
    std::free(data);
  } else {
    munmap(data, capacity);
  }
}

thread_local std::string spill_folder;

// The space is claimed now, since a full disk would otherwise be a bus error at the first store.
bool reserve(int file, size_t bytes) {
#ifdef __APPLE__
  fstore_t request{F_ALLOCATEALL, F_PEOFPOSMODE, 0, off_t(bytes), 0};
  return fcntl(file, F_PREALLOCATE, &request) != -1 && ftruncate(file, bytes) == 0;
#else
  return posix_fallocate(file, 0, bytes) == 0;
#endif
}

char* map_file(size_t capacity) {
  char path[4096];
  const size_t length = std::snprintf(path, sizeof path, "%s/spile-XXXXXX", spill_folder.c_str());
  const int file = length < sizeof path ? mkstemp(path) : -1;
  if (file < 0) return nullptr;
  unlink(path);
  void* mapped = reserve(file, capacity)
                     ? mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  close(file);
  return mapped == MAP_FAILED ? nullptr : static_cast<char*>(mapped);
}

// Idle blocks. Together with those in use they stay near the most that was ever in use at once, so
// pooling hardly raises a program's peak memory.
class Pool {
 public:
  static Pool& instance() {
    static Pool* pool = new Pool;  // Never destroyed: arrays may outlive static destructors.
    return *pool;
  }

  char* take(size_t capacity) {
    std::lock_guard lock(mutex_);
    char* data = pop(class_of(capacity));
    if (!data) {
      const size_t needed = used_ + capacity;
      const size_t peak = std::max(peak_, needed);
      trim_to(peak + peak / 4 + kIdleSlack - needed);
      data = system_allocate(capacity);
    }
    if (!data) {
      trim_to(0);
      data = system_allocate(capacity);
    }
    if (data) peak_ = std::max(peak_, used_ += capacity);
    return data;
  }

  void give(char* data, size_t capacity) {
    std::lock_guard lock(mutex_);
    used_ -= capacity;
    if (capacity > kIdleLimit) return system_free(data, capacity);
    trim_to(kIdleLimit - capacity);
    Idle*& head = idle_lists_[class_of(capacity)];
    head = new (data) Idle{head, capacity};
    idle_ += capacity;
    ASAN_POISON_MEMORY_REGION(head + 1, capacity - sizeof(Idle));
  }

 private:
  struct Idle {
    Idle* next;
    size_t capacity;
  };

  Pool() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  char* pop(int size_class) {
    Idle* block = idle_lists_[size_class];
    if (!block) return nullptr;
    idle_lists_[size_class] = block->next;
    idle_ -= block->capacity;
    ASAN_UNPOISON_MEMORY_REGION(block, block->capacity);
    return reinterpret_cast<char*>(block);
  }

  // Classes take turns, so that sizes that are no longer asked for leave in the end.
  void trim_to(size_t limit) {
    while (idle_ > limit) {
      next_victim_ = (next_victim_ + 1) % kClasses;
      if (const Idle* block = idle_lists_[next_victim_]) {
        const size_t capacity = block->capacity;
        system_free(pop(next_victim_), capacity);
      }
    }
  }

  std::mutex mutex_;
  std::array<Idle*, kClasses> idle_lists_{};
  size_t used_ = 0, peak_ = 0, idle_ = 0;
  int next_victim_ = 0;
};

}  // namespace

Block::Block(size_t bytes) noexcept {
  if (bytes > kLargestRequest) return;
  capacity_ = capacity_for(bytes);
  is_file_ = capacity_ > kStackBytes && !spill_folder.empty();
  data_ = is_file_ ? map_file(capacity_) : Pool::instance().take(capacity_);
}

Block::~Block() {
  if (data_ && is_file_) munmap(data_, capacity_);
  if (data_ && !is_file_) Pool::instance().give(data_, capacity_);
}

std::string spill_to(std::string folder) { return std::exchange(spill_folder, std::move(folder)); }

struct Scratch::Stack {
  Block memory{kStackBytes};
  size_t top = 0;
};

Scratch::~Scratch() {
  if (stack_) stack_->top -= taken_;
}

void* Scratch::acquire(int64_t bytes) noexcept {
  if (bytes < 0) return nullptr;
#ifdef SPILE_GUARD_PAGES
  if (spill_folder.empty()) return guarded_.emplace_back(round_up(bytes, kAlignment), true).data();
#endif
  if (!stack_) {
    thread_local Stack stack;
    stack_ = &stack;
  }
  const size_t size = round_up(static_cast<size_t>(bytes), kAlignment);
  if (stack_->memory && size <= kStackBytes - stack_->top) {
    char* data = stack_->memory.data() + stack_->top;
    stack_->top += size;
    taken_ += size;
    return data;
  }
  try {
    return large_.emplace_back(size).data();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

int64_t allocation_count() { return allocations.load(std::memory_order_relaxed); }

}  // namespace spile
