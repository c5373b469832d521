#include "extension/devices.h"

#include <cstring>
#include <memory>
#include <string_view>

#include "extension/array.h"
#include "extension/executable.h"
#include "runtime/memory.h"
#include "runtime/mpi_team.h"
#include "runtime/team.h"

namespace spile {
namespace {

using BoxedTeam = Boxed<std::unique_ptr<Team>>;
constexpr Py_ssize_t kMostThreadDevices = 1024;

std::unique_ptr<Team> mpi_team(std::string_view table, PyObject* ranks, uint64_t fingerprint) {
  Mpi mpi;
  if (table.size() != sizeof mpi) fail(PyExc_ValueError, "This is not a table of MPI's functions.");
  std::memcpy(&mpi, table.data(), sizeof mpi);
  std::vector<int> processes;
  for (PyObject* rank : items(ranks)) processes.push_back(int(to_size(rank)));
  return std::make_unique<MpiTeam>(mpi, processes, fingerprint);
}

Ref create_team(PyTypeObject* type, PyObject* args, PyObject*) {
  Py_ssize_t size;
  if (PyTuple_GET_SIZE(args) == 3) {
    const char* table;
    PyObject* ranks;
    unsigned long long fingerprint;
    parse(args, "O!y#K:Team", &PyTuple_Type, &ranks, &table, &size, &fingerprint);
    return BoxedTeam::make(type, mpi_team({table, size_t(size)}, ranks, fingerprint));
  }
  parse(args, "n:Team", &size);
  if (size < 1 || size > kMostThreadDevices) {
    fail(PyExc_ValueError, "A team cannot have size %zd.", size);
  }
  return BoxedTeam::make(type, std::make_unique<ThreadTeam>(size));
}

Ref run(PyObject* self, PyObject* args) {
  Py_ssize_t rank;
  PyObject *executable, *arguments;
  parse(args, "nOO!:run", &rank, &executable, &PyTuple_Type, &arguments);
  Team& team = *BoxedTeam::of(self);
  RefList inputs, outputs;
  try {
    if (!team.join(rank)) fail(PyExc_ValueError, "The rank %zd is not free.", rank);
    for (PyObject* input : items(arguments)) inputs.push_back(Ref::share(input));
    if (!as_executable(executable).run(inputs, outputs, {&team, rank})) return none();
  } catch (...) {
    team.abandon();
    throw;
  }
  return make_list(outputs);
}

Ref abandon(PyObject* self, PyObject*) {
  BoxedTeam::of(self)->abandon();
  return none();
}

Ref place(PyObject*, PyObject* args) {
  PyObject *object, *placement;
  int copy = false;
  parse(args, "O!O|p:place", array_impl_type, &object, &placement, &copy);
  const ArrayImpl& source = *as_array(object);
  char* data = source.read();
  copy |= source.is_remote();
  Ref result = source.buffer && !copy ? new_array(source.type, data, source.buffer)
                                      : allocate_array(source.type);
  ArrayImpl& array = *as_array(result);
  if (array.data != data) std::memcpy(array.data, data, source.type->bytes);
  array.set_placement(placement);
  return result;
}

Ref py_spill_to(PyObject*, PyObject* args) {
  const char* folder;
  parse(args, "y:spill_to", &folder);
  return Ref::own(PyBytes_FromString(spill_to(folder).c_str()));
}

}  // namespace

void add_devices(PyObject* module) {
  static PyMethodDef methods[] = {
      method<run>("run", METH_VARARGS), method<abandon>("abandon", METH_NOARGS), {}};
  PyType_Slot slots[] = {
      BoxedTeam::dealloc_slot(), {Py_tp_new, slot<create_team>()}, {Py_tp_methods, methods}, {}};
  add_type(module, "spile._native.Team", sizeof(BoxedTeam), Py_TPFLAGS_IMMUTABLETYPE, slots);
  static PyMethodDef functions[] = {
      method<place>("place", METH_VARARGS), method<py_spill_to>("spill_to", METH_VARARGS), {}};
  check(PyModule_AddFunctions(module, functions));
}

}  // namespace spile
