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

enum Pattern : int64_t { kGather, kAllToAll, kPermute };

// `bytes` from `offset` in the data of the positions `from` to `to` - 1, one after another.
struct Wish {
  int64_t from, to, offset, bytes;
  bool includes(int64_t position) const { return from <= position && position < to; }
  int64_t place(int64_t position) const { return (position - from) * bytes; }
};

// One device's part in a collective, which abi.h describes.
struct Exchange {
  Pattern pattern;
  Group group;
  int64_t position, bytes;
  const char* data;
  char* target;
  const int64_t* sources;

  Wish wish_of(int64_t member) const {
    if (pattern == kPermute) return {sources[member], sources[member] + 1, 0, bytes};
    const int64_t share = pattern == kAllToAll ? bytes / group.size : bytes;
    return {0, group.size, pattern == kAllToAll ? member * share : 0, share};
  }
};

// What a device needs of the others, for one run.
class Team {
 public:
  explicit Team(int64_t size) : has_joined_(size) {}
  virtual ~Team() = default;

  int64_t size() const { return has_joined_.size(); }

  // Whether `rank` is in range and has not joined before.
  bool join(int64_t rank) { return rank >= 0 && rank < size() && !has_joined_[rank].exchange(true); }

  virtual int32_t run(Context*, int64_t rank, Entry, void** buffers) = 0;

  // Every device of the group calls this.
  virtual int32_t exchange(Context*, int64_t rank, const Exchange&) = 0;

  // Once one device has failed, the others give up at their next collective or poll.
  void abandon() { abandoned_.store(true); }
  bool is_abandoned() const { return abandoned_.load(); }

 private:
  std::vector<std::atomic<bool>> has_joined_;
  std::atomic<bool> abandoned_{false};
};

// A team of threads in one process. A device posts a copy of its data in an outbox that the team
// owns, so one that fails and frees its memory leaves nothing dangling.
class ThreadTeam final : public Team {
 public:
  explicit ThreadTeam(int64_t size) : Team(size), outboxes_(size), posted_(size * size) {}

  int32_t run(Context*, int64_t rank, Entry, void** buffers) override;
  int32_t exchange(Context*, int64_t rank, const Exchange&) override;

 private:
  struct alignas(kAlignment) Outbox {
    std::atomic<int64_t> unread{0};
    int64_t bytes = 0;
    Block memory;
    std::atomic<bool> has_left{false};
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
