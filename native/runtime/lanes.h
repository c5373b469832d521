// The kernels of native/lanes, at the widest vectors that the CPU has.
#pragma once

#include <bit>

#include "lanes/kernels.h"
#include "runtime/routines.h"

namespace spile {

// 64, 32 or 16. SPILE_VECTOR_BYTES in the environment lowers it, so that one CPU can test them all.
int vector_bytes();

template <class T>
const lanes::MatrixKernels<T>& matrix_kernels();
template <class T>
const lanes::FourierKernels<T>& fourier_kernels();

// Which algorithm runs is decided for this width, so that it follows from the shapes alone.
template <class T>
constexpr int64_t kNominalLanes = 64 / sizeof(T);

// The multiply-adds that take as long as moving one element of a large array.
constexpr double kWorkPerMove = 32;

// Whether matrices of `size` elements are best given a lane each. With full vectors that holds up
// to a square of order `largest`, and the more lanes are idle, the smaller they must be.
template <class T>
bool suits_lanes(int64_t batch, int64_t size, int64_t largest) {
  const double used = double(batch) / (divide_up(batch, kNominalLanes<T>) * kNominalLanes<T>);
  return batch > 1 && size > 0 && size <= largest * largest * used * used;
}

// Runs a kernel on a batch, and `retry(position, scratch)` on each matrix that it gives up on.
template <class T, class Retry>
void run_in_lanes(Tasks& tasks, lanes::MatrixKernel kernel, lanes::Group shape, int64_t batch,
                  int64_t results, double work_per_group, Retry retry) {
  const int64_t width = vector_bytes() / sizeof(T);
  const int64_t bytes = lanes::scratch_vectors(shape.m, shape.n, results) * vector_bytes();
  tasks.run(divide_up(batch, width), work_per_group + 5000, bytes, [&](int64_t task, void* scratch) {
    lanes::Group group = shape;
    group.first = task * width, group.count = std::min(width, batch - group.first);
    group.scratch = scratch;
    for (uint32_t left = kernel(group) & ((1u << group.count) - 1); left; left &= left - 1) {
      retry(group.first + std::countr_zero(left), scratch);
    }
  });
}

// to[columns, rows] = from[rows, columns]
template <class T>
void transpose(const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
               int64_t to_stride) {
  if constexpr (sizeof(T) <= 8) {
    using Bits = std::conditional_t<sizeof(T) == 4, float, double>;
    matrix_kernels<Bits>().transpose(reinterpret_cast<const Bits*>(from), from_stride, rows, columns,
                                     reinterpret_cast<Bits*>(to), to_stride);
  } else {
    for (int64_t first = 0; first < rows; first += 8) {
      for (int64_t j = 0; j < columns; ++j) {
        for (int64_t i = first; i < std::min(first + 8, rows); ++i) {
          to[j * to_stride + i] = from[i * from_stride + j];
        }
      }
    }
  }
}

// The same on all threads.
template <class T>
void transpose(Tasks& tasks, const T* from, int64_t from_stride, int64_t rows, int64_t columns, T* to,
               int64_t to_stride) {
  constexpr int64_t kSide = 128;
  if (rows <= kSide && columns <= kSide) return transpose(from, from_stride, rows, columns, to, to_stride);
  const int64_t across = divide_up(columns, kSide);
  const double work = 2 * kWorkPerMove * std::min(rows, kSide) * std::min(columns, kSide);
  tasks.run(divide_up(rows, kSide) * across, work, 0, [&](int64_t task, void*) {
    const int64_t i = task / across * kSide, j = task % across * kSide;
    transpose(from + i * from_stride + j, from_stride, std::min(kSide, rows - i),
              std::min(kSide, columns - j), to + j * to_stride + i, to_stride);
  });
}

}  // namespace spile
