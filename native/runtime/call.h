// One run of an entry point. The program that hosts the runtime fills in the virtual functions.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <forward_list>
#include <thread>

#include "runtime/abi.h"
#include "runtime/memory.h"
#include "runtime/team.h"

namespace spile {

// In the order of `Context::routines`.
inline constexpr std::array kRoutineNames = {"gemm", "cholesky", "triangular_solve", "factorise",
                                             "fft",  "argsort",  "callback",
                                             "exchange", "device_rank", "sparse_product",
                                             "load_blas", "scatter_add"};

// An entry point that calls one routine. Its first buffer holds the routine's position and then
// its parameters, and the others are the routine's own.
int32_t run_routine(Context* context, void** buffers);

class Call : public Context {
 public:
  explicit Call(Member member = {});

  const Member member;

  // All three are called on the thread that made the call, and return a Status.
  virtual int32_t handle_signals() noexcept = 0;
  virtual int32_t run_callback(int64_t slot, void** buffers) noexcept = 0;
  // Calls `load_blas` with the library's path.
  virtual int32_t provide_blas() noexcept = 0;

  static Call& of(Context* context) { return *static_cast<Call*>(context); }

 protected:
  ~Call() = default;

 private:
  int32_t poll_signals();

  const std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<int32_t> interruption_{kOk};
  Scratch scratch_;
  std::forward_list<Scratch> borrowed_;
  std::chrono::steady_clock::time_point next_signal_check_{};
};

}  // namespace spile
