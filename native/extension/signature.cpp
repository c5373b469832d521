#include "extension/signature.h"

#include <algorithm>

#include "extension/array.h"
#include "extension/references.h"
#include "extension/state.h"

namespace spile {

Signature::Signature(Arguments arguments, const StaticArguments& statics, RefList& leaves) {
  const auto add_argument = [&](PyObject* argument, bool is_static) {
    is_static ? add_value(argument) : flatten(argument, nullptr, nodes_, leaves);
  };
  const Py_ssize_t count = arguments.positional.size();
  add_identity(current_settings());
  add_word(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    const auto is_here = [&](Py_ssize_t position) { return position == i || position == i - count; };
    add_argument(arguments.positional[i], std::ranges::any_of(statics.positions, is_here));
  }

  const Objects names = arguments.keyword_names;
  add_word(names.size());
  SmallVector<size_t> order;
  for (size_t i = 0; i < names.size(); ++i) order.push_back(i);
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return PyUnicode_Compare(names[a], names[b]) < 0; });
  for (size_t i : order) {
    add_value(names[i]);
    add_argument(arguments.positional.data()[count + i],
                 statics.names && check(PySequence_Contains(statics.names, names[i])));
  }

  for (const Ref& leaf : leaves) add_leaf(leaf);
  hash_ = mix_hash(hash_, hash_structure(nodes_));
}

Signature::Signature(const Signature& other)
    : hash_(other.hash_), is_cacheable_(other.is_cacheable_) {
  for (size_t word : other.words_) words_.push_back(word);
  for (const Ref& object : other.identities_) identities_.push_back(object);
  for (const Ref& object : other.values_) values_.push_back(object);
  for (const Node& node : other.nodes_) nodes_.push_back(node);
}

void Signature::add_word(size_t word) {
  words_.push_back(word);
  hash_ = mix_hash(hash_, word);
}

void Signature::add_identity(PyObject* object) {
  identities_.push_back(Ref::share(object));
  add_word(reinterpret_cast<size_t>(object));
}

// The type counts too, since 1, 1.0 and True are equal and yet trace differently.
void Signature::add_value(PyObject* object) {
  const Py_hash_t hash = PyObject_Hash(object);
  if (hash == -1) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError{};
    PyErr_Clear();  // The slow path explains the mistake.
    is_cacheable_ = false;
  }
  add_identity(reinterpret_cast<PyObject*>(Py_TYPE(object)));
  add_word(hash);
  values_.push_back(Ref::share(object));
}

void Signature::add_leaf(PyObject* leaf) {
  if (const ArrayImpl* array = as_array(leaf)) {
    if (array->placement) add_identity(array->placement);
    return add_identity(array->type.aval());
  }
  add_identity(reinterpret_cast<PyObject*>(Py_TYPE(leaf)));
  if (PyArray_CheckExact(leaf)) {
    auto* array = reinterpret_cast<PyArrayObject*>(leaf);
    add_word(PyArray_TYPE(array));
    add_word(PyArray_NDIM(array));
    for (int axis = 0; axis < PyArray_NDIM(array); ++axis) add_word(PyArray_DIM(array, axis));
  } else if (is_reference(leaf)) {
    const Ref value = value_of_reference(leaf);
    value ? add_leaf(value) : void(is_cacheable_ = false);
  } else if (!PyLong_Check(leaf) && !PyFloat_Check(leaf) && !PyComplex_Check(leaf) &&
             !PyArray_IsScalar(leaf, Generic)) {
    is_cacheable_ = false;
  }
}

bool Signature::matches(const Signature& other) const {
  return std::ranges::equal(words_, other.words_) && same_structure(nodes_, other.nodes_) &&
         std::ranges::equal(values_, other.values_, equal);
}

int Signature::traverse(visitproc visit, void* arg) const {
  for (const Ref& object : identities_) Py_VISIT(object.get());
  for (const Ref& object : values_) Py_VISIT(object.get());
  return traverse_nodes(nodes_, visit, arg);
}

}  // namespace spile
