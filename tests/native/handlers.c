// Handlers for tests/native/test_ffi.py, written against XLA's own C header.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "xla/ffi/api/c_api.h"

#define ARG(k) ((XLA_FFI_Buffer*)frame->args.args[k])
#define RET(k) ((XLA_FFI_Buffer*)frame->rets.rets[k])
#define CALL(name, args, ...)                                             \
  XLA_FFI_##name##_Args args = {XLA_FFI_##name##_Args_STRUCT_SIZE, 0, __VA_ARGS__}; \
  frame->api->XLA_FFI_##name(&args)
#define HANDLER_OF(name, minor, type)                                                      \
  static XLA_FFI_Error* run_##name(XLA_FFI_CallFrame*);                                    \
  XLA_FFI_Error* name(XLA_FFI_CallFrame* frame) {                                          \
    if (!frame->extension_start) return run_##name(frame);                                 \
    XLA_FFI_Metadata* about = ((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata; \
    about->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, 0, 0, minor};  \
    about->traits = 0, about->state_type_id.type_id = type;                                \
    return 0;                                                                              \
  }                                                                                        \
  static XLA_FFI_Error* run_##name(XLA_FFI_CallFrame* frame)
#define HANDLER(name) HANDLER_OF(name, XLA_FFI_API_MINOR, 0)

int64_t calls, instances;

static int64_t size_of(const XLA_FFI_Buffer* buffer) {
  int64_t size = 1;
  for (int k = 0; k < buffer->rank; ++k) size *= buffer->dims[k];
  return size;
}

static XLA_FFI_Error* failure(XLA_FFI_CallFrame* frame, const char* text) {
  XLA_FFI_Error_Create_Args args = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, 0, text,
                                    XLA_FFI_Error_Code_INVALID_ARGUMENT};
  return frame->api->XLA_FFI_Error_Create(&args);
}

// Adds each float's position in memory to it. It refuses a negative one.
HANDLER(number) {
  const float* x = ARG(0)->data;
  ++calls;
  if (size_of(ARG(0)) >= 4 && ((uintptr_t)x | (uintptr_t)RET(0)->data) % 16) {
    return failure(frame, "misaligned");
  }
  for (int64_t k = 0; k < size_of(ARG(0)); ++k) {
    if (x[k] < 0) return failure(frame, "a negative number");
    ((float*)RET(0)->data)[k] = x[k] + k;
  }
  return 0;
}

HANDLER(in_place) {
  if (ARG(0)->data != RET(0)->data) return failure(frame, "not aliased");
  *(float*)RET(0)->data += 1;
  return 0;
}

HANDLER_OF(too_new, 99, 0) { return 0; }

static char* show_bytes(char* out, XLA_FFI_DataType dtype, size_t count, const void* data) {
  const int sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 0, 0, 8, 2, 0, 16};
  out += sprintf(out, "%d:", dtype);
  for (size_t k = 0; k < count * sizes[dtype]; ++k) out += sprintf(out, "%02x", ((uint8_t*)data)[k]);
  return out;
}

static char* show_attributes(char* out, const XLA_FFI_Attrs* all) {
  for (int k = 0; k < all->size; ++k) {
    const XLA_FFI_Scalar* scalar = all->attrs[k];
    const XLA_FFI_Array* array = all->attrs[k];
    const XLA_FFI_ByteSpan* text = all->attrs[k];
    out += sprintf(out, "%.*s=%d(", (int)all->names[k]->len, all->names[k]->ptr, all->types[k]);
    switch (all->types[k]) {
      case XLA_FFI_AttrType_SCALAR: out = show_bytes(out, scalar->dtype, 1, scalar->value); break;
      case XLA_FFI_AttrType_ARRAY: out = show_bytes(out, array->dtype, array->size, array->data); break;
      case XLA_FFI_AttrType_STRING: out = show_bytes(out, 6, text->len, text->ptr); break;
      case XLA_FFI_AttrType_DICTIONARY: out = show_attributes(out, all->attrs[k]);
    }
    *out++ = ')';
  }
  return out;
}

// Writes all that it was given into its result, as text.
HANDLER(describe) {
  char* out = memset(RET(0)->data, 0, size_of(RET(0)));
  for (int k = 0; k < frame->args.size; ++k) {
    for (int axis = 0; axis < ARG(k)->rank; ++axis) out += sprintf(out, "%dx", (int)ARG(k)->dims[axis]);
    out = show_bytes(out, ARG(k)->dtype, size_of(ARG(k)), ARG(k)->data);
    *out++ = ' ';
  }
  show_attributes(out, &frame->attrs);
  return 0;
}

// A counter for each place that calls.
static void forget(void* state) { free(state), --instances; }
XLA_FFI_TypeId counter_id;
XLA_FFI_TypeInfo counter_info = {XLA_FFI_TypeInfo_STRUCT_SIZE, 0, forget};

HANDLER_OF(new_counter, XLA_FFI_API_MINOR, counter_id.type_id) {
  ++instances;
  CALL(State_Set, set, frame->ctx, XLA_FFI_ExecutionStage_INSTANTIATE, &counter_id, calloc(1, 4));
  return 0;
}

HANDLER(count) {
  CALL(State_Get, get, frame->ctx, XLA_FFI_ExecutionStage_INSTANTIATE, &counter_id);
  *(int32_t*)RET(0)->data = ++*(int32_t*)get.state;
  return 0;
}

// Returns before its task has run. The task doubles a float, and fails for a negative one.
typedef struct {
  XLA_FFI_CallFrame frame;
  float x, *y;
} Work;

static void finish(void* data) {
  Work* work = data;
  XLA_FFI_CallFrame* frame = &work->frame;
  *work->y = 2 * work->x;
  if (work->x < 0) {
    CALL(Future_SetError, failed, frame->future, failure(frame, "a late failure"));
  } else {
    CALL(Future_SetAvailable, done, frame->future);
  }
  free(work);
}

HANDLER(later) {
  CALL(Future_Create, made, 0);
  Work* work = malloc(sizeof(Work));
  frame->future = made.future;
  *work = (Work){*frame, *(float*)ARG(0)->data, RET(0)->data};
  CALL(ThreadPool_Schedule, task, frame->ctx, finish, work);
  return 0;
}
