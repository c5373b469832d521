#include "extension/threefry.h"

#include <numpy/ufuncobject.h>

#include <bit>
#include <cstring>

#include "extension/array.h"
#include "runtime/targets.h"

namespace spile {
namespace {

static_assert(std::endian::native == std::endian::little, "A raw key is read as one uint64.");

[[gnu::always_inline]] inline uint64_t threefry(uint64_t key, uint64_t counter) {
  constexpr int kRotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1BD11BDA;
  const uint32_t k0 = key, k1 = key >> 32, schedule[3] = {k0, k1, k0 ^ k1 ^ kParity};
  uint32_t x = uint32_t(counter) + k0, y = uint32_t(counter >> 32) + k1;
#pragma GCC unroll 20
  for (int round = 0; round < 20; ++round) {
    x += y;
    y = std::rotl(y, kRotations[round % 8]) ^ x;
    if (round % 4 == 3) {
      const uint32_t injection = round / 4 + 1;
      x += schedule[injection % 3];
      y += schedule[(injection + 1) % 3] + injection;
    }
  }
  return x | uint64_t{y} << 32;
}

SPILE_FOR_EACH_TARGET
void ufunc_loop(char** args, const npy_intp* sizes, const npy_intp* steps, void*) {
  const auto element = [&](int operand, npy_intp i) {
    return reinterpret_cast<uint64_t*>(args[operand] + i * steps[operand]);
  };
  const npy_intp size = sizes[0];
  if (size && steps[0] == 0 && steps[1] == sizeof(uint64_t) && steps[2] == sizeof(uint64_t)) {
    const uint64_t key = *element(0, 0), *counters = element(1, 0);
    uint64_t* results = element(2, 0);
    for (npy_intp i = 0; i < size; ++i) results[i] = threefry(key, counters[i]);
  } else {
    for (npy_intp i = 0; i < size; ++i) *element(2, i) = threefry(*element(0, i), *element(1, i));
  }
}

// A position's high half is the counter's first word.
SPILE_FOR_EACH_TARGET void fill_stream(uint64_t key, uint64_t* results, size_t size) {
  for (uint64_t i = 0; i < size; ++i) results[i] = threefry(key, std::rotl(i, 32));
}

Ref split_key(PyObject*, PyObject* args) {
  PyObject *aval, *source;
  parse(args, "OO!:split_key", &aval, array_impl_type, &source);
  const ArrayType type(aval);
  uint64_t key;
  if (as_array(source)->type->bytes != sizeof key || type->bytes % sizeof key) {
    fail(PyExc_TypeError, "A key of type %S cannot be split into %S.",
         as_array(source)->type.aval(), aval);
  }
  std::memcpy(&key, as_array(source)->read(), sizeof key);
  Ref result = allocate_array(type);
  fill_stream(key, reinterpret_cast<uint64_t*>(as_array(result)->data), type->bytes / sizeof key);
  return result;
}

}  // namespace

void add_threefry(PyObject* module) {
  check(PyUFunc_ImportUFuncAPI());
  static PyUFuncGenericFunction loops[] = {ufunc_loop};
  static void* loop_data[] = {nullptr};
  static const char types[] = {NPY_UINT64, NPY_UINT64, NPY_UINT64};
  const Ref ufunc = Ref::own(PyUFunc_FromFuncAndData(loops, loop_data, types, 1, 2, 1, PyUFunc_None,
                                                     "threefry2x32", nullptr, 0));
  check(PyModule_AddObjectRef(module, "threefry2x32", ufunc));
  static PyMethodDef functions[] = {method<split_key>("split_key", METH_VARARGS), {}};
  check(PyModule_AddFunctions(module, functions));
}

}  // namespace spile
