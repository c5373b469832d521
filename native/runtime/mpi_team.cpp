#include "runtime/mpi_team.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <thread>

#include "runtime/memory.h"

namespace spile {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int64_t kLargestMessage = int64_t{1} << 30;  // MPI counts in ints.
constexpr int64_t kDoublingBelow = 16 << 10;  // Bytes. Above, bandwidth counts more than latency.
constexpr int kSpins = 200;
// MPI moves data only while it is called, so a device naps only once the wait is plainly long.
constexpr auto kYieldTime = std::chrono::milliseconds(100);
constexpr auto kNap = std::chrono::microseconds(50);

}  // namespace

// Messages that one device has under way together.
class MpiTeam::Round {
 public:
  // At most one message goes each way for each of `peers`, and none is longer than `bytes`.
  Round(MpiTeam& team, int64_t rank, int64_t peers, int64_t bytes)
      : team_(team), mpi_(team.mpi_), own_(team.addresses_[rank]) {
    const int64_t most = 2 * peers * (bytes / kLargestMessage + 1);
    messages_ = most <= int64_t(std::size(few_)) ? few_ : scratch_.array<Message>(most);
    team_.rounds_.fetch_add(1);
    status_ = team.is_abandoned() ? kAbandoned : messages_ ? kOk : kOutOfMemory;
  }

  void send(int64_t peer, const char* data, int64_t bytes) {
    const Address to = team_.addresses_[peer];
    in_pieces(bytes, [&](int64_t start, int count, Message& message) {
      message.expected = -1;
      return mpi_.isend(data + start, count, mpi_.byte, to.process, tag(own_, to), mpi_.comm,
                        &message.request);
    });
  }

  void receive(int64_t peer, char* data, int64_t bytes) {
    const Address from = team_.addresses_[peer];
    in_pieces(bytes, [&](int64_t start, int count, Message& message) {
      message.expected = count;
      return mpi_.irecv(data + start, count, mpi_.byte, from.process, tag(from, own_), mpi_.comm,
                        &message.request);
    });
  }

  // Every round ends with this.
  int32_t finish(Context* context) {
    Clock::time_point nap_from;
    for (int64_t turn = 0; status_ == kOk && !test_all(); ++turn) {
      if (turn < kSpins || status_ != kOk) continue;
      if (turn == kSpins) nap_from = Clock::now() + kYieldTime;
      status_ = context->poll(context);
      Clock::now() < nap_from ? std::this_thread::yield() : std::this_thread::sleep_for(kNap);
    }
    if (status_ != kOk) return give_up();
    team_.rounds_.fetch_sub(1);
    return kOk;
  }

 private:
  struct Message {
    Mpi::Handle request;
    int expected;  // Bytes, or -1 if it is being sent.
  };

  static int tag(Address from, Address to) { return from.slot * kMostPerProcess + to.slot; }

  template <class Start>
  void in_pieces(int64_t bytes, Start start) {
    for (int64_t done = 0; status_ == kOk && (done == 0 || done < bytes); done += kLargestMessage) {
      Message& message = messages_[count_] = {};
      if (succeeded(start(done, int(std::min(bytes - done, kLargestMessage)), message))) ++count_;
    }
  }

  bool succeeded(int code) {
    if (!code) return true;
    int kind = 0;
    mpi_.error_class(code, &kind);
    status_ = Mpi::Handle(kind) == mpi_.err_truncate ? kDevicesDisagree : kTransportFailed;
    return false;
  }

  // Whether no message is left.
  bool test_all() {
    for (int64_t k = count_ - 1; k >= 0 && status_ == kOk; --k) {
      alignas(16) char report[128];  // Room for any library's MPI_Status.
      int is_done = 0, received = -1;
      Message& message = messages_[k];
      if (succeeded(mpi_.test(&message.request, &is_done, report))) {
        if (!is_done) continue;
        if (message.expected >= 0) mpi_.get_count(report, mpi_.byte, &received);
        if (received != message.expected) status_ = kDevicesDisagree;
      }
      message = messages_[--count_];
    }
    return count_ == 0;
  }

  // The buffers are about to be freed, so wait until no thread can make MPI touch them. The host
  // makes no more calls after a failure.
  int32_t give_up() {
    team_.abandon();
    for (int64_t k = 0; k < count_; ++k) {
      if (messages_[k].expected >= 0) mpi_.cancel(&messages_[k].request);
    }
    team_.rounds_.fetch_sub(1);
    while (team_.rounds_.load()) std::this_thread::yield();
    return status_;
  }

  MpiTeam& team_;
  const Mpi& mpi_;
  const Address own_;
  Scratch scratch_;
  Message few_[8];
  Message* messages_;
  int64_t count_ = 0;
  int32_t status_;
};

MpiTeam::MpiTeam(const Mpi& mpi, const std::vector<int>& processes, uint64_t fingerprint)
    : Team(processes.size()), mpi_(mpi), fingerprint_(fingerprint) {
  std::map<int, int> counts;
  for (const int process : processes) addresses_.push_back({process, counts[process]++});
}

int32_t MpiTeam::run(Context* context, int64_t rank, Entry entry, void** buffers) {
  if (const int32_t status = open(context, rank)) return status;
  if (const int32_t status = entry(context, buffers)) return status;
  return close(context, rank);
}

// The first devices of the processes compare fingerprints. Each pair does so directly, so this
// also meets a process that is opening a team with other members.
int32_t MpiTeam::open(Context* context, int64_t rank) {
  if (addresses_[rank].slot != 0) return kOk;
  Scratch scratch;
  uint64_t* theirs = scratch.array<uint64_t>(size());
  if (!theirs) return kOutOfMemory;
  std::fill_n(theirs, size(), fingerprint_);
  Round round(*this, rank, size(), sizeof fingerprint_);
  const auto is_peer = [&](int64_t peer) { return peer != rank && addresses_[peer].slot == 0; };
  for (int64_t peer = 0; peer < size(); ++peer) {
    if (!is_peer(peer)) continue;
    round.receive(peer, reinterpret_cast<char*>(theirs + peer), sizeof fingerprint_);
    round.send(peer, reinterpret_cast<const char*>(&fingerprint_), sizeof fingerprint_);
  }
  if (const int32_t status = round.finish(context)) return status;
  return std::count(theirs, theirs + size(), fingerprint_) == size() ? kOk : kDevicesDisagree;
}

int32_t MpiTeam::close(Context* context, int64_t rank) {
  char nothing;
  Round round(*this, rank, size(), 0);
  for (int64_t peer = 0; peer < size(); ++peer) {
    if (peer == rank) continue;
    round.receive(peer, &nothing, 0);
    round.send(peer, &nothing, 0);
  }
  return round.finish(context);
}

// Bruck's algorithm: each round doubles what a device knows, so n devices take log2(n) of them.
int32_t MpiTeam::gather_by_doubling(Context* context, int64_t rank, const Exchange& e) {
  const int64_t size = e.group.size;
  Scratch scratch;
  char* known = scratch.array<char>(size * e.bytes);  // From this device's position onwards.
  if (!known) return kOutOfMemory;
  std::memcpy(known, e.data, e.bytes);
  for (int64_t count = 1; count < size; count *= 2) {
    const int64_t bytes = std::min(count, size - count) * e.bytes;
    Round round(*this, rank, 1, bytes);
    round.send(e.group.rank((e.position - count + size) % size), known, bytes);
    round.receive(e.group.rank((e.position + count) % size), known + count * e.bytes, bytes);
    if (const int32_t status = round.finish(context)) return status;
  }
  const int64_t before = e.position * e.bytes, rest = size * e.bytes - before;
  std::memcpy(e.target + before, known, rest);
  std::memcpy(e.target, known + rest, before);
  return kOk;
}

int32_t MpiTeam::exchange(Context* context, int64_t rank, const Exchange& e) {
  const int64_t size = e.group.size;
  if (e.bytes == 0) return kOk;
  if (e.pattern == kGather && size > 3 && e.bytes < kDoublingBelow) {
    return gather_by_doubling(context, rank, e);
  }
  const Wish own = e.wish_of(e.position);
  Round round(*this, rank, size - 1, own.bytes);
  for (int64_t step = 1; step < size; ++step) {  // Each starts with another peer, to spread the load.
    const int64_t to = (e.position + step) % size, from = (e.position - step + size) % size;
    if (const Wish wish = e.wish_of(to); wish.includes(e.position)) {
      round.send(e.group.rank(to), e.data + wish.offset, wish.bytes);
    }
    if (own.includes(from)) round.receive(e.group.rank(from), e.target + own.place(from), own.bytes);
  }
  if (own.includes(e.position)) {
    std::memcpy(e.target + own.place(e.position), e.data + own.offset, own.bytes);
  }
  return round.finish(context);
}

}  // namespace spile
