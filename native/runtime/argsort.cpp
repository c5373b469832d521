// Stable sorting of unsigned keys: short rows by counting, and long ones a byte at a time.
#include <array>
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

constexpr int64_t kLanes = 16, kLongestCounted = 160;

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

// Returns whichever of the two arrays ends up sorted.
template <class Key>
Item<Key>* radix_sort(Item<Key>* items, Item<Key>* spare, int64_t length) {
  const auto digit = [](Key key, size_t place) { return uint8_t(key >> (8 * place)); };
  std::array<std::array<uint32_t, 256>, sizeof(Key)> counts{};
  for (int64_t i = 0; i < length; ++i) {
    for (size_t place = 0; place < sizeof(Key); ++place) {
      ++counts[place][digit(items[i].key, place)];
    }
  }
  for (size_t place = 0; place < sizeof(Key); ++place) {
    auto& next = counts[place];
    if (next[digit(items[0].key, place)] == length) continue;  // All keys agree here.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
    for (int64_t i = 0; i < length; ++i) spare[next[digit(items[i].key, place)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

template <class Key>
int32_t sort_rows(Context* context, void** buffers, int64_t rows, int64_t length) {
  constexpr double kWorkPerKey = 200 * sizeof(Key);
  const auto sort_row = [&](int64_t row, void* scratch) {
    const Key* keys = static_cast<const Key*>(buffers[0]) + row * length;
    int32_t* order = static_cast<int32_t*>(buffers[1]) + row * length;
    if (length <= kLongestCounted) return sort_short(keys, order, length);
    auto* items = static_cast<Item<Key>*>(scratch);
    for (int64_t i = 0; i < length; ++i) items[i] = {keys[i], int32_t(i)};
    items = radix_sort(items, items + length, length);
    for (int64_t i = 0; i < length; ++i) order[i] = items[i].position;
  };
  return for_each_task(context, rows, kWorkPerKey * length, 2 * length * sizeof(Item<Key>),
                       sort_row);
}

}  // namespace

int32_t argsort(Context* context, void** buffers, const int64_t* parameters) {
  const int64_t key_bytes = parameters[0], rows = parameters[1], length = parameters[2];
  if (!std::in_range<int32_t>(length)) return kOutOfMemory;
  return (key_bytes == 4 ? sort_rows<uint32_t> : sort_rows<uint64_t>)(context, buffers, rows, length);
}

}  // namespace spile
