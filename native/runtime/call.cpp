#include "runtime/call.h"

#include "runtime/blas.h"
#include "runtime/routines.h"
#include "runtime/threads.h"

namespace spile {
namespace {

// Handling signals may wait for the host's lock, so it is done only as often as a person notices.
constexpr auto kSignalInterval = std::chrono::milliseconds(50);

int32_t callback(Context* context, void** buffers, const int64_t* parameters) {
  return Call::of(context).run_callback(parameters[0], buffers);
}

int32_t prepare_blas(Context* context, void**, const int64_t*) { return require_blas(context); }

constexpr std::array<Routine, kRoutineNames.size()> kRoutines = {
    gemm, cholesky, triangular_solve, factorise, fft, argsort, callback, exchange, device_rank,
    sparse_product, prepare_blas, scatter_add};

}  // namespace

int32_t run_routine(Context* context, void** buffers) {
  const auto* request = static_cast<const int64_t*>(buffers[0]);
  return kRoutines[request[0]](context, buffers + 1, request + 1);
}

Call::Call(Member member) : member(member) {
  acquire = [](Context* context, int64_t bytes) { return of(context).scratch_.acquire(bytes); };
  parallel = run_parallel;
  poll = [](Context* context) { return of(context).poll_signals(); };
  routines = kRoutines.data();
  borrow = [](Context* context, int64_t bytes) -> void* {
    try {
      return of(context).borrowed_.emplace_front().acquire(bytes);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  };
  give_back = [](Context* context) { of(context).borrowed_.pop_front(); };
}

int32_t Call::poll_signals() {
  if (member.team && member.team->is_abandoned()) return kAbandoned;
  const int32_t known = interruption_.load(std::memory_order_relaxed);
  if (known != kOk || std::this_thread::get_id() != caller_) return known;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_signal_check_) return kOk;
  const bool is_first = next_signal_check_ == decltype(now){};
  next_signal_check_ = now + kSignalInterval;
  return is_first ? kOk : interruption_ = handle_signals();
}

}  // namespace spile
