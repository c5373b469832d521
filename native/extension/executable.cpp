#include "extension/executable.h"

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include "extension/array.h"
#include "extension/callback.h"
#include "extension/foreign.h"
#include "extension/state.h"
#include "runtime/blas.h"
#include "runtime/call.h"
#include "runtime/guards.h"
#include "runtime/mpi_team.h"

namespace spile {
namespace {

PyTypeObject* executable_type;
unsigned long main_thread;  // The only one on which Python runs signal handlers.

// Runs machine code with Python as its host.
class PythonCall final : public Call {
 public:
  PythonCall(const Executable& executable, Member member) : Call(member), executable_(executable) {}

  int32_t enter(void** buffers) {
    release_gil();
    const Entry entry = executable_.entry;
    const int32_t status =
        member.team ? member.team->run(this, member.rank, entry, buffers) : entry(this, buffers);
    take_gil();
    return status;
  }

  int32_t handle_signals() noexcept override {
    if (PyThread_get_thread_ident() != main_thread) return kOk;
    return in_python([] { check(PyErr_CheckSignals()); });
  }

  int32_t run_callback(int64_t slot, void** buffers) noexcept override {
    if (size_t(slot) >= items(executable_.callbacks).size()) return kHostError;
    PyObject* callback = items(executable_.callbacks)[slot];
    try {
      if (is_foreign_call(callback)) {
        const std::string problem = run_foreign_call(callback, buffers, member.rank);
        return problem.empty() ? kOk : in_python([&] { fail_foreign_call(problem); });
      }
      if (!needs_python(callback, buffers)) return kOk;
    } catch (const std::bad_alloc&) {
      return kOutOfMemory;
    }
    return in_python([&] { spile::run_callback(callback, buffers); });
  }

  int32_t provide_blas() noexcept override {
    return in_python([] {
      if (!hooks.blas_path) fail(PyExc_RuntimeError, "No BLAS library has been installed.");
      const Ref path = Ref::own(PyUnicode_EncodeFSDefault(call(hooks.blas_path)));
      if (const char* problem = load_blas(PyBytes_AS_STRING(path.get()))) {
        fail(PyExc_ImportError, "OpenBLAS cannot be loaded: %s. Reinstall scipy-openblas32.",
             problem);
      }
    });
  }

 private:
  bool runs_without_gil() const { return executable_.release_gil || member.team; }

  void release_gil() {
    if (runs_without_gil()) thread_ = PyEval_SaveThread();
  }

  void take_gil() {
    if (runs_without_gil()) park_on_shutdown([&] { PyEval_RestoreThread(thread_); });
  }

  // No C++ exception may unwind through machine code, so each becomes a status.
  template <class Body>
  int32_t in_python(Body body) {
    take_gil();
    int32_t status = kOk;
    try {
      body();
    } catch (const PythonError&) {
      status = kHostError;
    } catch (const std::bad_alloc&) {
      status = kOutOfMemory;
    }
    release_gil();
    return status;
  }

  const Executable& executable_;
  PyThreadState* thread_ = nullptr;
};

// Runs on copies that touch a guard page, and with the inputs read-only. Successive buffers and
// calls take turns at which end they touch it.
[[maybe_unused]] int32_t enter_guarded(const Executable& executable, Member member, void** buffers) {
  static size_t turn = 0;
  std::vector<size_t> sizes;
  for (const ArrayType& type : executable.arguments) sizes.push_back(type->bytes);
  for (const size_t bytes : executable.constant_bytes) sizes.push_back(bytes);
  const size_t inputs = sizes.size(), first = ++turn;
  for (const ArrayType& type : executable.results) sizes.push_back(type->bytes);
  std::vector<Guarded> copies;
  std::vector<void*> table;
  for (size_t k = 0; k < sizes.size(); ++k) {
    const Guarded& copy = copies.emplace_back(sizes[k], (first + k) % 4 != 0);
    if (!copy.data()) return kOutOfMemory;
    table.push_back(copy.data());
    if (k >= inputs) continue;
    if (sizes[k]) std::memcpy(copy.data(), buffers[k], sizes[k]);
    copy.allow(PROT_READ);
  }
  const int32_t status = PythonCall(executable, member).enter(table.data());
  for (size_t k = inputs; k < sizes.size(); ++k) std::memcpy(buffers[k], table[k], sizes[k]);
  return status;
}

[[noreturn]] void fail_with_status(int32_t status, Team* team) {
  if (PyErr_Occurred()) throw PythonError{};
  if (status == kOutOfMemory) {
    fail(PyExc_MemoryError,
         "Out of memory: a compiled program's temporaries do not fit. Use smaller arrays, or "
         "jax.checkpoint to store fewer of them.");
  }
  if (status == kStrayAccess) {
    fail(PyExc_AssertionError,
         "jax_enable_checks stopped compiled code from reading or writing outside of an array. "
         "This is a bug in spile: please report it, with the files that JAX_SPILE_DUMP_TO=folder "
         "writes.");
  }
  if (status == kTransportFailed) {
    fail(PyExc_ConnectionError, "MPI could not carry a message. Another process may have died.");
  }
  if (status == kDevicesDisagree && dynamic_cast<MpiTeam*>(team)) {
    fail(PyExc_RuntimeError,
         "The processes did not all reach the same collective: another has finished, or is at a "
         "different one, or has other shapes. Have every process run the same steps, also where "
         "a loop or a branch depends on its data or on process_index.");
  }
  if (status == kDevicesDisagree) {
    fail(PyExc_RuntimeError,
         "The devices did not all reach the same collective. Move it out of any loop or branch "
         "whose condition differs between them.");
  }
  fail(PyExc_RuntimeError, "A compiled program failed with status %d.", int(status));
}

Ref create(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"address",   "owner",     "in_avals",    "constants",
                                "out_avals", "callbacks", "release_gil", "donors",
                                nullptr};
  unsigned long long address;
  PyObject *owner, *in_avals, *constants, *out_avals, *callbacks, *donors = nullptr;
  int release_gil;
  parse(args, kwargs, "KOOOOOp|O:Executable", names, &address, &owner, &in_avals, &constants,
        &out_avals, &callbacks, &release_gil, &donors);
  if (!address) fail(PyExc_ValueError, "An entry point cannot be at address 0.");
  Executable executable{reinterpret_cast<Entry>(address),
                        Ref::share(owner),
                        to_array_types(in_avals),
                        to_array_types(out_avals),
                        {},
                        {},
                        to_tuple(callbacks),
                        release_gil != 0};
  for (PyObject* callback : items(executable.callbacks)) {
    if (!is_callback(callback) && !is_foreign_call(callback)) {
      fail(PyExc_TypeError, "%R is not a HostCallback.", callback);
    }
  }
  executable.donors.assign(executable.results.size(), -1);
  const Ref pairs = donors ? to_tuple(donors) : pack();
  for (PyObject* pair : items(pairs)) {
    Py_ssize_t argument, result;
    parse(to_tuple(pair), "nn:donor", &argument, &result);
    if (size_t(argument) >= executable.arguments.size() ||
        size_t(result) >= executable.results.size() ||
        executable.arguments[argument]->bytes != executable.results[result]->bytes) {
      fail(PyExc_ValueError, "The argument and the result %R cannot share memory.", pair);
    }
    executable.donors[result] = argument;
  }
  const Ref arrays = to_tuple(constants);
  for (PyObject* constant : items(arrays)) {
    if (!as_array(constant)) {
      fail(PyExc_TypeError, "A constant must be a concrete array, and got %R.", Py_TYPE(constant));
    }
    executable.constants.push_back(read_as(as_array(constant)->type, constant));
    executable.constant_bytes.push_back(as_array(constant)->type->bytes);
  }
  return Boxed<Executable>::make(type, std::move(executable));
}

Ref py_call(PyObject* self, PyObject* args, PyObject* kwargs) {
  if (kwargs && PyDict_GET_SIZE(kwargs)) {
    fail(PyExc_TypeError, "An executable takes no keyword arguments.");
  }
  RefList inputs, outputs;
  for (PyObject* input : items(args)) inputs.push_back(Ref::share(input));
  as_executable(self).run(inputs, outputs);
  return make_list(outputs);
}

}  // namespace

bool Executable::run(std::span<const Ref> inputs, RefList& outputs, Member member,
                     std::span<const size_t> donated) const {
  if (inputs.size() != arguments.size()) {
    fail(PyExc_TypeError, "This program was compiled for %zu arguments, and got %zu.",
         arguments.size(), inputs.size());
  }
  SmallVector<void*, 64> buffers;
  RefList owners;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Elements elements = read_as(arguments[i], inputs[i]);
    if (elements.problem) {
      fail(PyExc_TypeError, "Argument %zu of this program was compiled as %S, and got %U.", i,
           arguments[i].aval(), describe_value(inputs[i]).get());
    }
    buffers.push_back(elements.data);
    owners.push_back(std::move(elements.owner));
  }
  for (const Elements& constant : constants) buffers.push_back(constant.data);
  SmallVector<ArrayImpl*, 8> spent;
  for (size_t k = 0; k < results.size(); ++k) {
    const bool is_donated = donors[k] >= 0 && std::ranges::binary_search(donated, size_t(donors[k]));
    ArrayImpl* donor = is_donated ? as_array(inputs[donors[k]]) : nullptr;
    if (donor && donor->is_sole_owner(1)) {  // The other reference is in `owners`.
      outputs.push_back(new_array(results[k], donor->data, donor->buffer));
      spent.push_back(donor);
    } else {
      outputs.push_back(allocate_array(results[k]));
    }
    buffers.push_back(as_array(outputs.back())->data);
  }
  for (ArrayImpl* donor : spent) donor->mark_deleted();  // Not before the last allocation is made.
  const int32_t status = kGuardPages ? enter_guarded(*this, member, buffers.data())
                                     : PythonCall(*this, member).enter(buffers.data());
  if (status == kAbandoned && !PyErr_Occurred()) return false;
  if (status) fail_with_status(status, member.team);
  return true;
}

int Executable::traverse(visitproc visit, void* arg) const {
  Py_VISIT(owner.get());
  Py_VISIT(callbacks.get());
  return 0;
}

const Executable& as_executable(PyObject* object) {
  if (!Py_IS_TYPE(object, executable_type)) {
    fail(PyExc_TypeError, "Expected an Executable, and got %R.", Py_TYPE(object));
  }
  return Boxed<Executable>::of(object);
}

void add_executables(PyObject* module) {
  const Ref threading = Ref::own(PyImport_ImportModule("threading"));
  main_thread = PyLong_AsUnsignedLong(attribute(call(attribute(threading, "main_thread")), "ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

  PyType_Slot slots[] = {Boxed<Executable>::dealloc_slot(),
                         Boxed<Executable>::traverse_slot(),
                         {Py_tp_new, slot<create>()},
                         {Py_tp_call, slot<py_call>()},
                         {}};
  executable_type = add_type(module, "spile._native.Executable", sizeof(Boxed<Executable>),
                             Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots);
}

}  // namespace spile
