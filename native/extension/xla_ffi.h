// The memory layout of XLA's foreign function interface, version 0.3, under names of our own.
// tests/native/test_ffi.py holds every offset and number to the header that jaxlib ships.
#pragma once

#include <cstddef>
#include <cstdint>

namespace spile::xla {

constexpr int kMajorVersion = 0, kMinorVersion = 3;

enum Stage : int { kInstantiate, kPrepare, kInitialize, kExecute };
enum Kind : int { kArray = 1, kDictionary, kScalar, kString };
constexpr int kBufferKind = 1, kMetadataKind = 1;
constexpr int kNotFound = 5, kResourceExhausted = 8, kUnimplemented = 12;

// These are whatever the host likes.
struct Error;
struct Future;
struct Run;

// Most structs begin with their size, up to the end of the last field, and a list of extensions.
struct Head {
  size_t size;
  void* extensions = nullptr;
};

struct Text {
  const char* data;
  size_t size;
};

struct Version {
  Head head{sizeof(Version)};
  int major = kMajorVersion, minor = kMinorVersion;
};

struct Buffer {
  Head head{sizeof(Buffer)};
  int dtype;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Buffers {
  Head head{sizeof(Buffers)};
  int64_t count;
  const int* kinds;
  Buffer** items;
};

struct Scalar {
  int dtype;
  const void* value;
};

struct Array {
  int dtype;
  size_t size;
  const void* data;
};

// In order of their names.
struct Attributes {
  Head head{sizeof(Attributes)};
  int64_t count;
  const Kind* kinds;
  const Text* const* names;
  const void* const* items;
};

struct Api;

struct Frame {
  Head head{offsetof(Frame, future)};
  const Api* api;
  Run* run;
  Stage stage;
  Buffers operands, results;
  Attributes attributes;
  Future* future = nullptr;  // A handler that has not finished sets it.
};

using Handler = Error* (*)(Frame*);

struct Metadata {
  size_t size = offsetof(Metadata, traits) + sizeof traits;
  Version version;
  uint32_t traits = 0;
  int64_t state_type = 0;
};

// A frame with this extension asks a handler to describe itself, and not to run.
struct MetadataRequest {
  size_t size = sizeof(MetadataRequest);
  int kind = kMetadataKind;
  void* next = nullptr;
  Metadata* metadata;
};

struct TypeInfo {
  Head head;
  void (*destroy)(void*);
};

// The arguments of the host's functions.

struct NewError {
  Head head;
  const char* message;
  int code;
};

struct OfError {
  Head head;
  Error* error;
  const char* message;
};

struct NewType {
  Head head;
  Text name;
  int64_t* id;
  const TypeInfo* info;
};

struct State {
  Head head;
  Run* run;
  Stage stage;
  const int64_t* type;
  void* value;
};

struct Allocation {
  Head head;
  Run* run;
  size_t bytes, alignment;
  void* data;
};

struct Release {
  Head head;
  Run* run;
  size_t bytes;
  void* data;
};

struct Task {
  Head head;
  Run* run;
  void (*function)(void*);
  void* data;
};

struct OfFuture {
  Head head;
  Future* future;
  Error* error;
};

template <class T>
struct Question {
  Head head;
  Run* run;
  T answer;
};

struct Api {
  Head head{sizeof(Api)};
  Version version = {};
  const void* internal = nullptr;
  Error* (*create_error)(NewError*);
  void (*get_message)(OfError*);
  void (*destroy_error)(OfError*);
  Error* (*register_handler)(void*);
  Error* (*get_stream)(void*);
  Error* (*register_type)(NewType*);
  Error* (*get_user_data)(void*);
  Error* (*set_state)(State*);
  Error* (*get_state)(State*);
  Error* (*allocate)(Allocation*);
  Error* (*release)(Release*);
  Error* (*schedule)(Task*);
  Error* (*count_threads)(Question<int64_t*>*);
  Error* (*create_future)(OfFuture*);
  Error* (*finish_future)(OfFuture*);
  Error* (*fail_future)(OfFuture*);
  Error* (*get_run_id)(Question<int64_t>*);
  Error* (*get_device)(Question<int32_t>*);
};

}  // namespace spile::xla
