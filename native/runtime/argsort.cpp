// Stable sorting of unsigned keys: short rows by counting, longer ones a byte at a time, and the
// longest after dealing them into buckets.
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "runtime/routines.h"
#include "runtime/targets.h"

namespace spile {
namespace {

template <class Key>
struct Item {
  Key key;
  int32_t position;
};

constexpr int64_t kLanes = 16, kLongestCounted = 160, kLongestInserted = 32;
constexpr int64_t kShortestSampled = 1 << 16, kBucketLength = 1 << 12;
constexpr double kWorkPerKey = 800;

// Each key's place is the number of keys that precede it. That has no branch, and fills vectors.
template <class Key>
[[gnu::always_inline]] inline void count_places(const Key* keys, int32_t* order, int32_t length) {
  alignas(64) Key padded[kLongestCounted];
  std::copy_n(keys, length, padded);
  std::fill(padded + length, padded + divide_up(length, kLanes) * kLanes, Key{});
  for (int32_t first = 0; first < length; first += kLanes) {
    const Key* own = padded + first;
    const int32_t last = std::min<int32_t>(first + kLanes, length);
    Key places[kLanes] = {};
    const auto count = [&](int32_t from, int32_t to, auto precedes) {
      for (int32_t j = from; j < to; ++j) {
#pragma GCC unroll 1
        for (int32_t i = 0; i < kLanes; ++i) places[i] += precedes(j, i);
      }
    };
    count(0, first, [&](int32_t j, int32_t i) { return padded[j] <= own[i]; });
    count(first, last, [&](int32_t j, int32_t i) {
      return (padded[j] < own[i]) | ((padded[j] == own[i]) & (j - first < i));
    });
    count(last, length, [&](int32_t j, int32_t i) { return padded[j] < own[i]; });
    for (int32_t i = first; i < last; ++i) order[places[i - first]] = i;
  }
}

[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void sort_short(const uint32_t* keys, int32_t* order, int32_t length) {
  count_places(keys, order, length);
}

[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void sort_short(const uint64_t* keys, int32_t* order, int32_t length) {
  count_places(keys, order, length);
}

template <class Key>
void insertion_sort(Item<Key>* items, int64_t length) {
  for (int64_t i = 1; i < length; ++i) {
    const Item<Key> item = items[i];
    int64_t place = i;
    for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

// Returns whichever of the two arrays ends up sorted. It sorts by the leading bytes of the keys'
// range, which tell nearly all of them apart, and then each run of keys that agree in those.
template <class Key>
Item<Key>* radix_sort(Item<Key>* items, Item<Key>* spare, int64_t length) {
  if (length <= kLongestInserted) return insertion_sort(items, length), items;
  Key least = items[0].key, most = least;
  for (int64_t i = 0; i < length; ++i) {
    least = std::min(least, items[i].key), most = std::max(most, items[i].key);
  }
  constexpr int kPlaces = 4;
  const int ignored = std::max<int>(std::bit_width(Key(most - least)) - 8 * kPlaces, 0);
  const auto leading = [=](const Item<Key>& item) { return uint32_t((item.key - least) >> ignored); };
  std::array<std::array<uint32_t, 256>, kPlaces> counts{};
  for (int64_t i = 0; i < length; ++i) {
    const uint32_t digits = leading(items[i]);
    for (int place = 0; place < kPlaces; ++place) ++counts[place][uint8_t(digits >> 8 * place)];
  }
  for (int place = 0; place < kPlaces; ++place) {
    const auto digit = [=](const Item<Key>& item) { return uint8_t(leading(item) >> 8 * place); };
    auto& next = counts[place];
    if (next[digit(items[0])] == length) continue;  // All keys agree here.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
    for (int64_t i = 0; i < length; ++i) spare[next[digit(items[i])]++] = items[i];
    std::swap(items, spare);
  }
  for (int64_t first = 0, end; first < length && ignored; first = end) {
    for (end = first + 1; end < length && leading(items[end]) == leading(items[first]);) ++end;
    if (end - first > 1 && radix_sort(items + first, spare + first, end - first) != items + first) {
      std::copy(spare + first, spare + end, items + first);
    }
  }
  return items;
}

// Items that part a row into buckets of about equal size. They are compared by position too, so
// that holds however many keys are equal.
template <class Key>
class Splitters {
 public:
  static constexpr int kMostBuckets = 1024, kSamplesEach = 16;

  // `samples` has room for twice kSamplesEach items for each bucket.
  Splitters(const Key* keys, int64_t length, int levels, Item<Key>* samples) : levels_(levels) {
    const int64_t count = kSamplesEach << levels, step = length / count;
    for (int64_t k = 0; k < count; ++k) {  // The jitter keeps them out of step with any period.
      const int64_t at = k * step + (uint64_t(k) * 0x9E3779B97F4A7C15 >> 33) % step;
      samples[k] = {keys[at], int32_t(at)};
    }
    samples = radix_sort(samples, samples + count, count);
    for (int level = 0; level < levels; ++level) {
      for (int k = 0; k < 1 << level; ++k) {
        const Item<Key> item = samples[(2 * k + 1) * (count >> (level + 1))];
        tree_[(1 << level) + k] = rank_of(item.key, item.position);
      }
    }
  }

  // Several searches go down the tree together, since each step waits for a load.
  void find_buckets(const Key* keys, int64_t first, int64_t end, uint16_t* buckets) const {
    constexpr int kTogether = 6;
    for (; first < end; first += kTogether) {
      Rank ranks[kTogether];
      size_t nodes[kTogether];
      for (int k = 0; k < kTogether; ++k) {
        const int64_t at = std::min(first + k, end - 1);
        ranks[k] = rank_of(keys[at], at), nodes[k] = 1;
      }
      for (int level = 0; level < levels_; ++level) {
        for (int k = 0; k < kTogether; ++k) nodes[k] = 2 * nodes[k] + (tree_[nodes[k]] < ranks[k]);
      }
      for (int k = 0; k < kTogether; ++k) buckets[std::min(first + k, end - 1)] = nodes[k] - (1 << levels_);
    }
  }

 private:
  using Rank = std::conditional_t<sizeof(Key) == 4, uint64_t, unsigned __int128>;

  static Rank rank_of(Key key, uint32_t position) { return Rank{key} << 8 * sizeof(Key) | position; }

  int levels_;
  Rank tree_[kMostBuckets];  // Node k has the children 2k and 2k + 1.
};

// Threads deal stretches of the row into buckets, and then sort the buckets, each within its cache.
template <class Key>
void sample_sort(Tasks& tasks, const Key* keys, int32_t* order, int64_t length) {
  const int64_t wanted = std::min<int64_t>(length / kBucketLength, Splitters<Key>::kMostBuckets);
  const int levels = std::bit_width(uint64_t(wanted)) - 1, buckets = 1 << levels;
  const int64_t stretch = std::max(divide_up(length, 256), 4 * kBucketLength);
  const int64_t stretches = divide_up(length, stretch);
  Scratch scope;
  auto* const items = tasks.allocate<Item<Key>>(scope, length);
  auto* const bucket_of = tasks.allocate<uint16_t>(scope, length);
  auto* const places = tasks.allocate<int32_t>(scope, stretches * buckets);
  if (!tasks) return;
  const Splitters<Key> splitters(keys, length, levels, items);
  tasks.in_pieces(length, stretch, kWorkPerKey, [&](int64_t first, int64_t count) {
    splitters.find_buckets(keys, first, first + count, bucket_of);
    int32_t* const counts = places + first / stretch * buckets;
    std::fill_n(counts, buckets, 0);
    for (int64_t i = first; i < first + count; ++i) ++counts[bucket_of[i]];
  });
  if (!tasks) return;

  int32_t starts[Splitters<Key>::kMostBuckets + 1] = {}, longest = 0;
  for (int bucket = 0; bucket < buckets; ++bucket) {
    int32_t& end = starts[bucket + 1] = starts[bucket];
    for (int64_t k = 0; k < stretches; ++k) end += std::exchange(places[k * buckets + bucket], end);
    longest = std::max(longest, end - starts[bucket]);
  }
  tasks.in_pieces(length, stretch, kWorkPerKey, [&](int64_t first, int64_t count) {
    int32_t* const next = places + first / stretch * buckets;
    for (int64_t i = first; i < first + count; ++i) {
      Item<Key>* const to = items + next[bucket_of[i]]++;
      *to = {keys[i], int32_t(i)};
      __builtin_prefetch(to + 64 / sizeof *to, 1);  // The hardware cannot follow so many streams.
    }
  });
  tasks.run(buckets, kChunkWork, longest * sizeof *items, [&](int64_t bucket, void* scratch) {
    const int64_t first = starts[bucket], count = starts[bucket + 1] - first;
    const auto* const sorted = radix_sort(items + first, static_cast<Item<Key>*>(scratch), count);
    for (int64_t i = 0; i < count; ++i) order[first + i] = sorted[i].position;
  });
}

template <class Key>
int32_t sort_rows(Context* context, void** buffers, int64_t rows, int64_t length) {
  const bool is_long = length >= kShortestSampled;
  Tasks tasks(context);
  const auto sort_row = [&](int64_t row, void* scratch) {
    const Key* keys = static_cast<const Key*>(buffers[0]) + row * length;
    int32_t* order = static_cast<int32_t*>(buffers[1]) + row * length;
    if (length <= kLongestCounted) return sort_short(keys, order, length);
    if (is_long) return sample_sort(tasks, keys, order, length);
    auto* items = static_cast<Item<Key>*>(scratch);
    for (int64_t i = 0; i < length; ++i) items[i] = {keys[i], int32_t(i)};
    items = radix_sort(items, items + length, length);
    for (int64_t i = 0; i < length; ++i) order[i] = items[i].position;
  };
  tasks.run(rows, kWorkPerKey * length, is_long ? 0 : 2 * length * sizeof(Item<Key>), sort_row);
  return tasks.status();
}

}  // namespace

int32_t argsort(Context* context, void** buffers, const int64_t* parameters) {
  const int64_t key_bytes = parameters[0], rows = parameters[1], length = parameters[2];
  if (!std::in_range<int32_t>(length)) return kOutOfMemory;
  return (key_bytes == 4 ? sort_rows<uint32_t> : sort_rows<uint64_t>)(context, buffers, rows, length);
}

}  // namespace spile
