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

/// A converter for PyArg_ParseTuple, from the tuple `View` of _core.pyi.
int to_options(PyObject* view, ReportOptions* options) {
  const char *space = nullptr, *sort = nullptr;
  int rank = 0;
  if (PyArg_ParseTuple(view, "isiis", &rank, &space, &options->depth, &options->top, &sort) == 0) return 0;
  if (rank >= 0) options->rank = rank;
  options->space = space;
  options->sort = sort;
  return 1;
}

/// The same from a list of bytes.
int to_texts(PyObject* list, std::vector<std::string>* texts) {
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    char* text = nullptr;
    if (PyBytes_AsStringAndSize(PyList_GetItem(list, i), &text, nullptr) != 0) return 0;
    texts->emplace_back(text);
  }
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

}  // namespace

PyObject* load(PyObject* /*module*/, PyObject* arguments) {
  const char* path = nullptr;
  ReportOptions options;
  if (PyArg_ParseTuple(arguments, "yO&", &path, to_options, &options) == 0) return nullptr;
  return as_bytes([&] { return (*path == '\0' ? Report::current(options) : Report::load(path, options)).serialize(); });
}

PyObject* plan(PyObject* /*module*/, PyObject* arguments) {
  std::vector<std::string> runs;
  const char *set = nullptr, *vary = nullptr, *grid = nullptr, *fit = nullptr, *margin = nullptr;
  PlanOptions question;
  ReportOptions options;
  if (PyArg_ParseTuple(arguments, "O&zzzzzO&O&", to_texts, &runs, &set, &vary, &grid, &fit, &margin, to_texts,
                       &question.ignored_tags, to_options, &options) == 0) {
    return nullptr;
  }
  return as_bytes([&] {
    const auto given = [](const char* text) {
      return text == nullptr ? std::nullopt : std::optional<std::string>(text);
    };
    question = {given(set), given(vary), given(grid), given(fit), given(margin), question.ignored_tags};
    return Report::plan({runs.begin(), runs.end()}, question, options).serialize();
  });
}

PyObject* render(PyObject* /*module*/, PyObject* arguments) {
  const char *report = nullptr, *format = nullptr;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "y#s", &report, &size, &format) == 0) return nullptr;
  return as_bytes([&] { return Report::deserialize({report, static_cast<std::size_t>(size)}).render(format); });
}

}  // namespace layermem::python
