// Stable sorting of unsigned keys, by one byte at a time from the least significant.
#include <array>
#include <numeric>
#include <utility>

#include "runtime/routines.h"

namespace spile {
namespace {

template <class Key>
struct Item {
  Key key;
  int32_t position;
};

template <class Key>
void insertion_sort(Item<Key>* items, int64_t length) {
  for (int64_t i = 1; i < length; ++i) {
    const Item<Key> item = items[i];
    int64_t j = i;
    for (; j > 0 && items[j - 1].key > item.key; --j) items[j] = items[j - 1];
    items[j] = item;
  }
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
  constexpr int64_t kRadixFrom = 12 * sizeof(Key);
  constexpr double kWorkPerKey = 200 * sizeof(Key);
  const auto sort_row = [&](int64_t row, void* scratch) {
    const Key* keys = static_cast<const Key*>(buffers[0]) + row * length;
    int32_t* order = static_cast<int32_t*>(buffers[1]) + row * length;
    auto* items = static_cast<Item<Key>*>(scratch);
    for (int64_t i = 0; i < length; ++i) items[i] = {keys[i], int32_t(i)};
    if (length < kRadixFrom) {
      insertion_sort(items, length);
    } else {
      items = radix_sort(items, items + length, length);
    }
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
