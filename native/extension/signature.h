// All that decides which compiled program a call of a jitted function runs.
#pragma once

#include <vector>

#include "extension/pytree.h"

namespace spile {

struct StaticArguments {
  std::vector<Py_ssize_t> positions;  // Negative ones count from the end.
  Ref names;                          // A tuple of strings, or null for none.
};

// A call in the vectorcall convention.
struct Arguments {
  Objects positional;
  Objects keyword_names;  // Their values follow the positional ones.
};

class Signature {
 public:
  // Also appends the leaves of the dynamic arguments, with keywords in sorted order.
  Signature(Arguments arguments, const StaticArguments& statics, RefList& leaves);
  Signature(const Signature& other);

  // False if a leaf is neither an array nor a scalar, or if a static argument has no hash.
  bool is_cacheable() const { return is_cacheable_; }
  size_t hash() const { return hash_; }
  // May run Python code.
  bool matches(const Signature& other) const;
  int traverse(visitproc visit, void* arg) const;

 private:
  void add_word(size_t word);
  void add_identity(PyObject* object);
  void add_value(PyObject* object);
  void add_leaf(PyObject* leaf);

  SmallVector<size_t, 32> words_;  // Counts, sizes, and the addresses of `identities_`.
  RefList identities_;
  SmallVector<Ref, 8> values_;  // Compared with ==.
  NodeList nodes_;
  size_t hash_ = 0;
  bool is_cacheable_ = true;
};

}  // namespace spile
