#include "runtime/team.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "runtime/call.h"
#include "runtime/threads.h"

namespace spile {
namespace {

enum Pattern : int64_t { kGather, kAllToAll, kPermute };

constexpr int kSpins = 4000, kYields = 4000;
constexpr auto kNap = std::chrono::microseconds(100);

}  // namespace

bool ThreadTeam::join(int64_t rank) {
  return rank >= 0 && rank < size() && !outboxes_[rank].has_joined.exchange(true);
}

template <class Ready, class Hopeless>
int32_t ThreadTeam::wait(Context* context, Ready ready, Hopeless hopeless) {
  // With more devices than cores, spinning keeps the awaited device from running.
  for (int spins = size() <= thread_count() ? kSpins : 1; spins; --spins) {
    if (ready()) return kOk;
  }
  for (int64_t round = 0;; ++round) {
    const bool was_hopeless = hopeless();
    if (ready()) return kOk;
    if (const int32_t status = context->poll(context)) return status;
    if (was_hopeless) return kDevicesDisagree;
    round < kYields ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
  }
}

int32_t ThreadTeam::exchange(Context* context, int64_t rank, Group group, const void* data,
                             int64_t bytes, Wish wish) {
  Outbox& own = outboxes_[rank];
  const auto is_read = [&] { return own.unread.load(std::memory_order_acquire) == 0; };
  // Each reader has posted to this device, so it is in that exchange and will read or abandon.
  if (const int32_t status = wait(context, is_read, [] { return false; })) return status;
  if (!own.memory || own.memory.capacity() < size_t(bytes)) own.memory = Block(bytes);
  if (!own.memory) return kOutOfMemory;
  std::memcpy(own.memory.data(), data, own.bytes = bytes);
  own.unread.store(group.size - 1, std::memory_order_relaxed);
  for (int64_t position = 0; position < group.size; ++position) {
    const int64_t peer = group.rank(position);
    if (peer != rank) posted(rank, peer).store(true, std::memory_order_release);
  }

  for (int64_t position = 0; position < group.size; ++position) {
    const int64_t peer = group.rank(position);
    Outbox& theirs = outboxes_[peer];
    if (peer != rank) {
      const auto has_posted = [&] { return posted(peer, rank).load(std::memory_order_acquire); };
      const auto has_left = [&] { return theirs.has_left.load(std::memory_order_acquire); };
      if (const int32_t status = wait(context, has_posted, has_left)) return status;
      if (theirs.bytes != bytes) return kDevicesDisagree;
      posted(peer, rank).store(false, std::memory_order_relaxed);
    }
    if (wish.from <= position && position < wish.to) {
      std::memcpy(wish.target + (position - wish.from) * wish.bytes,
                  theirs.memory.data() + wish.offset, wish.bytes);
    }
    if (peer != rank) theirs.unread.fetch_sub(1, std::memory_order_release);
  }
  return kOk;
}

int32_t exchange(Context* context, void** buffers, const int64_t* parameters) {
  const auto [team, rank] = Call::of(context).member;
  const int64_t pattern = parameters[0], bytes = parameters[1];
  const int64_t stride = parameters[2], size = parameters[3], position = rank / stride % size;
  const Group group{rank - position * stride, stride, size};
  if (!team || group.rank(size - 1) >= team->size()) return kDevicesDisagree;
  Wish wish{0, size, 0, bytes, static_cast<char*>(buffers[1])};
  if (pattern == kAllToAll) {
    wish.bytes = bytes / size;
    wish.offset = position * wish.bytes;
  } else if (pattern == kPermute) {
    wish.from = parameters[4 + position];
    wish.to = wish.from + 1;
    if (wish.from < 0) std::memset(wish.target, 0, bytes);
  }
  return team->exchange(context, rank, group, buffers[0], bytes, wish);
}

int32_t device_rank(Context* context, void** buffers, const int64_t*) {
  *static_cast<int32_t*>(buffers[0]) = Call::of(context).member.rank;
  return kOk;
}

}  // namespace spile
