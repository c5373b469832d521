// Adds many updates into an array that is too large for each thread to have a copy.
//
// The updates are dealt into buckets by their rows, and then each bucket is summed in cache, in
// doubles. An element gets its updates in their given order, so threads change no bit.
#include <bit>
#include <type_traits>

#include "runtime/memory.h"
#include "runtime/routines.h"
#include "runtime/targets.h"

namespace spile {
namespace {

constexpr int64_t kSlice = 1 << 15;           // Updates that one thread deals at a time.
constexpr int64_t kBucketElements = 1 << 16;  // As doubles, these stay in the second cache.
constexpr int64_t kLeastBuckets = 64, kMostBuckets = 1024;
constexpr int64_t kLeastRound = 1 << 20;

// A number travels with its row. A longer update stays where it is, and its position travels.
template <class T, bool kIsNumber>
struct Scatter {
  struct Entry {
    uint32_t row;
    std::conditional_t<kIsNumber, T, uint32_t> update;
  };

  // Where each bucket starts in a slice. One that is in order already is not dealt.
  struct Slice {
    bool is_in_order;
    uint32_t starts[kMostBuckets + 2];
  };

  const uint32_t* row_of;
  const T* updates;
  int64_t count, rows, width, shift, buckets;
  Entry* entries;
  Slice* slices;

  // Rows that are out of range go to one more bucket, which nobody reads.
  uint32_t bucket(uint32_t row) const { return row < uint32_t(rows) ? row >> shift : buckets; }
};

template <class T, bool kIsNumber>
[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void deal(const Scatter<T, kIsNumber> s, int64_t number) {
  const int64_t first = number * kSlice, count = std::min(kSlice, s.count - first);
  const uint32_t* const row_of = s.row_of + first;
  auto& slice = s.slices[number];
  uint32_t descents = 0;
  for (int64_t k = 1; k < count; ++k) descents |= s.bucket(row_of[k]) < s.bucket(row_of[k - 1]);
  if ((slice.is_in_order = !descents)) {
    for (int64_t b = 0; b <= s.buckets; ++b) {
      const auto is_before = [&](uint32_t row) { return s.bucket(row) < b; };
      slice.starts[b] = std::partition_point(row_of, row_of + count, is_before) - row_of;
    }
    return;
  }
  uint32_t next[kMostBuckets + 1] = {};
  for (int64_t k = 0; k < count; ++k) ++next[s.bucket(row_of[k])];
  for (uint32_t b = 0, total = 0; b <= s.buckets; ++b) {
    slice.starts[b] = total;
    total += next[b];
    next[b] = slice.starts[b];
  }
  for (int64_t k = 0; k < count; ++k) {
    auto& entry = s.entries[first + next[s.bucket(row_of[k])]++];
    if constexpr (kIsNumber) {
      entry = {row_of[k], s.updates[first + k]};
    } else {
      entry = {row_of[k], uint32_t(first + k)};
    }
  }
}

template <class T, bool kIsNumber>
[[gnu::flatten]] SPILE_FOR_EACH_TARGET
void add_bucket(const Scatter<T, kIsNumber> s, int64_t bucket, const T* from, T* to, double* sums) {
  const int64_t width = kIsNumber ? 1 : s.width, low = bucket << s.shift;
  const int64_t size = std::min(int64_t{1} << s.shift, s.rows - low) * width;
  std::copy_n(from + low * width, size, sums);
  const auto add = [&](int64_t row, const T* __restrict update) {
    double* __restrict sum = sums + (row - low) * width;
    for (int64_t k = 0; k < width; ++k) sum[k] += update[k];
  };
  for (int64_t first = 0; first < s.count; first += kSlice) {
    const auto& slice = s.slices[first / kSlice];
    const int64_t begin = first + slice.starts[bucket], end = first + slice.starts[bucket + 1];
    if (slice.is_in_order) {
      for (int64_t k = begin; k < end; ++k) add(s.row_of[k], s.updates + k * width);
    } else if constexpr (kIsNumber) {
      for (int64_t k = begin; k < end; ++k) add(s.entries[k].row, &s.entries[k].update);
    } else {
      for (int64_t k = begin; k < end; ++k) {
        const T* const ahead = s.updates + s.entries[std::min(k + 16, end - 1)].update * width;
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + std::min<int64_t>(width - 1, 128 / sizeof(T) - 1));
        add(s.entries[k].row, s.updates + s.entries[k].update * width);
      }
    }
  }
  std::copy_n(sums, size, to + low * width);
}

template <class T, bool kIsNumber>
int32_t add_in_rounds(Context* context, void** buffers, int64_t rows, int64_t width, int64_t count) {
  using S = Scatter<T, kIsNumber>;
  const int64_t wanted = std::clamp(rows * width / kBucketElements, kLeastBuckets, kMostBuckets / 2);
  const int64_t shift = std::bit_width(uint64_t(divide_up(rows, wanted))) - 1;
  // Each round passes over the whole array, and needs room for its entries.
  const int64_t round = std::min(count, std::clamp<int64_t>(rows * width, kLeastRound, INT32_MAX));
  Scratch scope;
  Tasks tasks(context);
  S s{static_cast<const uint32_t*>(buffers[1]), static_cast<const T*>(buffers[2]), 0, rows, width,
      shift, divide_up(rows, int64_t{1} << shift), tasks.allocate<typename S::Entry>(scope, round),
      tasks.allocate<typename S::Slice>(scope, divide_up(round, kSlice))};
  const T* from = static_cast<const T*>(buffers[0]);
  T* const to = static_cast<T*>(buffers[3]);
  for (; tasks && count > 0; from = to) {
    s.count = std::min(round, count);
    tasks.run(divide_up(s.count, kSlice), kChunkWork, 0, [&](int64_t k, void*) { deal(s, k); });
    tasks.run(s.buckets, kChunkWork, (width << shift) * sizeof(double), [&](int64_t k, void* sums) {
      add_bucket(s, k, from, to, static_cast<double*>(sums));
    });
    count -= s.count, s.row_of += s.count, s.updates += s.count * width;
  }
  return tasks.status();
}

template <class T>
int32_t by_width(Context* context, void** buffers, const int64_t* n) {
  const auto add = n[2] == 1 ? add_in_rounds<T, true> : add_in_rounds<T, false>;
  return add(context, buffers, n[1], n[2], n[3]);
}

}  // namespace

int32_t scatter_add(Context* context, void** buffers, const int64_t* parameters) {
  return (parameters[0] == 4 ? by_width<float> : by_width<double>)(context, buffers, parameters);
}

}  // namespace spile
