#include "runtime/threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "runtime/memory.h"

namespace spile {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kSpinTime = std::chrono::microseconds(100);
constexpr long kMostThreads = 1024;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Whether `ready()` came true within the spin time.
template <class Ready>
bool spin_until(Ready ready) {
  if (ready()) return true;
  const auto deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      relax();
    }
  } while (Clock::now() < deadline);
  return false;
}

// Reads up to two numbers, and leaves those that are missing as they were.
void read_numbers(const char* path, long* first, long* second) {
  if (FILE* file = std::fopen(path, "r")) {
    [[maybe_unused]] const int count = std::fscanf(file, "%ld %ld", first, second);
    std::fclose(file);
  }
}

long cpus_in_quota() {
  long quota = 0, period = 0, unused;
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
  read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
  read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
  return quota > 0 && period > 0 ? (quota + period - 1) / period : kMostThreads;
}

long cpus_in_affinity() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return std::thread::hardware_concurrency();
}

int default_thread_count() {
  const char* text = std::getenv("SPILE_NUM_THREADS");
  const long chosen = text ? std::strtol(text, nullptr, 10) : 0;
  return std::clamp(chosen > 0 ? chosen : std::min(cpus_in_affinity(), cpus_in_quota()), 1L,
                    kMostThreads);
}

std::atomic<int> thread_limit{default_thread_count()};

struct Loop {
  Chunk chunk;
  void** arguments;
  int64_t count, scratch_bytes;
};

// Runs one loop at a time. A thread first claims a chunk by lowering `unclaimed_`, and only then
// looks at the loop, which cannot end before that chunk does. So a worker that wakes late finds
// nothing to claim, and nobody waits for it.
class Pool {
 public:
  bool try_reserve() { return !reserved_.exchange(true, std::memory_order_acquire); }

  // Ends the reservation.
  int32_t run(Context* context, const Loop& loop, void* scratch) {
    start_workers();
    loop_ = loop;
    out_of_memory_.store(false, std::memory_order_relaxed);
    back_.store(loop.count, std::memory_order_relaxed);
    unfinished_.store(loop.count, std::memory_order_relaxed);
    unclaimed_.store(loop.count);
    wake_workers();

    // The caller goes up from the first chunk and the workers down from the last, so that in
    // repeated loops the same data meets the same cache.
    int32_t status = kOk;
    int64_t settled = 0;
    while (status == kOk && claim()) {
      loop.chunk(loop.arguments, settled++, scratch);
      status = context->poll(context);
    }
    if (status != kOk) settled += std::max<int64_t>(unclaimed_.exchange(0), 0);
    const auto finished = [&] { return unfinished_.load(std::memory_order_acquire) == settled; };
    while (!spin_until(finished)) {
      status = context->poll(context);  // The workers learn of a signal from this thread.
      std::this_thread::yield();
    }

    if (status == kOk && out_of_memory_.load(std::memory_order_relaxed)) status = kOutOfMemory;
    reserved_.store(false, std::memory_order_release);
    return status;
  }

 private:
  bool claim() { return unclaimed_.fetch_sub(1, std::memory_order_acquire) > 0; }

  void start_workers() {
    if (workers_ + 1 >= thread_count()) return;
    sigset_t all, previous;  // Workers inherit the mask, so signals go to the host's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    try {
      for (; workers_ + 1 < thread_count(); ++workers_) {
        std::thread(&Pool::work, this, workers_ + 1).detach();
      }
    } catch (const std::exception&) {
      set_thread_count(workers_ + 1);  // The system allows no more.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  void wake_workers() {
    if (!has_sleepers_.load()) return;
    {
      std::lock_guard lock(mutex_);
      has_sleepers_.store(false);
    }
    wakeup_.notify_all();
  }

  void work(int number) {
    Block scratch;
    const auto allowed = [&] { return number < thread_count(); };
    const auto has_work = [&] { return unclaimed_.load() > 0 && allowed(); };
    while (true) {
      if (allowed() && spin_until(has_work)) {
        if (claim()) run_last_chunk(scratch);
        continue;
      }
      scratch = Block();
      std::unique_lock lock(mutex_);
      has_sleepers_.store(true);
      if (!has_work()) wakeup_.wait(lock);
    }
  }

  void run_last_chunk(Block& scratch) {
    const size_t bytes = loop_.scratch_bytes;
    if (!scratch || scratch.capacity() < bytes) scratch = Block(bytes);
    const int64_t index = back_.fetch_sub(1, std::memory_order_relaxed) - 1;
    if (scratch) {
      loop_.chunk(loop_.arguments, index, scratch.data());
    } else {
      out_of_memory_.store(true, std::memory_order_relaxed);
    }
    unfinished_.fetch_sub(1, std::memory_order_release);
  }

  // One cache line carries all that a hand-off needs.
  alignas(kAlignment) std::atomic<int64_t> unclaimed_{0};
  std::atomic<int64_t> back_{0};
  std::atomic<int64_t> unfinished_{0};  // Only workers lower it.
  Loop loop_{};
  std::atomic<bool> out_of_memory_{false};

  alignas(kAlignment) std::atomic<bool> reserved_{false};
  std::atomic<bool> has_sleepers_{false};
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable wakeup_;
};

// Whether a short loop that repeats is worth sharing out. That depends on how far apart the cores
// are and on what their caches hold, so both ways are timed. No result depends on the answer.
class Habit {
 public:
  static Habit& of(const Loop& loop) {
    thread_local Habit habits[64];
    const auto key = reinterpret_cast<uintptr_t>(loop.chunk) + 16 * loop.count + loop.scratch_bytes;
    Habit& habit = habits[(key * 0x9E3779B97F4A7C15) >> 58];
    if (habit.key_ != key) habit = Habit(), habit.key_ = key;
    return habit;
  }

  bool should_share() {
    if (shared_ > kShort) return true;
    const bool is_trial = calls_++ % kTrialPeriod < 2;  // The first of the two warms the caches.
    return (shared_ < alone_) != is_trial;
  }

  void record(bool was_shared, Clock::duration time) { (was_shared ? shared_ : alone_) = time; }

 private:
  static constexpr auto kShort = std::chrono::microseconds(40);
  static constexpr unsigned kTrialPeriod = 128;

  uintptr_t key_ = 0;
  unsigned calls_ = 0;
  Clock::duration shared_ = Clock::duration::max(), alone_ = Clock::duration::max();
};

int32_t run_alone(Context* context, const Loop& loop, void* scratch) {
  for (int64_t index = 0; index < loop.count; ++index) {
    loop.chunk(loop.arguments, index, scratch);
    if (const int32_t status = context->poll(context)) return status;
  }
  return kOk;
}

// Never destroyed, since its workers never end. A forked child has none of them, and starts anew.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_count() { return thread_limit.load(std::memory_order_relaxed); }

void set_thread_count(int count) { thread_limit = std::clamp<long>(count, 1, kMostThreads); }

int32_t run_parallel(Context* context, Chunk chunk, void** arguments, int64_t count,
                     int64_t scratch_bytes) {
  Scratch scope;
  void* scratch = scope.acquire(scratch_bytes);
  if (!scratch) return kOutOfMemory;
  const Loop loop{chunk, arguments, count, scratch_bytes};
  if (count <= 1 || thread_count() == 1) return run_alone(context, loop, scratch);
  const bool is_shared = Habit::of(loop).should_share() && pool->try_reserve();
  const auto start = Clock::now();
  const int32_t status =
      is_shared ? pool->run(context, loop, scratch) : run_alone(context, loop, scratch);
  Habit::of(loop).record(is_shared, Clock::now() - start);  // An inner loop may have displaced it.
  return status;
}

}  // namespace spile
