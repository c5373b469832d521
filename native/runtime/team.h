// Devices that run one program side by side, and the collective by which they talk.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/abi.h"
#include "runtime/memory.h"

namespace spile {

// The devices along one mesh axis: the ranks `first`, `first + stride`, and so on.
struct Group {
  int64_t first, stride, size;
  int64_t rank(int64_t position) const { return first + position * stride; }
};

// `bytes` from `offset` in the data of the positions `from` to `to` - 1, one after another.
struct Wish {
  int64_t from, to, offset, bytes;
  char* target;
};

// What a device needs of the others. Threads serve it here, and processes could.
class Team {
 public:
  virtual int64_t size() const = 0;

  // Every device of `group` calls this, each with `bytes` of data and its own wish.
  virtual int32_t exchange(Context*, int64_t rank, Group group, const void* data, int64_t bytes,
                           Wish wish) = 0;

  // Once one device has failed, the others give up at their next collective or poll.
  void abandon() { abandoned_.store(true, std::memory_order_relaxed); }
  bool is_abandoned() const { return abandoned_.load(std::memory_order_relaxed); }

 protected:
  ~Team() = default;

 private:
  std::atomic<bool> abandoned_{false};
};

// A team of threads, for one run. A device posts a copy of its data in an outbox that the team
// owns, so one that fails and frees its memory leaves nothing dangling.
class ThreadTeam final : public Team {
 public:
  explicit ThreadTeam(int64_t size) : outboxes_(size), posted_(size * size) {}

  int64_t size() const override { return outboxes_.size(); }
  int32_t exchange(Context*, int64_t rank, Group group, const void* data, int64_t bytes,
                   Wish wish) override;

  // Whether `rank` is in range and has not joined before.
  bool join(int64_t rank);
  void leave(int64_t rank) { outboxes_[rank].has_left.store(true, std::memory_order_release); }

 private:
  struct alignas(kAlignment) Outbox {
    std::atomic<int64_t> unread{0};
    int64_t bytes = 0;
    Block memory;
    std::atomic<bool> has_joined{false}, has_left{false};
  };

  std::atomic<bool>& posted(int64_t from, int64_t to) { return posted_[to * size() + from]; }
  template <class Ready, class Hopeless>
  int32_t wait(Context*, Ready, Hopeless);

  std::vector<Outbox> outboxes_;
  std::vector<std::atomic<bool>> posted_;
};

// A device's place in a team.
struct Member {
  Team* team = nullptr;
  int64_t rank = 0;
};

int32_t exchange(Context*, void** buffers, const int64_t* parameters);
int32_t device_rank(Context*, void** buffers, const int64_t* parameters);

}  // namespace spile
