#include "extension/arithmetic.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "extension/array.h"
#include "extension/state.h"
#include "runtime/call.h"
#include "runtime/targets.h"
#include "runtime/threads.h"

namespace spile {
namespace {

// Elements to read, or one value to repeat.
template <class T>
struct Operand {
  const T* elements;
  T value;

  Operand from(size_t start) const { return {elements ? elements + start : nullptr, value}; }
};

constexpr size_t kChunk = 1 << 15;  // Elements that a thread takes at a time.

// Lets the pool run a loop that calls nothing, and is too short to need interrupting.
struct PlainCall final : Call {
  int32_t handle_signals() noexcept override { return kOk; }
  int32_t run_callback(int64_t, void**) noexcept override { return kHostError; }
  int32_t provide_blas() noexcept override { return kLibraryUnavailable; }
};

template <class T>
std::optional<Operand<T>> to_operand(PyObject* object, const Layout& result) {
  if (const ArrayImpl* array = as_array(object)) {
    const Layout& layout = *array->type;
    if (layout.type_number != result.type_number || array->placement) return {};
    if (result.weak_type && !layout.weak_type) return {};
    const T* elements = reinterpret_cast<const T*>(array->read());
    if (layout.shape.empty()) return Operand<T>{nullptr, *elements};
    if (layout.shape == result.shape) return Operand<T>{elements, 0};
  } else if (PyFloat_CheckExact(object)) {
    return Operand<T>{nullptr, static_cast<T>(PyFloat_AS_DOUBLE(object))};
  } else if (PyLong_CheckExact(object)) {
    int overflow;
    const long value = PyLong_AsLongAndOverflow(object, &overflow);
    if (!overflow && std::in_range<int32_t>(value)) return Operand<T>{nullptr, T(value)};
  }
  return {};
}

template <class T, class Operation>
SPILE_FOR_EACH_TARGET void apply(Operand<T> a, Operand<T> b, T* __restrict out, size_t size) {
  const Operation operation;
  if (a.elements && b.elements) {
    for (size_t i = 0; i < size; ++i) out[i] = operation(a.elements[i], b.elements[i]);
  } else if (a.elements) {
    for (size_t i = 0; i < size; ++i) out[i] = operation(a.elements[i], b.value);
  } else if (b.elements) {
    for (size_t i = 0; i < size; ++i) out[i] = operation(a.value, b.elements[i]);
  } else {
    *out = operation(a.value, b.value);
  }
}

template <class T, class Operation>
Ref compute(PyObject* left, PyObject* right, const ArrayType& type) {
  const auto a = to_operand<T>(left, *type), b = to_operand<T>(right, *type);
  if (!a || !b) return {};
  Ref result = allocate_array(type);
  T* out = reinterpret_cast<T*>(as_array(result)->data);
  const size_t size = type->size;
  if (size < 4 * kChunk) {
    apply<T, Operation>(*a, *b, out, size);
    return result;
  }
  PlainCall call;
  const auto run_chunk = [&](int64_t chunk, void*) {
    const size_t start = chunk * kChunk;
    apply<T, Operation>(a->from(start), b->from(start), out + start, std::min(kChunk, size - start));
  };
  if (parallel_for(&call, (size + kChunk - 1) / kChunk, 0, run_chunk) != kOk) return {};
  return result;
}

// The operand whose type the result has, if either's: the one with axes, or else the strong one.
const ArrayType& leading_type(const ArrayImpl* a, const ArrayImpl* b) {
  if (!a || !b) return (a ? a : b)->type;
  if (a->type->shape.empty() != b->type->shape.empty()) {
    return (a->type->shape.empty() ? b : a)->type;
  }
  return (a->type->weak_type ? b : a)->type;
}

// Null if the operands need the general path.
template <class Operation>
Ref try_directly(PyObject* left, PyObject* right) {
  if (!is_eager() || has_default_device() || has_checks()) return {};
  const ArrayType& type = leading_type(as_array(left), as_array(right));
  if (type->type_number == NPY_FLOAT && !(type->weak_type && x64_enabled())) {
    return compute<float, Operation>(left, right, type);
  }
  if (type->type_number == NPY_DOUBLE && x64_enabled()) {
    return compute<double, Operation>(left, right, type);
  }
  return {};
}

template <class Operation, const char* kName, const char* kReflectedName>
Ref binary(PyObject* left, PyObject* right) {
  if (Ref result = try_directly<Operation>(left, right)) return result;
  static PyObject* const name = PyUnicode_InternFromString(kName);
  static PyObject* const reflected_name = PyUnicode_InternFromString(kReflectedName);
  auto* base = reinterpret_cast<PyObject*>(array_base_type);
  if (as_array(left)) return call(Ref::own(PyObject_GetAttr(base, name)), left, right);
  return call(Ref::own(PyObject_GetAttr(base, reflected_name)), right, left);
}

constexpr char kAdd[] = "__add__", kReflectedAdd[] = "__radd__";
constexpr char kSubtract[] = "__sub__", kReflectedSubtract[] = "__rsub__";
constexpr char kMultiply[] = "__mul__", kReflectedMultiply[] = "__rmul__";
constexpr char kDivide[] = "__truediv__", kReflectedDivide[] = "__rtruediv__";

}  // namespace

std::vector<PyType_Slot> arithmetic_slots() {
  return {{Py_nb_add, slot<binary<std::plus<>, kAdd, kReflectedAdd>>()},
          {Py_nb_subtract, slot<binary<std::minus<>, kSubtract, kReflectedSubtract>>()},
          {Py_nb_multiply, slot<binary<std::multiplies<>, kMultiply, kReflectedMultiply>>()},
          {Py_nb_true_divide, slot<binary<std::divides<>, kDivide, kReflectedDivide>>()}};
}

}  // namespace spile
