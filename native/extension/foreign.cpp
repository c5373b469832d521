#include "extension/foreign.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "extension/small_vector.h"
#include "extension/state.h"
#include "extension/xla_ffi.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace spile {

struct xla::Error {
  int code;
  std::string message;
};

struct xla::Future {
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<Error*> outcome;
};

namespace {

constexpr uintptr_t kBufferAlignment = 16;  // Handlers may rely on it, and a slice may lack it.

// The types that handlers keep as state, with their destructors. Never destroyed, since a state
// may outlive static objects.
struct Types {
  std::mutex mutex;
  std::map<std::string, int64_t> ids;
  std::map<int64_t, void (*)(void*)> destructors;
} &types = *new Types;

void register_type(const std::string& name, int64_t* id, const xla::TypeInfo* info) {
  const std::lock_guard lock(types.mutex);
  if (!*id) *id = types.ids.try_emplace(name, (int64_t{1} << 32) + types.ids.size()).first->second;
  if (info) types.destructors[*id] = info->destroy;
}

struct State {
  int64_t type = 0;
  std::shared_ptr<void> value;
};

}  // namespace

// One pass through a handler's stages.
struct xla::Run {
  spile::State* lasting;  // Set when the call is instantiated.
  int device = 0;
  spile::State own[2] = {};  // Of the two stages that come before each execution.
  std::atomic<int64_t> id = 0;
  std::mutex mutex = {};
  std::vector<std::thread> tasks = {};

  spile::State* state(Stage stage) {
    return stage == kPrepare || stage == kInitialize ? &own[stage - kPrepare] : lasting;
  }

  ~Run() {
    for (size_t k = 0; k < tasks.size(); ++k) {  // A task may start another.
      std::unique_lock lock(mutex);
      std::thread task = std::move(tasks[k]);
      lock.unlock();
      task.join();
    }
  }
};

namespace {

xla::Error* error(int code, const char* message) { return new xla::Error{code, message}; }

xla::Error* check_state(const xla::State* args) {
  if (args->head.size == sizeof *args) return nullptr;
  return error(xla::kUnimplemented, "State needs a handler built for version 0.3 of XLA's FFI.");
}

xla::Error* settle(xla::Future* future, xla::Error* outcome) {
  const std::lock_guard lock(future->mutex);
  future->outcome = outcome;
  future->changed.notify_all();
  return nullptr;
}

// A handler may block until its tasks are done, which the runtime's pool does not allow for. So
// they get threads of their own, up to as many as the pool has, and the rest run at once.
xla::Error* schedule(xla::Task* task) {
  try {
    const std::lock_guard lock(task->run->mutex);
    if (std::cmp_less(task->run->tasks.size(), thread_count())) {
      task->run->tasks.emplace_back(task->function, task->data);
      return nullptr;
    }
  } catch (const std::system_error&) {  // No thread is to be had.
  }
  task->function(task->data);
  return nullptr;
}

const xla::Api kApi = {
    .create_error = [](xla::NewError* args) { return error(args->code, args->message); },
    .get_message = [](xla::OfError* args) { args->message = args->error->message.c_str(); },
    .destroy_error = [](xla::OfError* args) { delete args->error; },
    .register_handler =
        [](void*) { return error(xla::kUnimplemented, "Use jax.ffi.register_ffi_target."); },
    .get_stream = [](void*) { return error(xla::kUnimplemented, "The CPU has no stream."); },
    .register_type = [](xla::NewType* args) -> xla::Error* {
      register_type({args->name.data, args->name.size}, args->id, args->info);
      return nullptr;
    },
    .get_user_data = [](void*) { return error(xla::kNotFound, "The call has no user data."); },
    .set_state = [](xla::State* args) -> xla::Error* {
      if (xla::Error* problem = check_state(args)) return problem;
      std::unique_lock lock(types.mutex);
      const auto destroy = types.destructors[*args->type];
      lock.unlock();
      if (!destroy) return error(xla::kNotFound, "Register the state with jax.ffi.register_ffi_type.");
      *args->run->state(args->stage) = {*args->type, {args->value, destroy}};
      return nullptr;
    },
    .get_state = [](xla::State* args) -> xla::Error* {
      if (xla::Error* problem = check_state(args)) return problem;
      const State& state = *args->run->state(args->stage);
      args->value = state.value.get();
      if (state.value && state.type == *args->type) return nullptr;
      return error(xla::kNotFound, "The call has no state of this type.");
    },
    .allocate = [](xla::Allocation* args) -> xla::Error* {
      if (!posix_memalign(&args->data, std::max(args->alignment, kAlignment), args->bytes)) return nullptr;
      return error(xla::kResourceExhausted, "Out of memory.");
    },
    .release = [](xla::Release* args) -> xla::Error* {
      std::free(args->data);
      return nullptr;
    },
    .schedule = schedule,
    .count_threads = [](xla::Question<int64_t*>* args) -> xla::Error* {
      *args->answer = thread_count();
      return nullptr;
    },
    .create_future = [](xla::OfFuture* args) -> xla::Error* {
      args->future = new xla::Future;
      return nullptr;
    },
    .finish_future = [](xla::OfFuture* args) { return settle(args->future, nullptr); },
    .fail_future = [](xla::OfFuture* args) { return settle(args->future, args->error); },
    .get_run_id = [](xla::Question<int64_t>* args) -> xla::Error* {
      static std::atomic<int64_t> last = 0;
      int64_t unset = 0;
      args->run->id.compare_exchange_strong(unset, ++last);
      args->answer = args->run->id;
      return nullptr;
    },
    .get_device = [](xla::Question<int32_t>* args) -> xla::Error* {
      args->answer = args->run->device;
      return nullptr;
    },
};

constexpr std::array kCodeNames = {
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND",
    "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED",
    "OUT_OF_RANGE", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED"};

// Runs one stage to its end. The text is empty if all went well.
std::string run_stage(xla::Handler handler, xla::Frame& frame) {
  xla::Error* outcome;
  try {
    outcome = handler(&frame);
  } catch (const std::exception& thrown) {
    return std::string("UNKNOWN: ") + thrown.what();
  }
  if (frame.future) [[unlikely]] {
    const std::unique_ptr<xla::Future> future(std::exchange(frame.future, nullptr));
    std::unique_lock lock(future->mutex);
    future->changed.wait(lock, [&] { return future->outcome.has_value(); });
    outcome = outcome ? outcome : *future->outcome;
  }
  if (!outcome) return {};
  const std::unique_ptr<xla::Error> owned(outcome);
  const size_t code = size_t(owned->code) < kCodeNames.size() ? owned->code : 2;
  return kCodeNames[code] + (": " + owned->message);
}

// Attributes in the form that handlers read. No member moves once it is made.
class Dictionary {
 public:
  // Each item is a name, a kind, a dtype, a count, and bytes or the items of a dictionary.
  explicit Dictionary(PyObject* given) {
    for (const Ref all = to_tuple(given); PyObject* item : items(all)) {
      PyObject *name, *content;
      int kind, dtype;
      Py_ssize_t count;
      parse(to_tuple(item), "SiinO:attribute", &name, &kind, &dtype, &count, &content);
      names_.push_back(keep(name));
      kinds_.push_back(xla::Kind(kind));
      if (kind == xla::kDictionary) {
        items_.push_back(&nested_.emplace_back(content).view);
      } else if (kind == xla::kString) {
        items_.push_back(keep(content));
      } else if (kind == xla::kScalar) {
        items_.push_back(&scalars_.emplace_back(xla::Scalar{dtype, keep(content)->data}));
      } else {
        items_.push_back(&arrays_.emplace_back(xla::Array{dtype, size_t(count), keep(content)->data}));
      }
    }
    view = {.count = int64_t(names_.size()),
            .kinds = kinds_.data(),
            .names = names_.data(),
            .items = items_.data()};
  }

  xla::Attributes view;

 private:
  const xla::Text* keep(PyObject* bytes) {
    char* data;
    Py_ssize_t size;
    check(PyBytes_AsStringAndSize(bytes, &data, &size));
    auto& copy = storage_.emplace_back(size / sizeof(std::max_align_t) + 1);
    std::memcpy(copy.data(), data, size);
    return &texts_.emplace_back(xla::Text{reinterpret_cast<char*>(copy.data()), size_t(size)});
  }

  std::vector<const xla::Text*> names_;
  std::vector<xla::Kind> kinds_;
  std::vector<const void*> items_;
  std::deque<std::vector<std::max_align_t>> storage_;
  std::deque<xla::Text> texts_;
  std::deque<xla::Scalar> scalars_;
  std::deque<xla::Array> arrays_;
  std::list<Dictionary> nested_;
};

struct ForeignCall {
  std::string name;
  std::array<xla::Handler, 4> handlers = {};  // By stage.
  std::vector<ArrayType> types = {};          // Of the operands, and then of the results.
  std::vector<int> dtypes = {}, kinds = {};
  size_t operands = 0;
  std::vector<std::pair<size_t, size_t>> aliases = {};  // Positions in `types`.
  std::unique_ptr<Dictionary> attributes = {};
  State state = {};

  // Runs the stages from `first` to `last`, with a buffer at each address.
  std::string run(xla::Stage first, xla::Stage last, void** addresses, int device) {
    SmallVector<xla::Buffer> buffers;
    SmallVector<xla::Buffer*> pointers;
    for (size_t k = 0; k < types.size(); ++k) {
      static_assert(sizeof(npy_intp) == sizeof(int64_t));
      buffers.push_back({.dtype = dtypes[k],
                         .data = addresses ? addresses[k] : nullptr,
                         .rank = int64_t(types[k]->shape.size()),
                         .shape = reinterpret_cast<const int64_t*>(types[k]->shape.data())});
    }
    for (xla::Buffer& buffer : buffers) pointers.push_back(&buffer);
    xla::Run run{&state, device};
    xla::Frame frame{
        .api = &kApi,
        .run = &run,
        .stage = first,
        .operands = {.count = int64_t(operands), .kinds = kinds.data(), .items = pointers.data()},
        .results = {.count = int64_t(types.size() - operands),
                    .kinds = kinds.data(),
                    .items = pointers.data() + operands},
        .attributes = attributes->view};
    for (int stage = first; stage <= last; ++stage) {
      if (!handlers[stage]) continue;
      frame.stage = xla::Stage(stage);
      const std::string problem = run_stage(handlers[stage], frame);
      if (!problem.empty()) return problem + "\n  in the foreign function " + name;
    }
    return {};
  }

  int traverse(visitproc, void*) const { return 0; }
};
PyTypeObject* foreign_type;

void* capsule_pointer(PyObject* capsule) {
  if (!PyCapsule_CheckExact(capsule)) {
    fail(PyExc_TypeError, "Expected a PyCapsule, and got %R.", Py_TYPE(capsule));
  }
  return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
}

// A handler of a later version may expect structs that are longer than ours.
void require_version(xla::Handler handler, const std::string& name) {
  xla::Metadata metadata;
  xla::MetadataRequest request{.metadata = &metadata};
  xla::Frame frame{.api = &kApi, .run = nullptr, .stage = xla::kExecute, .operands = {},
                   .results = {}, .attributes = {}};
  frame.head.extensions = &request;
  if (const std::string problem = run_stage(handler, frame); !problem.empty()) {
    fail_foreign_call(problem + "\n  in the foreign function " + name);
  }
  const xla::Version version = metadata.version;
  if (version.major != xla::kMajorVersion || version.minor > xla::kMinorVersion) {
    fail(PyExc_NotImplementedError,
         "%s was built for version %d.%d of XLA's FFI, and spile has %d.%d. Build it with the "
         "headers of jaxlib 0.10.2.",
         name.c_str(), version.major, version.minor, xla::kMajorVersion, xla::kMinorVersion);
  }
}

Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
  const char* name;
  PyObject *handlers[4], *avals, *dtypes, *aliases, *attributes;
  Py_ssize_t operands;
  parse(args, "s(OOOO)OOnOO:ForeignCall", &name, handlers, handlers + 1, handlers + 2, handlers + 3,
        &avals, &dtypes, &operands, &aliases, &attributes);
  ForeignCall call{.name = name, .types = to_array_types(avals), .operands = size_t(operands)};
  for (int stage = 0; stage < 4; ++stage) {
    if (handlers[stage] == Py_None && stage != xla::kExecute) continue;
    call.handlers[stage] = reinterpret_cast<xla::Handler>(capsule_pointer(handlers[stage]));
  }
  for (const Ref all = to_tuple(dtypes); PyObject* x : items(all)) call.dtypes.push_back(to_size(x));
  if (call.dtypes.size() != call.types.size() || call.operands > call.types.size()) {
    fail(PyExc_ValueError, "A foreign call needs one dtype for each operand and result.");
  }
  for (const Ref all = to_tuple(aliases); PyObject* pair : items(all)) {
    Py_ssize_t from, to;
    parse(to_tuple(pair), "nn:alias", &from, &to);
    if (from < 0 || from >= operands || to < 0 || size_t(to + operands) >= call.types.size() ||
        call.types[from]->bytes != call.types[to + operands]->bytes) {
      fail(PyExc_ValueError, "The operand and the result %R cannot share memory.", pair);
    }
    call.aliases.emplace_back(from, to + operands);
  }
  call.kinds.assign(call.types.size(), xla::kBufferKind);
  call.attributes = std::make_unique<Dictionary>(attributes);
  require_version(call.handlers[xla::kExecute], call.name);
  const std::string problem = call.run(xla::kInstantiate, xla::kInstantiate, nullptr, 0);
  if (!problem.empty()) fail_foreign_call(problem);
  return Boxed<ForeignCall>::make(type, std::move(call));
}

Ref py_register_type(PyObject*, PyObject* args) {
  const char* name;
  PyObject *id, *info;
  parse(args, "sOO:register_foreign_type", &name, &id, &info);
  register_type(name, static_cast<int64_t*>(capsule_pointer(id)),
                info == Py_None ? nullptr : static_cast<xla::TypeInfo*>(capsule_pointer(info)));
  return none();
}

}  // namespace

bool is_foreign_call(PyObject* object) { return Py_IS_TYPE(object, foreign_type); }

std::string run_foreign_call(PyObject* object, void** buffers, int device) {
  ForeignCall& call = Boxed<ForeignCall>::of(object);
  Scratch scratch;
  SmallVector<void*> addresses;
  for (size_t k = 0; k < call.types.size(); ++k) {
    const size_t bytes = call.types[k]->bytes;
    const bool moves = bytes >= kBufferAlignment && uintptr_t(buffers[k]) % kBufferAlignment;
    addresses.push_back(moves ? scratch.acquire(bytes) : buffers[k]);
    if (moves && !addresses[k]) throw std::bad_alloc();
    if (moves && k < call.operands) std::memcpy(addresses[k], buffers[k], bytes);
  }
  for (const auto& [operand, result] : call.aliases) {
    if (const size_t bytes = call.types[result]->bytes) {
      std::memmove(addresses[result], addresses[operand], bytes);
    }
    addresses[operand] = addresses[result];
  }
  std::string problem = call.run(xla::kPrepare, xla::kExecute, addresses.data(), device);
  for (size_t k = call.operands; k < call.types.size(); ++k) {
    if (addresses[k] != buffers[k]) std::memcpy(buffers[k], addresses[k], call.types[k]->bytes);
  }
  return problem;
}

void fail_foreign_call(const std::string& problem) {
  const Ref text = Ref::own(PyUnicode_DecodeUTF8(problem.data(), problem.size(), "replace"));
  fail(hooks.runtime_error ? hooks.runtime_error : PyExc_RuntimeError, "%U", text.get());
}

void add_foreign_calls(PyObject* module) {
  static PyMethodDef functions[] = {method<py_register_type>("register_foreign_type", METH_VARARGS),
                                    {}};
  check(PyModule_AddFunctions(module, functions));
  PyType_Slot slots[] = {Boxed<ForeignCall>::dealloc_slot(), Boxed<ForeignCall>::traverse_slot(),
                         {Py_tp_new, slot<create>()}, {}};
  foreign_type = add_type(module, "spile._native.ForeignCall", sizeof(Boxed<ForeignCall>),
                          Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots);
}

}  // namespace spile
