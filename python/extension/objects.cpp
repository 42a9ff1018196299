#include "module.hpp"

#include <layermem/layermem.hpp>

namespace layermem::python {

/// The list of everything keeps other threads' tensors alive, and makes their half-built tuples fail. So no other
/// thread may run while it exists: nothing here runs Python code, or lets go of Python's lock.
PyObject* find(PyObject* /*module*/, PyObject* kinds) {
  const Owned collector(PyImport_ImportModule("gc"));
  Owned found(PyList_New(0)), everything;
  if (!collector || !found) return nullptr;
  const bool was_collecting = PyGC_Disable() != 0;
  {
    const Pause pause;  // it is large, and not the job's
    everything.reset(PyObject_CallMethod(collector.get(), "get_objects", nullptr));
  }
  for (Py_ssize_t i = 0, count = everything ? PyList_Size(everything.get()) : 0; i < count && found; ++i) {
    PyObject* object = PyList_GetItem(everything.get(), i);
    for (Py_ssize_t k = 0; k < PyTuple_Size(kinds); ++k) {
      if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(PyTuple_GetItem(kinds, k))) == 0) continue;
      if (PyList_Append(found.get(), object) != 0) found.reset();
      break;
    }
  }
  if (!everything) found.reset();
  {
    const Pause pause;
    everything.reset();
  }
  if (was_collecting) PyGC_Enable();
  return found.release();
}

}  // namespace layermem::python
