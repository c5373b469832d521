#include "extension/dispatch.h"

#include <algorithm>
#include <memory>
#include <unordered_map>

#include "extension/array.h"
#include "extension/executable.h"
#include "extension/references.h"
#include "extension/signature.h"
#include "extension/state.h"
#include "extension/treedef.h"

namespace spile {
namespace {

// What to do for one signature.
struct Plan {
  Signature signature;
  Ref executable, out_tree, placements;
  // The references that the function closed over. Their values are the first operands. Null if it
  // uses no reference at all.
  Ref closed;
  // Positions among the operands. The values of the `written` references are the last results.
  std::vector<size_t> donated, written;
  uint64_t last_use = 0;

  Plan(const Signature& signature, PyObject* description, size_t leaf_count)
      : signature(signature) {
    PyObject *program, *tree, *positions, *places = nullptr, *references = nullptr, *writes = nullptr;
    const Ref fields = to_tuple(description);
    parse(fields, "OOO|OOO:plan", &program, &tree, &positions, &places, &references, &writes);
    placements = places ? to_tuple(places) : pack();
    executable = Ref::share(program);
    out_tree = Ref::share(tree);
    if (writes) {
      closed = to_tuple(references);
      leaf_count += items(closed).size();
      for (const Ref all = to_tuple(writes); PyObject* k : items(all)) written.push_back(to_size(k));
    }
    donated = written;
    const Ref donated_positions = to_tuple(positions);
    for (PyObject* position : items(donated_positions)) donated.push_back(to_size(position));
    std::ranges::sort(donated);
    if (as_executable(program).results.size() != as_treedef(tree).num_leaves + written.size() ||
        items(placements).size() > as_treedef(tree).num_leaves ||
        std::ranges::any_of(donated, [&](size_t position) { return position >= leaf_count; })) {
      fail(PyExc_ValueError, "This plan does not fit its executable: %R.", description);
    }
  }

  // Null if the call is one for Python to look at.
  Ref run(const RefList& leaves) const {
    if (closed) [[unlikely]] return run_with_references(leaves);
    RefList outputs;
    execute(leaves, outputs);
    return unflatten(as_treedef(out_tree).nodes, outputs);
  }

 private:
  void execute(const RefList& operands, RefList& outputs) const {
    as_executable(executable).run(operands, outputs, {}, donated);
    for (size_t i = 0; i < items(placements).size(); ++i) {
      as_array(outputs[i])->set_placement(items(placements)[i]);
    }
    for (size_t position : donated) {
      if (ArrayImpl* array = as_array(operands[position])) array->mark_deleted();
    }
  }

  Ref run_with_references(const RefList& leaves) const {
    SmallVector<PyObject*> given, references;
    for (PyObject* reference : items(closed)) given.push_back(reference);
    for (const Ref& leaf : leaves) given.push_back(leaf);
    RefList operands, outputs;
    for (PyObject* x : given) {
      if (is_reference(x)) references.push_back(x);
      operands.push_back(is_reference(x) ? value_of_reference(x) : Ref::share(x));
      if (!operands.back()) return {};
    }
    std::ranges::sort(references);
    if (std::ranges::adjacent_find(references) != references.end()) return {};
    execute(operands, outputs);
    const size_t count = outputs.size() - written.size();
    for (size_t k = 0; k < written.size(); ++k) {
      check(PyObject_SetAttr(given[written[k]], value_attribute(), outputs[count + k]));
    }
    outputs.truncate(count);
    return unflatten(as_treedef(out_tree).nodes, outputs);
  }
};

// The most recently used plans. The GIL guards it, but comparing or releasing a plan runs Python
// code, during which it may change. So neither happens while an iterator is in use.
class PlanCache {
 public:
  std::shared_ptr<Plan> find(const Signature& signature) {
    const auto bucket = plans_.find(signature.hash());
    if (bucket == plans_.end()) return nullptr;
    SmallVector<std::shared_ptr<Plan>, 4> candidates;
    for (const auto& plan : bucket->second) candidates.push_back(plan);
    for (auto& plan : candidates) {
      if (plan->signature.matches(signature)) {
        plan->last_use = ++clock_;
        return std::move(plan);
      }
    }
    return nullptr;
  }

  void insert(std::shared_ptr<Plan> plan) {
    const std::shared_ptr<Plan> evicted = size_ >= kCapacity ? remove_oldest() : nullptr;
    plan->last_use = ++clock_;
    plans_[plan->signature.hash()].push_back(plan);
    ++size_;
  }

  void clear() {
    size_ = 0;
    const auto released = std::exchange(plans_, {});
  }

  size_t size() const { return size_; }

  int traverse(visitproc visit, void* arg) const {
    for (const auto& [hash, bucket] : plans_) {
      for (const auto& plan : bucket) {
        Py_VISIT(plan->executable.get());
        Py_VISIT(plan->out_tree.get());
        Py_VISIT(plan->closed.get());
        if (const int stop = plan->signature.traverse(visit, arg)) return stop;
      }
    }
    return 0;
  }

 private:
  static constexpr size_t kCapacity = 512;

  std::shared_ptr<Plan> remove_oldest() {
    std::shared_ptr<Plan> oldest;
    for (const auto& [hash, bucket] : plans_) {
      for (const auto& plan : bucket) {
        if (!oldest || plan->last_use < oldest->last_use) oldest = plan;
      }
    }
    const auto bucket = plans_.find(oldest->signature.hash());
    std::erase(bucket->second, oldest);
    if (bucket->second.empty()) plans_.erase(bucket);
    --size_;
    return oldest;
  }

  std::unordered_map<size_t, std::vector<std::shared_ptr<Plan>>> plans_;
  size_t size_ = 0;
  uint64_t clock_ = 0;
};

struct Dispatcher {
  Ref miss;
  StaticArguments statics;
  PlanCache cache;
};

struct PjitFunction {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject* dict;
  PyObject* weak_references;
  Dispatcher* dispatcher;  // Null before `__init__`, and after the collector has cleared it.
};

PjitFunction& self_of(PyObject* object) { return *reinterpret_cast<PjitFunction*>(object); }

Dispatcher& dispatcher_of(PyObject* object) {
  if (!self_of(object).dispatcher) fail(PyExc_TypeError, "This PjitFunction is not initialised.");
  return *self_of(object).dispatcher;
}

Ref dispatch(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  Dispatcher& dispatcher = dispatcher_of(self);
  const auto miss = [&] {
    Ref pair = Ref::own(park_on_shutdown(
        [&] { return PyObject_Vectorcall(dispatcher.miss, args, count, keywords); }));
    if (!PyTuple_Check(pair.get()) || items(pair).size() != 2) {
      fail(PyExc_TypeError, "`miss` must return (result, plan).");
    }
    return std::pair(Ref::share(items(pair)[0]), Ref::share(items(pair)[1]));
  };
  if (!is_eager()) return miss().first;

  RefList leaves;
  const Arguments arguments{{args, size_t(PyVectorcall_NARGS(count))},
                            keywords ? items(keywords) : Objects{}};
  const Signature signature(arguments, dispatcher.statics, leaves);
  if (!signature.is_cacheable()) return miss().first;
  if (const auto plan = dispatcher.cache.find(signature)) {
    if (Ref result = plan->run(leaves)) return result;
  }

  const auto [result, description] = miss();
  // Another thread may have met the same signature meanwhile.
  if (description != Py_None && !dispatcher.cache.find(signature)) {
    dispatcher.cache.insert(std::make_shared<Plan>(signature, description, leaves.size()));
  }
  return result;
}

Ref create(PyTypeObject* type, PyObject*, PyObject*) {
  Ref self = Ref::own(type->tp_alloc(type, 0));
  self_of(self).vectorcall = Boundary<dispatch>::enter;
  return self;
}

int initialise(PyObject* self, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"miss", "static_argnums", "static_argnames", nullptr};
  PyObject *miss, *numbers, *keywords;
  parse(args, kwargs, "OOO:PjitFunction", names, &miss, &numbers, &keywords);
  StaticArguments statics{{}, to_tuple(keywords)};
  const Ref positions = to_tuple(numbers);
  for (PyObject* position : items(positions)) statics.positions.push_back(to_size(position));
  if (self_of(self).dispatcher) fail(PyExc_TypeError, "A PjitFunction is initialised only once.");
  self_of(self).dispatcher = new Dispatcher{Ref::share(miss), std::move(statics), {}};
  return 0;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self_of(self).dict);
  const Dispatcher* dispatcher = self_of(self).dispatcher;
  if (!dispatcher) return 0;
  Py_VISIT(dispatcher->miss.get());
  return dispatcher->cache.traverse(visit, arg);
}

int clear(PyObject* self) {
  Py_CLEAR(self_of(self).dict);
  delete std::exchange(self_of(self).dispatcher, nullptr);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (self_of(self).weak_references) PyObject_ClearWeakRefs(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

Ref bind_as_method(PyObject* self, PyObject* instance, PyObject*) {
  if (!instance || instance == Py_None) return Ref::share(self);
  return Ref::own(PyMethod_New(self, instance));
}

Ref clear_cache(PyObject* self, PyObject*) {
  dispatcher_of(self).cache.clear();
  return none();
}

Ref cache_size(PyObject* self, PyObject*) { return integer(dispatcher_of(self).cache.size()); }

}  // namespace

void add_dispatch(PyObject* module) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(PjitFunction, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(PjitFunction, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(PjitFunction, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
  static PyMethodDef methods[] = {method<clear_cache>("_clear_cache", METH_NOARGS),
                                  method<cache_size>("_cache_size", METH_NOARGS),
                                  {}};
  PyType_Slot slots[] = {{Py_tp_new, slot<create>()},
                         {Py_tp_init, slot<initialise>()},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_descr_get, slot<bind_as_method>()},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_clear, reinterpret_cast<void*>(clear)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  add_type(module, "spile._native.PjitFunction", sizeof(PjitFunction),
           Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
               Py_TPFLAGS_IMMUTABLETYPE,
           slots);
}

}  // namespace spile
