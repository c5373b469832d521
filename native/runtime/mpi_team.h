// A team whose devices live in several processes, and talk through the MPI that the host has loaded.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/team.h"

namespace spile {

// MPI's handles are ints in some libraries and pointers in others. Either is passed as a word, so
// one build serves them all.
struct Mpi {
  using Handle = uintptr_t;

  int (*isend)(const void*, int count, Handle type, int process, int tag, Handle comm, Handle*);
  int (*irecv)(void*, int count, Handle type, int process, int tag, Handle comm, Handle*);
  int (*test)(Handle* request, int* is_done, void* status);
  int (*cancel)(Handle* request);
  int (*get_count)(const void* status, Handle type, int* count);
  int (*error_class)(int code, int* kind);
  Handle comm, byte, err_truncate;
};

// Messages between two devices arrive in order, so what should match can be checked. A run opens
// with a fingerprint of the program and closes with an empty message, and no other is empty. A
// device that is out of step thus gets an error, where it would otherwise wait for ever.
class MpiTeam final : public Team {
 public:
  static constexpr int kMostPerProcess = 128;  // A tag of 15 bits names both ends.

  // `processes` has the MPI rank of each device.
  MpiTeam(const Mpi& mpi, const std::vector<int>& processes, uint64_t fingerprint);

  int32_t run(Context*, int64_t rank, Entry, void** buffers) override;
  int32_t exchange(Context*, int64_t rank, const Exchange&) override;

 private:
  class Round;
  struct Address {
    int process, slot;  // The slot counts this team's devices in that process.
  };

  int32_t open(Context*, int64_t rank);
  int32_t close(Context*, int64_t rank);
  int32_t gather_by_doubling(Context*, int64_t rank, const Exchange&);

  const Mpi mpi_;
  std::vector<Address> addresses_;
  const uint64_t fingerprint_;
  std::atomic<int> rounds_{0};  // How many threads are calling MPI.
};

}  // namespace spile
