// Matrix products. Tiles depend on the shape alone, so results do not depend on the thread count.
#include "runtime/blas.h"
#include "runtime/routines.h"

namespace spile {
namespace {

using blas::Matrix;

struct BatchAxis {
  int64_t extent, a_step, b_step, c_step;
};

struct Strides {
  int64_t row, column;
};

struct Tile {
  int64_t rows, columns;
};

// The work of one tile, where reading an operand's element costs as much as 16 multiply-adds.
double work_of(Tile tile, int64_t k) {
  return (double(tile.rows) * tile.columns + 16.0 * (tile.rows + tile.columns)) * k;
}

// Each tile packs its operands again, so the more tiles there are, the larger they must stay.
Tile choose_tile(int64_t m, int64_t n, int64_t k, int64_t batch) {
  Tile tile{m, n};
  for (int64_t tasks = batch; work_of(tile, k) >= 2 * kChunkWork; tasks *= 2) {
    int64_t& longer = tile.rows >= tile.columns ? tile.rows : tile.columns;
    if (longer < (tasks < 2 ? 32 : tasks < 4 ? 256 : tasks < 64 ? 512 : 2048)) break;
    longer = divide_up(longer, 32) * 16;
  }
  return tile;
}

// How the library is to read an operand. If its rows overlap or repeat, it is copied first.
struct Access {
  blas::Op op;
  int64_t stride;
  bool needs_copy;

  Access(int64_t rows, int64_t columns, Strides strides) {
    const auto fits = [](int64_t stride, int64_t least) {
      return least <= stride && stride <= blas::kLargestSize;
    };
    const int64_t row_stride = rows == 1 ? columns : strides.row;
    const int64_t column_stride = columns == 1 ? rows : strides.column;
    const bool plain = (strides.column == 1 || columns == 1) && fits(row_stride, columns);
    const bool transposed = (strides.row == 1 || rows == 1) && fits(column_stride, rows);
    needs_copy = !plain && !transposed;
    op = plain || needs_copy ? blas::kPlain : blas::kTranspose;
    stride = plain ? row_stride : column_stride;
  }

  template <class T>
  Matrix<T> prepare(T* data, int64_t rows, int64_t columns, Strides strides, T* spare) const {
    if (!needs_copy) return {data, stride};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        spare[i * columns + j] = data[i * strides.row + j * strides.column];
      }
    }
    return {spare, columns};
  }
};

// y[rows] = op(a)[rows, k] @ x[k]
template <class T>
void multiply_vector(int64_t rows, int64_t k, bool plain, Matrix<T> a, const T* x, int64_t x_step,
                     T* y, int64_t y_step) {
  using L = blas::Library<T>;
  for (int64_t i = 0; i < rows; ++i) y[i * y_step] = 0;  // Some kernels keep NaNs when beta is 0.
  const T one = 1;
  L::gemv(blas::kRowMajor, plain ? blas::kPlain : blas::kTranspose, plain ? rows : k,
          plain ? k : rows, L::pass(one), a.data, a.stride, x, x_step, L::pass(one), y, y_step);
}

template <class T>
void multiply_tile(Tile tile, int64_t k, blas::Op op_a, Matrix<T> a, blas::Op op_b, Matrix<T> b,
                   Matrix<T> c) {
  const bool plain_a = op_a == blas::kPlain, plain_b = op_b == blas::kPlain;
  if (k == 0) {
    for (int64_t i = 0; i < tile.rows; ++i) std::fill_n(c.at(i, 0).data, tile.columns, T{});
  } else if (tile.columns == 1) {
    multiply_vector(tile.rows, k, plain_a, a, b.data, plain_b ? b.stride : 1, c.data, c.stride);
  } else if (tile.rows == 1) {
    multiply_vector(tile.columns, k, !plain_b, b, a.data, plain_a ? 1 : a.stride, c.data, 1);
  } else {
    blas::multiply<T>(tile.rows, tile.columns, k, 1, op_a, a, op_b, b, 0, c);
  }
}

template <class T>
int32_t run_gemm(Context* context, void** buffers, const int64_t* p) {
  const int64_t m = p[1], n = p[2], k = p[3], c_stride = m == 1 ? n : p[8], rank = p[9];
  const Strides a_strides{p[4], p[5]}, b_strides{p[6], p[7]};
  const auto batch_axis = [&](int64_t axis) {
    const int64_t* q = p + 10 + 4 * axis;
    return BatchAxis{q[0], q[1], q[2], q[3]};
  };
  int64_t batch = 1;
  for (int64_t axis = 0; axis < rank; ++axis) batch *= batch_axis(axis).extent;
  if (batch == 0 || m == 0 || n == 0) return kOk;
  if (std::max({m, n, k, c_stride}) > blas::kLargestSize) return kOutOfMemory;

  const Tile full = choose_tile(m, n, k, batch);
  const int64_t down = divide_up(m, full.rows), across = divide_up(n, full.columns);
  const Access a_access(m, k, a_strides), b_access(k, n, b_strides);
  const int64_t a_spare = a_access.needs_copy ? full.rows * k : 0;
  const int64_t b_spare = b_access.needs_copy ? full.columns * k : 0;

  const auto run_task = [&](int64_t task, void* scratch) {
    const int64_t column = task % across * full.columns, row = task / across % down * full.rows;
    T* a = static_cast<T*>(buffers[0]) + row * a_strides.row;
    T* b = static_cast<T*>(buffers[1]) + column * b_strides.column;
    T* c = static_cast<T*>(buffers[2]) + row * c_stride + column;
    for (int64_t axis = rank, rest = task / across / down; axis-- > 0;) {
      const BatchAxis steps = batch_axis(axis);
      const int64_t index = rest % steps.extent;
      rest /= steps.extent;
      a += index * steps.a_step, b += index * steps.b_step, c += index * steps.c_step;
    }
    const Tile tile{std::min(full.rows, m - row), std::min(full.columns, n - column)};
    T* spare = static_cast<T*>(scratch);
    multiply_tile<T>(tile, k, a_access.op, a_access.prepare(a, tile.rows, k, a_strides, spare),
                     b_access.op, b_access.prepare(b, k, tile.columns, b_strides, spare + a_spare),
                     {c, c_stride});
  };
  return for_each_task(context, batch * down * across, work_of(full, k),
                       (a_spare + b_spare) * sizeof(T), run_task);
}

}  // namespace

int32_t gemm(Context* context, void** buffers, const int64_t* parameters) {
  return blas::with_type(context, parameters[0],
                         [&]<class T>(T) { return run_gemm<T>(context, buffers, parameters); });
}

}  // namespace spile
