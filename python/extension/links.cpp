// Finds the tensors among a call's arguments and results. It runs no Python code, and changes no count of references.
#include "module.hpp"

#include <layermem/layermem.h>

#include <algorithm>
#include <array>

namespace layermem::python {
namespace {

constexpr Py_ssize_t most_items = 16;

enum Use : std::uint8_t { as_input, as_output, as_neither };

// Python's lock guards these.
PyTypeObject *tensor_type = nullptr, *parameter_type = nullptr;
Py_ssize_t impl_offset = 0;
std::uint32_t (*link_tensor)(const void* impl, int use) = nullptr;

const void* impl_of(PyObject* tensor) {
  return *reinterpret_cast<void**>(reinterpret_cast<char*>(tensor) + impl_offset);
}

/// Returns the sum of the tensors' versions. A list may grow after the call, so as an input it counts as changed.
std::uint64_t link_tensors_in(PyObject* value, Use use, int depth) {
  if (tensor_type == nullptr || value == Py_None) return 0;
  if (PyObject_TypeCheck(value, tensor_type) != 0) {
    const void* impl = impl_of(value);
    return impl == nullptr ? 0 : 1 + link_tensor(impl, use);
  }
  std::uint64_t sum = 0;
  if (depth == 0) return sum;
  if (PyTuple_Check(value)) {
    for (Py_ssize_t i = 0; i < std::min(most_items, PyTuple_Size(value)); ++i)
      sum += link_tensors_in(PyTuple_GetItem(value, i), use, depth - 1);
  } else if (PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < std::min(most_items, PyList_Size(value)); ++i)
      sum += link_tensors_in(PyList_GetItem(value, i), use, depth - 1);
    if (use == as_input) sum <<= 32U;
  } else if (PyDict_Check(value)) {
    PyObject* item = nullptr;
    for (Py_ssize_t place = 0, i = 0; i < most_items && PyDict_Next(value, &place, nullptr, &item) != 0; ++i)
      sum += link_tensors_in(item, use, depth - 1);
  }
  return sum;
}

std::uint64_t link_all(std::span<PyObject* const> values, Use use) {
  std::uint64_t sum = 0;
  for (PyObject* value : values) sum += link_tensors_in(value, use, 3);
  return sum;
}

}  // namespace

const void* impl_of_plain(PyObject* value) {
  return Py_TYPE(value) == tensor_type || Py_TYPE(value) == parameter_type ? impl_of(value) : nullptr;
}

std::uint64_t link_arguments(std::span<PyObject* const> arguments) { return link_all(arguments, as_input); }

void link_result(PyObject* result, std::span<PyObject* const> arguments, std::uint64_t versions) {
  link_all({&result, 1}, as_output);
  if (link_all(arguments, as_neither) != versions) layermem_no_replay();
}

PyObject* follow_tensors(PyObject* /*module*/, PyObject* arguments) {
  PyObject *type = nullptr, *parameter = nullptr;
  unsigned long long function = 0;
  if (PyArg_ParseTuple(arguments, "O!O!nK", &PyType_Type, &type, &PyType_Type, &parameter, &impl_offset, &function) ==
      0)
    return nullptr;
  link_tensor = reinterpret_cast<decltype(link_tensor)>(function);
  tensor_type = reinterpret_cast<PyTypeObject*>(Py_NewRef(type));
  parameter_type = reinterpret_cast<PyTypeObject*>(Py_NewRef(parameter));
  Py_RETURN_NONE;
}

PyObject* link_inputs(PyObject* /*module*/, PyObject* arguments) {
  PyObject *positional = nullptr, *named = nullptr;
  if (PyArg_ParseTuple(arguments, "OO", &positional, &named) == 0) return nullptr;
  return PyLong_FromUnsignedLongLong(link_arguments(std::array{positional, named}));
}

PyObject* link_output(PyObject* /*module*/, PyObject* arguments) {
  PyObject *result = nullptr, *positional = nullptr, *named = nullptr;
  unsigned long long versions = 0;
  if (PyArg_ParseTuple(arguments, "OOOK", &result, &positional, &named, &versions) == 0) return nullptr;
  link_result(result, std::array{positional, named}, versions);
  Py_RETURN_NONE;
}

}  // namespace layermem::python
