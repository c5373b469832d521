#include "runtime/team.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "runtime/call.h"
#include "runtime/threads.h"

namespace spile {
namespace {

constexpr int kSpins = 4000, kYields = 4000;
constexpr auto kNap = std::chrono::microseconds(100);

}  // namespace

int32_t ThreadTeam::run(Context* context, int64_t rank, Entry entry, void** buffers) {
  const int32_t status = entry(context, buffers);
  if (status == kOk) outboxes_[rank].has_left.store(true, std::memory_order_release);
  return status;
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

int32_t ThreadTeam::exchange(Context* context, int64_t rank, const Exchange& e) {
  const Group group = e.group;
  const Wish wish = e.wish_of(e.position);
  const int64_t bytes = e.bytes;
  Outbox& own = outboxes_[rank];
  const auto is_read = [&] { return own.unread.load(std::memory_order_acquire) == 0; };
  // Each reader has posted to this device, so it is in that exchange and will read or abandon.
  if (const int32_t status = wait(context, is_read, [] { return false; })) return status;
  if (!own.memory || own.memory.capacity() < size_t(bytes)) own.memory = Block(bytes);
  if (!own.memory) return kOutOfMemory;
  std::memcpy(own.memory.data(), e.data, own.bytes = bytes);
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
    if (wish.includes(position)) {
      std::memcpy(e.target + wish.place(position), theirs.memory.data() + wish.offset, wish.bytes);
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
  const Exchange e{Pattern(pattern), group, position, bytes, static_cast<const char*>(buffers[0]),
                   static_cast<char*>(buffers[1]), parameters + 4};
  if (pattern == kPermute && e.sources[position] < 0) std::memset(e.target, 0, bytes);
  return team->exchange(context, rank, e);
}

int32_t device_rank(Context* context, void** buffers, const int64_t*) {
  *static_cast<int32_t*>(buffers[0]) = Call::of(context).member.rank;
  return kOk;
}

}  // namespace spile
