// Callbacks that compiled code makes without the GIL: recording values, and timing loops.
#pragma once

#include <memory>

#include "extension/values.h"

namespace spile {

class Sink {
 public:
  virtual ~Sink() = default;

  // Takes the operands, on any thread. True if Python is to be called with them as well.
  virtual bool accept(void** operands) = 0;

  virtual bool fits(std::span<const ArrayType> operands) const = 0;
};

// Raises TypeError unless `object` is a Recorder or a Meter.
std::shared_ptr<Sink> as_sink(PyObject* object);

void add_sinks(PyObject* module);

}  // namespace spile
