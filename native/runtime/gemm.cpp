// Large products, cut into tiles. Results do not depend on the thread count: see `enough_tasks`.
#include <numeric>

#include "products/tile.h"
#include "runtime/lanes.h"
#include "runtime/routines.h"

namespace spile {
namespace {

constexpr int64_t kFewRows = 32, kMostSlabs = 16;
constexpr double kLongestTask = 1e9;  // Multiply-adds. An interrupt waits for a task to end.

// Mirrored in spile/_impl/loops/lowering/gemm.py.
enum class Result : int64_t { kFloats, kIntegers, kSymmetric };

struct BatchAxis {
  int64_t extent, a_step, b_step, c_step;
};

struct Extents {
  int64_t rows, columns;
};

// Reading an element of the right operand from memory costs as much as 16 multiply-adds.
double work_of(Extents tile, int64_t depth) { return (tile.rows + 16.0) * tile.columns * depth; }

// The order of a sum does not depend on the tiles, so a few for each thread are enough. But the
// instructions for bfloat16 round in their own way and are chosen tile by tile, so those go by the
// shape alone.
int64_t enough_tasks(const ProductTile& whole) {
  const bool is_bfloat16 = whole.left.element == Element::kBfloat16;
  return is_bfloat16 || whole.has_few_rows ? INT64_MAX : 4 * int64_t{thread_count() - 1};
}

// With few rows the time goes to reading the right operand, so threads share it out in slabs of its
// rows, and their sums are added. Each then reads adjacent memory, and finds in its own cache what
// it wrote in the kernel before. A slab is deep enough for its sums to be a small part of what it
// reads. The count sets the order of the sum, so it goes by the shape alone.
int64_t count_slabs(const ProductTile& whole, int64_t batch) {
  if (!whole.has_few_rows || whole.right.column != 1 || whole.is_integer) return 1;
  const double work = work_of({whole.rows, whole.columns}, whole.depth);
  int64_t slabs = 1;
  while (batch * slabs < kMostSlabs && work >= 2 * slabs * kChunkWork &&
         whole.depth >= 2 * slabs * std::max<int64_t>(16 * whole.rows, 64)) {
    slabs *= 2;
  }
  return slabs;
}

// Adds, in order, the sums of the later slabs to those of the first.
template <class T>
int32_t add_slabs(Context* context, char* result, const char* later, int64_t count, int64_t size) {
  constexpr int64_t kPiece = 2048;
  Tasks tasks(context);
  tasks.in_pieces(size, kPiece, 16.0 * count, [&](int64_t first, int64_t length) {
    T* const __restrict to = reinterpret_cast<T*>(result) + first;
    for (int64_t slab = 0; slab < count; ++slab) {
      const T* const __restrict from = reinterpret_cast<const T*>(later) + slab * size + first;
      for (int64_t k = 0; k < length; ++k) to[k] += from[k];
    }
  });
  return tasks.status();
}

// Each tile packs the operands again, so the more tiles there are, the larger they must stay.
Extents choose_tile(const ProductTile& whole, int64_t batch) {
  Extents tile{whole.rows, whole.columns};
  const auto work = [&] { return work_of(tile, whole.depth); };
  const auto halve = [](int64_t& n, int64_t step) { n = divide_up(n, 2 * step) * step; };
  // With few rows it is streamed, and short pieces of its rows would defeat the prefetcher.
  const int64_t narrowest = whole.has_few_rows && whole.right.column == 1 ? 512 : 128;
  const int64_t column_step = whole.panel ? std::lcm(64, whole.panel) : 64;
  const int64_t enough = enough_tasks(whole);
  for (int64_t tasks = batch; (tasks < enough || work() > kLongestTask) && work() >= 2 * kChunkWork; tasks *= 2) {
    const int64_t scale = tasks < 4 ? 1 : tasks < 64 && work() > 256 * kChunkWork ? 2 : 4;
    if (tile.columns > narrowest * scale && 2 * tile.columns >= tile.rows) {
      halve(tile.columns, column_step);
    } else if (tile.rows > 192 * scale) {
      halve(tile.rows, 96);
    } else if (tile.columns > narrowest * scale / 2 && tasks < 4) {
      halve(tile.columns, column_step);
    } else {
      break;
    }
  }
  return tile;
}

// Of a symmetric result, narrow tiles leave little to be made twice beside the diagonal.
Extents choose_symmetric_tile(const ProductTile& whole) {
  const int64_t columns = whole.columns < 768 ? 96 : 192;
  const auto longest = static_cast<int64_t>(kLongestTask / (columns * whole.depth));
  return {std::clamp(longest, columns, 4 * columns) / columns * columns, columns};
}

// Copies the part of a tile that lies below its diagonal block to the other triangle.
template <class T>
void mirror(const ProductTile& tile, int64_t row, int64_t column) {
  const int64_t skipped = std::max(column + tile.columns - row, int64_t{0}), n = tile.result_row;
  if (skipped >= tile.rows) return;
  T* const from = reinterpret_cast<T*>(tile.result) + skipped * n;
  const int64_t below = row + skipped - column;
  transpose(from, n, tile.rows - skipped, tile.columns, from - below * n + below, n);
}

// Plans may be made for wider vectors than the processor has.
auto tile_function([[maybe_unused]] int64_t vector_bytes) {
#ifdef __x86_64__
  if (vector_bytes >= 64 && __builtin_cpu_supports("avx512dq")) return multiply_tile_64;
  if (vector_bytes >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return multiply_tile_32;
  }
#endif
  return multiply_tile_16;
}

}  // namespace

int32_t gemm(Context* context, void** buffers, const int64_t* p) {
  const int64_t m = p[1], n = p[2], k = p[3], panel = p[11], rank = p[12];
  const Factor a{static_cast<char*>(buffers[0]), Element(p[4]), p[5], p[6]};
  const Factor b{static_cast<char*>(buffers[1]), Element(p[7]), p[8], p[9]};
  const bool is_symmetric = Result(p[10]) == Result::kSymmetric;
  const ProductTile whole{a, b, static_cast<char*>(buffers[2]), Result(p[10]) == Result::kIntegers,
                          m <= kFewRows && !panel, m, n, k, n, panel};
  const int64_t sum_bytes = a.element == Element::kFloat64 ? 8 : 4;
  const auto batch_axis = [&](int64_t axis) {
    const int64_t* q = p + 13 + 4 * axis;
    return BatchAxis{q[0], q[1], q[2], q[3]};
  };
  int64_t batch = 1;
  for (int64_t axis = 0; axis < rank; ++axis) batch *= batch_axis(axis).extent;
  if (batch == 0 || m == 0 || n == 0) return kOk;
  if (k == 0) {
    std::fill_n(whole.result, batch * m * n * sum_bytes, 0);
    return kOk;
  }

  const int64_t slabs = is_symmetric ? 1 : count_slabs(whole, batch), size = batch * m * n;
  Scratch scope;
  char* const later = slabs > 1 ? scope.array<char>((slabs - 1) * size * sum_bytes) : nullptr;
  if (slabs > 1 && !later) return kOutOfMemory;
  ProductTile slab = whole;
  slab.depth = k / slabs;

  const Extents full =
      is_symmetric ? choose_symmetric_tile(whole) : choose_tile(slab, batch * slabs);
  const int64_t down = divide_up(m, full.rows), across = divide_up(n, full.columns);
  const auto multiply = tile_function(p[0]);
  const auto run_task = [&](int64_t task, void* scratch) {
    const int64_t column = task % across * full.columns;
    const int64_t row = task / across % down * full.rows + (is_symmetric ? column : 0);
    if (row >= m) return;
    const int64_t number = task / across / down % slabs, term = k * number / slabs;
    int64_t in_a = row * a.row + term * a.column, in_b = term * b.row + column * b.column;
    int64_t in_c = row * n + column;
    for (int64_t axis = rank, rest = task / across / down / slabs; axis-- > 0;) {
      const BatchAxis steps = batch_axis(axis);
      const int64_t index = rest % steps.extent;
      rest /= steps.extent;
      in_a += index * steps.a_step, in_b += index * steps.b_step, in_c += index * steps.c_step;
    }
    ProductTile tile = whole;
    tile.depth = k * (number + 1) / slabs - term;
    if (number > 0) tile.result = later + (number - 1) * size * sum_bytes;
    tile.left.data += in_a * kElementBytes[int(a.element)];
    tile.right.data += in_b * kElementBytes[int(b.element)];
    tile.result += in_c * sum_bytes;
    tile.rows = std::min(full.rows, m - row), tile.columns = std::min(full.columns, n - column);
    multiply(tile, scratch);
    if (is_symmetric) (sum_bytes == 8 ? mirror<double> : mirror<float>)(tile, row, column);
  };
  const double work = work_of(full, slab.depth);
  const int64_t tasks = batch * slabs * down * across;
  const int32_t status = for_each_task(context, tasks, work, kTileScratchBytes, run_task);
  if (status != kOk || slabs == 1) return status;
  const auto add = sum_bytes == 8 ? add_slabs<double> : add_slabs<float>;
  return add(context, whole.result, later, slabs - 1, size);
}

}  // namespace spile
