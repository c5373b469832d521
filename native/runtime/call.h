// One run of an entry point. The program that hosts the runtime fills in the virtual functions.
#pragma once

#include <array>
#include <chrono>

#include "runtime/abi.h"
#include "runtime/memory.h"

namespace spile {

// In the order of `Context::routines`.
inline constexpr std::array kRoutineNames = {"gemm", "cholesky", "triangular_solve", "argsort",
                                             "callback"};

class Call : public Context {
 public:
  Call();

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

  Scratch scratch_;
  std::chrono::steady_clock::time_point next_signal_check_{};
};

}  // namespace spile
