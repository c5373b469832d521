#include "runtime/threads.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <new>
#include <thread>

#include "runtime/limits.h"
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

const int cpus = std::min(usable_cpus(), kMostThreads);

// Batch schedulers and joblib tell each process its share through OpenMP's variable.
int default_thread_count() {
  for (const char* name : {"SPILE_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* text = std::getenv(name);
    char* end = nullptr;
    const long chosen = text ? std::strtol(text, &end, 10) : 0;
    if (text && end != text) return chosen > 0 ? std::min(chosen, kMostThreads) : cpus;
  }
  return cpus;
}

std::atomic<int> thread_limit{default_thread_count()};

struct Loop {
  Context* context;
  Chunk chunk;
  void** arguments;
  int64_t count, scratch_bytes;
};

// The chunks that are meant for one thread. It takes them from the front, so that in repeated loops
// the same data meets the same cache. Threads with nothing left steal from the back.
class alignas(kAlignment) Range {
 public:
  static constexpr int64_t kLongest = UINT32_MAX;

  // Releases the loop's description to whoever takes a chunk.
  void set(uint64_t first, uint64_t end) {
    bounds_.store(first << 32 | end, std::memory_order_release);
  }

  bool is_empty() const { return length(bounds_.load(std::memory_order_relaxed)) == 0; }

  // A chunk, or -1.
  int64_t take(bool from_front) {
    uint64_t seen = bounds_.load(std::memory_order_relaxed);
    while (length(seen) > 0) {
      const uint64_t rest = from_front ? seen + (uint64_t{1} << 32) : seen - 1;
      if (bounds_.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
        return from_front ? seen >> 32 : rest & kLongest;
      }
    }
    return -1;
  }

  int64_t take_all() { return length(bounds_.exchange(0, std::memory_order_relaxed)); }

 private:
  static int64_t length(uint64_t bounds) { return (bounds & kLongest) - (bounds >> 32); }

  std::atomic<uint64_t> bounds_{0};
};

// A loop in progress. Jobs are reused and never freed, so a thread may look at their ranges at any
// time. It first takes a chunk, and only then reads `loop`, which cannot end before that chunk is
// reported. So a worker that wakes late finds nothing to take, and nobody waits for it.
struct Job {
  static constexpr int kMostRanges = 256;

  bool has_work() const {
    const Range* end = ranges + used.load(std::memory_order_relaxed);
    return !std::all_of(ranges, end, [](const Range& range) { return range.is_empty(); });
  }

  // Runs chunks until none is left to take. Returns whether there were any.
  bool help(int number, Block& scratch) {
    const int count = used.load(std::memory_order_relaxed);
    bool has_helped = false;
    for (int k = 0; k < count; ++k) {
      const int owner = (number + k) % count;
      int64_t done = 0;
      for (int64_t index; (index = ranges[owner].take(owner == number)) >= 0; ++done) {
        const size_t bytes = loop.scratch_bytes;
        if (!scratch || scratch.capacity() < bytes) scratch = Block(bytes);
        if (scratch) {
          loop.chunk(loop.arguments, index, scratch.data());
        } else {
          out_of_memory.store(true, std::memory_order_relaxed);
        }
      }
      if (done) unfinished.fetch_sub(done, std::memory_order_release);
      has_helped |= done > 0;
    }
    return has_helped;
  }

  alignas(kAlignment) std::atomic<bool> is_reserved{false};
  alignas(kAlignment) Loop loop{};
  std::atomic<int> used{0};  // Of `ranges`.
  std::atomic<bool> out_of_memory{false};
  alignas(kAlignment) std::atomic<int64_t> unfinished{0};  // Only helpers lower it.
  Range ranges[kMostRanges];
};

// A stack of jobs, so that loops within loops, and those of several callers, share the workers.
class Pool {
 public:
  // A job that is not in use, or null if there are too many.
  Job* reserve() {
    for (std::atomic<Job*>& slot : jobs_) {
      Job* job = slot.load(std::memory_order_acquire);
      if (!job) {
        Job* const made = new (std::nothrow) Job;
        if (!made) return nullptr;
        if (slot.compare_exchange_strong(job, made, std::memory_order_acq_rel)) job = made;
        if (job != made) delete made;
      }
      if (!job->is_reserved.exchange(true, std::memory_order_acquire)) return job;
    }
    return nullptr;
  }

  // Shares a loop among up to `threads`, and ends the reservation.
  int32_t run(Job& job, const Loop& loop, int threads, void* scratch) {
    start_workers(threads);
    const int count = std::min<int64_t>({loop.count, threads, Job::kMostRanges});
    job.loop = loop;
    job.used.store(count, std::memory_order_relaxed);
    job.out_of_memory.store(false, std::memory_order_relaxed);
    job.unfinished.store(loop.count, std::memory_order_relaxed);
    for (int k = 0; k < count; ++k) {
      job.ranges[k].set(loop.count * k / count, loop.count * (k + 1) / count);
    }
    // Beside another job, the first workers may be busy, and any may be needed.
    const bool is_first = &job == jobs_[0].load(std::memory_order_relaxed);
    wanted_.store(is_first && count < Job::kMostRanges ? count : threads, std::memory_order_relaxed);
    announcements_.fetch_add(1);
    wake_two();

    int32_t status = kOk;
    int64_t settled = 0;
    for (int k = 0; k < count; ++k) {
      for (int64_t index; status == kOk && (index = job.ranges[k].take(k == 0)) >= 0; ++settled) {
        loop.chunk(loop.arguments, index, scratch);
        status = loop.context->poll(loop.context);
      }
      if (status != kOk) settled += job.ranges[k].take_all();
    }
    const auto finished = [&] { return job.unfinished.load(std::memory_order_acquire) == settled; };
    while (!spin_until(finished)) {
      status = loop.context->poll(loop.context);  // The workers learn of a signal from this thread.
      std::this_thread::yield();
    }

    if (status == kOk && job.out_of_memory.load(std::memory_order_relaxed)) status = kOutOfMemory;
    job.is_reserved.store(false, std::memory_order_release);
    return status;
  }

 private:
  static constexpr int kMostJobs = 64;

  struct Sleeper {
    std::atomic<bool> is_asleep{false};
    std::mutex mutex;
    std::condition_variable alarm;
  };

  void start_workers(int threads) {
    if (started_.load(std::memory_order_acquire) >= threads) return;
    std::lock_guard lock(starting_);
    sigset_t all, previous;  // Workers inherit the mask, so signals go to the host's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    int number = started_.load(std::memory_order_relaxed);
    try {
      for (; number < threads; started_.store(++number)) {
        if (!sleepers_[number]) sleepers_[number] = new Sleeper;
        std::thread(&Pool::work, this, number).detach();
      }
    } catch (const std::exception&) {
      set_thread_count(number);  // The system allows no more.
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  // Each worker that wakes and finds work calls this too, so that many wake in logarithmic time.
  void wake_two() {
    if (asleep_.load() == 0) return;
    const int end = std::min(wanted_.load(std::memory_order_relaxed), started_.load());
    for (int number = 1, woken = 0; number < end && woken < 2; ++number) {
      Sleeper& sleeper = *sleepers_[number];
      if (!sleeper.is_asleep.load() || !sleeper.is_asleep.exchange(false)) continue;
      asleep_.fetch_sub(1);
      std::lock_guard lock(sleeper.mutex);  // It is waiting, or has yet to look at its flag.
      sleeper.alarm.notify_one();
      ++woken;
    }
  }

  // The flags are set before the announcements are read, and a caller does the reverse. All four
  // are sequentially consistent, so at least one of the two sees the other.
  void sleep(Sleeper& self, uint64_t seen) {
    std::unique_lock lock(self.mutex);
    asleep_.fetch_add(1);
    self.is_asleep.store(true);
    if (announcements_.load() != seen && self.is_asleep.exchange(false)) asleep_.fetch_sub(1);
    self.alarm.wait(lock, [&] { return !self.is_asleep.load(); });
  }

  void work(int number) {
    Block scratch;
    for (bool has_slept = false;;) {
      const uint64_t seen = announcements_.load();
      const bool is_allowed = number < thread_count();
      bool has_helped = false;
      for (int k = 0; is_allowed && k < kMostJobs; ++k) {
        Job* const job = jobs_[k].load(std::memory_order_acquire);
        if (!job) break;
        if (has_slept && job->has_work()) wake_two();
        has_helped |= job->help(number, scratch);
      }
      // A worker that the last loop did not want, or that has no core of its own, stops spinning.
      const bool may_spin = is_allowed && number < cpus &&
                            (has_helped || number < wanted_.load(std::memory_order_relaxed));
      has_slept = !(may_spin && spin_until([&] { return announcements_.load() != seen; }));
      if (has_slept) {
        scratch = Block();
        sleep(*sleepers_[number], seen);
      }
    }
  }

  // What spinning workers watch.
  alignas(kAlignment) std::atomic<uint64_t> announcements_{0};
  std::atomic<int> wanted_{0};  // Only workers with lower numbers are woken.

  alignas(kAlignment) std::atomic<int> asleep_{0};
  std::atomic<int> started_{1};  // Threads. A caller is number 0.
  std::atomic<Job*> jobs_[kMostJobs]{};
  std::mutex starting_;
  Sleeper* sleepers_[kMostThreads]{};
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

  // Threads beyond the cores take turns on them, which only a long loop can afford.
  int threads() {
    if (shared_ > kLong) return thread_count();
    const bool is_trial = calls_++ % kTrialPeriod < 2;  // The first of the two warms the caches.
    const bool should_share = shared_ > kShort || (shared_ < alone_) != is_trial;
    return should_share ? std::min(thread_count(), cpus) : 1;
  }

  void record(bool was_shared, Clock::duration time) { (was_shared ? shared_ : alone_) = time; }

 private:
  static constexpr auto kShort = std::chrono::microseconds(40);
  static constexpr auto kLong = std::chrono::milliseconds(10);
  static constexpr unsigned kTrialPeriod = 128;

  uintptr_t key_ = 0;
  unsigned calls_ = 0;
  Clock::duration shared_ = Clock::duration::max(), alone_ = Clock::duration::max();
};

int32_t run_alone(const Loop& loop, void* scratch) {
  for (int64_t index = 0; index < loop.count; ++index) {
    loop.chunk(loop.arguments, index, scratch);
    if (const int32_t status = loop.context->poll(loop.context)) return status;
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
  const Loop loop{context, chunk, arguments, count, scratch_bytes};
  if (count <= 1 || count > Range::kLongest || thread_count() == 1) return run_alone(loop, scratch);
  const int threads = Habit::of(loop).threads();
  Job* const job = threads > 1 ? pool->reserve() : nullptr;
  const auto start = Clock::now();
  const int32_t status = job ? pool->run(*job, loop, threads, scratch) : run_alone(loop, scratch);
  Habit::of(loop).record(job, Clock::now() - start);  // An inner loop may have displaced it.
  return status;
}

}  // namespace spile
