/* The runtime as a C program hosts it. The source that spile.export.to_c writes includes this. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The statuses below this one are those of abi.h. Those of a team cannot arise here. */
enum { SPILE_BAD_BUFFER = 4 };

typedef int32_t spile_entry(void* context, void** buffers);
typedef int32_t spile_callback(const void* state, int64_t slot, void** buffers);

typedef struct {
  int64_t bytes, alignment;
} spile_extent;

typedef struct {
  spile_entry* entry;
  spile_callback* callback;
  int64_t arguments, constants, results;
  const char* blas; /* The library's name, for the dynamic loader to find. */
} spile_program;

/* `buffers` is laid out as abi.h says, and may be changed. `extents` has the arguments and then the
   results. An argument that a result overlaps is copied first. */
int32_t spile_run(const spile_program* program, const void* state, void** buffers,
                  const spile_extent* extents);

void spile_set_threads(int count);

/* Arithmetic on sizes, as Python does it. What overflows or divides by less than 1 sets `bad`. */

static inline int64_t spile_add(int* bad, int64_t a, int64_t b) {
  *bad |= __builtin_add_overflow(a, b, &a);
  return a;
}

static inline int64_t spile_mul(int* bad, int64_t a, int64_t b) {
  *bad |= __builtin_mul_overflow(a, b, &a);
  return a;
}

static inline int64_t spile_floordiv(int* bad, int64_t a, int64_t b) {
  *bad |= b < 1;
  return b < 1 ? 0 : a / b - (a % b < 0);
}

static inline int64_t spile_mod(int* bad, int64_t a, int64_t b) {
  *bad |= b < 1;
  return b < 1 ? 0 : a % b + (a % b < 0 ? b : 0);
}

#define spile_max(bad, a, b) ((a) > (b) ? (a) : (b))
#define spile_min(bad, a, b) ((a) < (b) ? (a) : (b))

#ifdef __cplusplus
}
#endif
