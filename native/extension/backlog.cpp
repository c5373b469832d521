#include "extension/backlog.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <queue>
#include <string>
#include <vector>

namespace spile {
namespace {

// Functions of llvmlite's C library. Their order is mirrored in backends/cpu/llvm_direct.py.
struct Llvm {
  void* (*create_context)();
  void (*dispose_context)(void*);
  void* (*parse)(void* context, const char* text, char** problem);
  bool (*verify)(void* module, char** problem);
  void* (*emit)(void* machine, void* module, int as_object, char** problem);
  const char* (*buffer_start)(void*);
  size_t (*buffer_size)(void*);
  void (*dispose_buffer)(void*);
  void (*dispose_string)(char*);
};

struct Job {
  std::string text, output;  // The output is code, or else what went wrong.
  bool succeeded = false;
};

class Backlog {
 public:
  Backlog(Llvm llvm, bool verify, bool as_object)
      : llvm_(llvm), verify_(verify), as_object_(as_object) {}

  // Gives the number of modules that no thread is about to take.
  int64_t add(std::string text) {
    const std::lock_guard lock(mutex_);
    Job& job = jobs_.emplace_back(Job{std::move(text), {}});
    pending_.emplace(job.text.size(), jobs_.size() - 1);
    changed_.notify_one();
    return int64_t(pending_.size()) - idle_;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

  void drop() {
    const std::lock_guard lock(mutex_);
    pending_ = {};
  }

  // The longest goes first, so that the threads finish together. False if none came.
  bool run_one(void* machine) {
    std::unique_lock lock(mutex_);
    ++idle_;
    changed_.wait_for(lock, kPatience, [&] { return is_closed_ || !pending_.empty(); });
    --idle_;
    if (pending_.empty()) return false;
    Job& job = jobs_[pending_.top().second];
    pending_.pop();
    lock.unlock();

    std::string output;
    const bool succeeded = compile(machine, job.text, output);
    lock.lock();
    job = {{}, std::move(output), succeeded};
    return true;
  }

  Ref results() {
    std::vector<Job> jobs;
    {
      const std::lock_guard lock(mutex_);
      for (const Job& job : jobs_) jobs.push_back({{}, job.output, job.succeeded});
    }
    std::vector<Ref> results;
    for (const Job& job : jobs) {
      const Ref output = Ref::own(PyBytes_FromStringAndSize(job.output.data(), job.output.size()));
      results.push_back(pack(boolean(job.succeeded), output));
    }
    return make_list(results);
  }

 private:
  // A thread that waits holds up a fork, so it does not wait for long.
  static constexpr auto kPatience = std::chrono::milliseconds(50);

  bool compile(void* machine, const std::string& text, std::string& output) const {
    const std::unique_ptr<void, void (*)(void*)> context(llvm_.create_context(),
                                                         llvm_.dispose_context);
    char* problem = nullptr;
    void* module = llvm_.parse(context.get(), text.c_str(), &problem);  // The context owns it.
    const auto report = [&] {
      if (problem) output = problem, llvm_.dispose_string(std::exchange(problem, nullptr));
      return output.empty();
    };
    if (module && verify_) llvm_.verify(module, &problem);
    if (!report() || !module) return false;
    void* buffer = llvm_.emit(machine, module, as_object_, &problem);
    report();
    if (!buffer) return false;
    output.assign(llvm_.buffer_start(buffer), llvm_.buffer_size(buffer));
    llvm_.dispose_buffer(buffer);
    return true;
  }

  const Llvm llvm_;
  const bool verify_, as_object_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  std::priority_queue<std::pair<size_t, size_t>> pending_;  // Lengths, and positions in `jobs_`.
  int64_t idle_ = 0;
  bool is_closed_ = false;
};

using Box = Boxed<std::unique_ptr<Backlog>>;

Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
  const char* addresses;
  Py_ssize_t size;
  int verify, as_object;
  parse(args, "y#pp:Backlog", &addresses, &size, &verify, &as_object);
  Llvm llvm;
  if (size != sizeof llvm) fail(PyExc_ValueError, "These are not the addresses of LLVM.");
  std::memcpy(&llvm, addresses, sizeof llvm);
  return Box::make(type, std::make_unique<Backlog>(llvm, verify, as_object));
}

Ref py_add(PyObject* self, PyObject* args) {
  const char* text;
  parse(args, "s:add", &text);
  return integer(Box::of(self)->add(text));
}

Ref py_close(PyObject* self, PyObject*) {
  Box::of(self)->close();
  return none();
}

Ref py_drop(PyObject* self, PyObject*) {
  Box::of(self)->drop();
  return none();
}

Ref py_work(PyObject* self, PyObject* args) {
  unsigned long long machine;
  int only_once;
  parse(args, "Kp:work", &machine, &only_once);
  bool worked = false, is_out_of_memory = false;
  PyThreadState* state = PyEval_SaveThread();
  try {
    while (Box::of(self)->run_one(reinterpret_cast<void*>(machine))) {
      worked = true;
      if (only_once) break;
    }
  } catch (const std::bad_alloc&) {
    is_out_of_memory = true;
  }
  park_on_shutdown([&] { PyEval_RestoreThread(state); });
  if (is_out_of_memory) throw std::bad_alloc();
  return boolean(worked);
}

Ref py_results(PyObject* self, PyObject*) { return Box::of(self)->results(); }

}  // namespace

void add_backlog(PyObject* module) {
  static PyMethodDef methods[] = {method<py_add>("add", METH_VARARGS),
                                  method<py_close>("close", METH_NOARGS),
                                  method<py_drop>("drop", METH_NOARGS),
                                  method<py_work>("work", METH_VARARGS),
                                  method<py_results>("results", METH_NOARGS),
                                  {}};
  PyType_Slot slots[] = {
      Box::dealloc_slot(), {Py_tp_new, slot<create>()}, {Py_tp_methods, methods}, {}};
  add_type(module, "spile._native.Backlog", sizeof(Box), Py_TPFLAGS_IMMUTABLETYPE, slots);
}

}  // namespace spile
