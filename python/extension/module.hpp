// layermem._core, in the stable ABI, so that one wheel serves every Python from 3.10. _core.pyi documents it.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <cstdint>
#include <memory>
#include <span>

namespace layermem::python {

using Owned = std::unique_ptr<PyObject, decltype([](PyObject* object) { Py_DecRef(object); })>;

/// How every type object begins. The stable ABI has no getter for the offset, and no setters.
struct TypeHead {
  PyVarObject head;
  const char* name;
  Py_ssize_t size, item_size;
  destructor destroy;
  Py_ssize_t vectorcall_offset;
};

PyObject* load(PyObject* module, PyObject* arguments);
PyObject* plan(PyObject* module, PyObject* arguments);
PyObject* advise(PyObject* module, PyObject* arguments);
PyObject* render(PyObject* module, PyObject* arguments);
PyObject* deserialize(PyObject* module, PyObject* arguments);
PyObject* diff(PyObject* module, PyObject* arguments);

PyObject* add_logger(PyObject* module, PyObject* arguments);
PyObject* take_record(PyObject* module, PyObject* arguments);
PyObject* find(PyObject* module, PyObject* kinds);
PyObject* fast_locals(PyObject* module, PyObject* arguments);
PyObject* paths(PyObject* module, PyObject* arguments);

PyObject* frames(PyObject* module, PyObject* arguments);
PyObject* frame_reader(PyObject* module, PyObject* arguments);

/// Returns what `link_result` needs to see whether the call has changed them.
std::uint64_t link_arguments(std::span<PyObject* const> arguments);
void link_result(PyObject* result, std::span<PyObject* const> arguments, std::uint64_t versions);
PyObject* follow_tensors(PyObject* module, PyObject* arguments);
PyObject* link_inputs(PyObject* module, PyObject* arguments);
PyObject* link_output(PyObject* module, PyObject* arguments);

/// The TensorImpl of a Tensor or a Parameter. Null for anything else, subclasses included.
const void* impl_of_plain(PyObject* value);
PyObject* module_contents(PyObject* module, PyObject* members);
PyObject* plain_tensors(PyObject* module, PyObject* tensors);
PyObject* plain_state(PyObject* module, PyObject* state);

PyObject* intercept(PyObject* module, PyObject* arguments);
PyObject* release(PyObject* module, PyObject* unused);
PyObject* proceed(PyObject* module, PyObject* arguments);

}  // namespace layermem::python
