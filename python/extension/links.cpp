// Finds the tensors among a call's arguments and results. It runs no Python code, and changes no count of references.
#include "module.hpp"

#include <algorithm>

namespace layermem::python {
namespace {

constexpr Py_ssize_t most_items = 16;

// Python's lock guards these.
PyTypeObject* tensor_type = nullptr;
Py_ssize_t impl_offset = 0;
void (*link_tensor)(const void* impl, bool is_output) = nullptr;

}  // namespace

void link_tensors_in(PyObject* value, bool is_output, int depth) {
  if (tensor_type == nullptr || value == Py_None) return;
  if (PyObject_TypeCheck(value, tensor_type) != 0) {
    const void* impl = *reinterpret_cast<void**>(reinterpret_cast<char*>(value) + impl_offset);
    if (impl != nullptr) link_tensor(impl, is_output);
  } else if (depth == 0) {
    return;
  } else if (PyTuple_Check(value)) {
    for (Py_ssize_t i = 0; i < std::min(most_items, PyTuple_Size(value)); ++i)
      link_tensors_in(PyTuple_GetItem(value, i), is_output, depth - 1);
  } else if (PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < std::min(most_items, PyList_Size(value)); ++i)
      link_tensors_in(PyList_GetItem(value, i), is_output, depth - 1);
  } else if (PyDict_Check(value)) {
    PyObject* item = nullptr;
    for (Py_ssize_t place = 0, i = 0; i < most_items && PyDict_Next(value, &place, nullptr, &item) != 0; ++i)
      link_tensors_in(item, is_output, depth - 1);
  }
}

PyObject* follow_tensors(PyObject* /*module*/, PyObject* arguments) {
  PyObject* type = nullptr;
  unsigned long long function = 0;
  if (PyArg_ParseTuple(arguments, "O!nK", &PyType_Type, &type, &impl_offset, &function) == 0) return nullptr;
  link_tensor = reinterpret_cast<decltype(link_tensor)>(function);
  tensor_type = reinterpret_cast<PyTypeObject*>(Py_NewRef(type));
  Py_RETURN_NONE;
}

PyObject* link(PyObject* /*module*/, PyObject* arguments) {
  PyObject* value = nullptr;
  int is_output = 0;
  if (PyArg_ParseTuple(arguments, "Op", &value, &is_output) == 0) return nullptr;
  link_tensors_in(value, is_output != 0);
  Py_RETURN_NONE;
}

}  // namespace layermem::python
