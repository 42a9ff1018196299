// Python holds a report in its serialized form.
#include "module.hpp"

#include <layermem/report.hpp>

namespace layermem::python {
namespace {

template <class Work>
PyObject* as_bytes(Work&& work) try {
  const std::string result = work();
  return PyBytes_FromStringAndSize(result.data(), std::ssize(result));
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
} catch (const std::exception& error) {
  const Owned errors(PyImport_ImportModule("layermem._error"));
  const Owned type(errors ? PyObject_GetAttrString(errors.get(), "Error") : nullptr);
  const Owned message(type ? PyUnicode_DecodeFSDefault(error.what()) : nullptr);
  if (message) PyErr_SetObject(type.get(), message.get());
  return nullptr;
}

}  // namespace

PyObject* load(PyObject* /*module*/, PyObject* arguments) {
  const char *path = nullptr, *space = nullptr, *sort = nullptr;
  int rank = 0;
  ReportOptions options;
  if (PyArg_ParseTuple(arguments, "yisiis", &path, &rank, &space, &options.depth, &options.top, &sort) == 0) {
    return nullptr;
  }
  return as_bytes([&] {
    if (rank >= 0) options.rank = rank;
    options.space = space;
    options.sort = sort;
    return (*path == '\0' ? Report::current(options) : Report::load(path, options)).serialize();
  });
}

PyObject* render(PyObject* /*module*/, PyObject* arguments) {
  const char *report = nullptr, *format = nullptr;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "y#s", &report, &size, &format) == 0) return nullptr;
  return as_bytes([&] { return Report::deserialize({report, static_cast<std::size_t>(size)}).render(format); });
}

}  // namespace layermem::python
