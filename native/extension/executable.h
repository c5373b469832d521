// Executable: calls from Python into machine code.
#pragma once

#include <vector>

#include "extension/pytree.h"
#include "extension/values.h"
#include "runtime/abi.h"
#include "runtime/team.h"

namespace spile {

struct Executable {
  Entry entry;
  Ref owner;
  std::vector<ArrayType> arguments, results;
  std::vector<Elements> constants;
  std::vector<size_t> constant_bytes;
  Ref callbacks;  // A tuple.
  bool release_gil;
  // For each result, an argument whose memory it may have, or -1.
  std::vector<int64_t> donors = {};

  // Appends the results to `outputs`. The caller keeps this object alive meanwhile. False if it
  // gave up because another device of its team failed. Of the inputs at the `donated` positions,
  // any whose memory a result takes is deleted before the code runs.
  bool run(std::span<const Ref> inputs, RefList& outputs, Member member = {},
           std::span<const size_t> donated = {}) const;

  int traverse(visitproc visit, void* arg) const;
};

// Raises TypeError unless `object` is an Executable.
const Executable& as_executable(PyObject* object);

void add_executables(PyObject* module);

}  // namespace spile
