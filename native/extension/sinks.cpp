#include "extension/sinks.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <thread>
#include <vector>

namespace spile {
namespace {

// Held for nanoseconds, at half the cost of a mutex.
class SpinLock {
 public:
  void lock() {
    while (is_held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_{false};
};

Ref to_bytes(const void* data, size_t size) {
  return Ref::own(PyBytes_FromStringAndSize(static_cast<const char*>(data), size));
}

// Keeps every `every`-th row that it is given, and only the `last` ones if that is not 0.
class Recorder final : public Sink {
 public:
  Recorder(std::vector<size_t> sizes, size_t every, size_t last)
      : sizes_(std::move(sizes)), every_(every), last_(last) {
    for (size_t size : sizes_) row_bytes_ += size;
  }

  bool fits(std::span<const ArrayType> operands) const override {
    return std::ranges::equal(operands, sizes_, {}, [](const ArrayType& x) { return x->bytes; });
  }

  bool accept(void** operands) override {
    const std::lock_guard guard(lock_);
    if (to_skip_-- > 0) return false;
    to_skip_ = every_ - 1;
    if (next_ + row_bytes_ > capacity_) grow();
    for (size_t size : sizes_) {
      copy(data_.get() + next_, *operands++, size);
      next_ += size;
    }
    if (++position_ == last_) position_ = next_ = 0;
    ++count_;
    return false;
  }

  // The number of rows, and their bytes from the oldest on.
  std::pair<size_t, Ref> read() {
    const std::lock_guard guard(lock_);
    const size_t rows = last_ ? std::min(count_, last_) : count_;
    const size_t older = rows * row_bytes_ - next_;
    Ref bytes = to_bytes(nullptr, older + next_);
    if (older) std::memcpy(PyBytes_AS_STRING(bytes.get()), data_.get() + next_, older);
    if (next_) std::memcpy(PyBytes_AS_STRING(bytes.get()) + older, data_.get(), next_);
    return {rows, std::move(bytes)};
  }

  void clear() {
    const std::lock_guard guard(lock_);
    data_.reset();
    capacity_ = next_ = position_ = count_ = to_skip_ = 0;
  }

 private:
  static void copy(char* target, const void* source, size_t size) {
    if (size == 4) {
      std::memcpy(target, source, 4);
    } else if (size == 8) {
      std::memcpy(target, source, 8);
    } else if (size) {
      std::memcpy(target, source, size);
    }
  }

  void grow() {
    size_t rows = std::max<size_t>(2 * position_, 1);
    if (last_) rows = std::min(rows, last_);
    void* larger = std::realloc(data_.get(), rows * row_bytes_);
    if (!larger) throw std::bad_alloc();
    (void)data_.release();
    data_.reset(static_cast<char*>(larger));
    capacity_ = rows * row_bytes_;
  }

  const std::vector<size_t> sizes_;
  const size_t every_, last_;
  size_t row_bytes_ = 0, capacity_ = 0, next_ = 0, position_ = 0, count_ = 0, to_skip_ = 0;
  std::unique_ptr<char, decltype(&std::free)> data_{nullptr, std::free};
  SpinLock lock_;
};

// Times a program's sites, and counts the steps of its outermost loops.
class Meter final : public Sink {
 public:
  explicit Meter(size_t sites) : totals_(sites) {}

  bool fits(std::span<const ArrayType> operands) const override {
    return operands.size() == 1 && operands[0]->bytes == sizeof(Message);
  }

  bool accept(void** operands) override {
    Message& message = *static_cast<Message*>(operands[0]);
    const auto since = std::chrono::steady_clock::now().time_since_epoch();
    const int64_t now = std::chrono::nanoseconds(since).count();
    if (message.action == kEnter) {
      message.amount = now;
      return false;
    }
    const std::lock_guard guard(lock_);
    if (message.action == kLeave && size_t(message.site) < totals_.size()) {
      totals_[message.site].calls += 1;
      totals_[message.site].nanoseconds += now - message.amount;
      if (spans_.size() < kMostSpans) spans_.push_back({message.site, message.amount, now});
    } else if (message.action == kBegin) {
      loop_ = {std::this_thread::get_id(), now, now + kQuietTime};
    } else if (message.action == kAdvance || message.action == kEnd) {
      message.amount = loop_.steps += message.amount;
      message.elapsed = now - loop_.start;
      const bool is_due = message.action == kEnd ? loop_.is_shown : now >= loop_.next_report;
      if (!is_due || std::this_thread::get_id() != loop_.caller) return false;
      loop_.next_report = now + kReportInterval;
      return loop_.is_shown = true;
    }
    return false;
  }

  // The totals and the spans so far, as int64s. Both start again.
  Ref take() {
    std::vector<Total> totals(totals_.size());
    std::vector<Span> spans;
    {
      const std::lock_guard guard(lock_);
      totals.swap(totals_), spans.swap(spans_);
    }
    return pack(to_bytes(totals.data(), totals.size() * sizeof(Total)),
                to_bytes(spans.data(), spans.size() * sizeof(Span)));
  }

 private:
  // Mirrored in spile/_impl/base/meters.py.
  enum Action : int64_t { kEnter, kLeave, kBegin, kAdvance, kEnd };
  struct Message {
    int64_t action, site, amount, total, elapsed;
  };
  struct Total {
    int64_t calls, nanoseconds;
  };
  struct Span {
    int64_t site, start, end;
  };
  struct Loop {
    std::thread::id caller;
    int64_t start, next_report, steps = 0;
    bool is_shown = false;
  };
  static constexpr int64_t kQuietTime = 300'000'000, kReportInterval = 100'000'000;
  static constexpr size_t kMostSpans = 100'000;

  std::vector<Total> totals_;
  std::vector<Span> spans_;
  Loop loop_{};
  SpinLock lock_;
};

template <class T>
using Shared = Boxed<std::shared_ptr<T>>;
PyTypeObject *recorder_type, *meter_type;

Ref create_recorder(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject* avals;
  Py_ssize_t every, last;
  parse(args, "Onn:Recorder", &avals, &every, &last);
  if (every < 1 || last < 0) fail(PyExc_ValueError, "A recorder's limits must be positive.");
  std::vector<size_t> sizes;
  for (const ArrayType& operand : to_array_types(avals)) sizes.push_back(operand->bytes);
  return Shared<Recorder>::make(type, std::make_shared<Recorder>(sizes, every, last));
}

Ref py_append(PyObject* self, PyObject* args) {
  PyObject *avals, *values;
  parse(args, "OO!:append", &avals, &PyTuple_Type, &values);
  const std::vector<ArrayType> types = to_array_types(avals);
  if (!Shared<Recorder>::of(self)->fits(types) || types.size() != items(values).size()) {
    fail(PyExc_TypeError, "These are not the recorder's types.");
  }
  std::vector<Elements> elements;
  std::vector<void*> operands;
  for (size_t i = 0; i < types.size(); ++i) {
    elements.push_back(read_as(types[i], items(values)[i]));
    if (elements.back().problem) fail(PyExc_TypeError, "A value is not of the recorder's type.");
  }
  for (const Elements& x : elements) operands.push_back(const_cast<char*>(x.data));
  Shared<Recorder>::of(self)->accept(operands.data());
  return none();
}

Ref py_read(PyObject* self, PyObject*) {
  const auto [rows, bytes] = Shared<Recorder>::of(self)->read();
  return pack(integer(rows), bytes);
}

Ref py_clear(PyObject* self, PyObject*) {
  Shared<Recorder>::of(self)->clear();
  return none();
}

Ref create_meter(PyTypeObject* type, PyObject* args, PyObject*) {
  Py_ssize_t sites;
  parse(args, "n:Meter", &sites);
  return Shared<Meter>::make(type, std::make_shared<Meter>(sites));
}

Ref py_take(PyObject* self, PyObject*) { return Shared<Meter>::of(self)->take(); }

template <class T>
PyTypeObject* add_sink(PyObject* module, const char* name, void* create, PyMethodDef* methods) {
  PyType_Slot slots[] = {
      Shared<T>::dealloc_slot(), {Py_tp_new, create}, {Py_tp_methods, methods}, {}};
  return add_type(module, name, sizeof(Shared<T>), Py_TPFLAGS_IMMUTABLETYPE, slots);
}

}  // namespace

std::shared_ptr<Sink> as_sink(PyObject* object) {
  if (Py_IS_TYPE(object, recorder_type)) return Shared<Recorder>::of(object);
  if (Py_IS_TYPE(object, meter_type)) return Shared<Meter>::of(object);
  fail(PyExc_TypeError, "%R is neither a Recorder nor a Meter.", object);
}

void add_sinks(PyObject* module) {
  static PyMethodDef of_recorder[] = {method<py_append>("append", METH_VARARGS),
                                      method<py_read>("read", METH_NOARGS),
                                      method<py_clear>("clear", METH_NOARGS),
                                      {}};
  static PyMethodDef of_meter[] = {method<py_take>("take", METH_NOARGS), {}};
  recorder_type =
      add_sink<Recorder>(module, "spile._native.Recorder", slot<create_recorder>(), of_recorder);
  meter_type = add_sink<Meter>(module, "spile._native.Meter", slot<create_meter>(), of_meter);
}

}  // namespace spile
