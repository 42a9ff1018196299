// Python holds a report in a capsule.
#include "module.hpp"

#include <layermem/report.hpp>

namespace layermem::python {
namespace {

template <class Work>
PyObject* raising(Work&& work) try {
  return work();
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
} catch (const std::exception& error) {
  const Owned errors(PyImport_ImportModule("layermem._error"));
  const Owned type(errors ? PyObject_GetAttrString(errors.get(), "Error") : nullptr);
  const Owned message(type ? PyUnicode_DecodeFSDefault(error.what()) : nullptr);
  if (message) PyErr_SetObject(type.get(), message.get());
  return nullptr;
}

constexpr const char* capsule_name = "layermem.Report";

PyObject* object_of(const std::string& bytes) { return PyBytes_FromStringAndSize(bytes.data(), std::ssize(bytes)); }

PyObject* object_of(Report report) {
  const auto destroy = [](PyObject* capsule) {
    delete static_cast<Report*>(PyCapsule_GetPointer(capsule, capsule_name));
  };
  return PyCapsule_New(new Report(std::move(report)), capsule_name, destroy);
}

/// A converter for PyArg_ParseTuple.
int to_report(PyObject* capsule, const Report** report) {
  *report = static_cast<const Report*>(PyCapsule_GetPointer(capsule, capsule_name));
  return *report == nullptr ? 0 : 1;
}

std::optional<std::string> given(const char* text) {
  return text == nullptr ? std::nullopt : std::optional<std::string>(text);
}

/// The same from the tuple `View` of _core.pyi.
int to_options(PyObject* view, ReportOptions* options) {
  const char *space = nullptr, *sort = nullptr;
  int rank = 0, fold = 0, full = 0;
  if (PyArg_ParseTuple(view, "isiisppi", &rank, &space, &options->depth, &options->top, &sort, &fold, &full,
                       &options->width) == 0) {
    return 0;
  }
  options->fold = fold != 0;
  options->full = full != 0;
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

/// The same from the tuple `Question`.
int to_question(PyObject* tuple, PlanOptions* question) {
  const char *set = nullptr, *vary = nullptr, *grid = nullptr, *fit = nullptr, *margin = nullptr;
  std::vector<std::string> tags;
  if (PyArg_ParseTuple(tuple, "zzzzzO&", &set, &vary, &grid, &fit, &margin, to_texts, &tags) == 0) return 0;
  *question = {given(set), given(vary), given(grid), given(fit), given(margin), tags};
  return 1;
}

int to_count(PyObject* object, std::optional<int>* count) {
  return object == Py_None ? 1 : PyArg_Parse(object, "i", &count->emplace());
}

}  // namespace

PyObject* load(PyObject* /*module*/, PyObject* arguments) {
  const char* path = nullptr;
  ReportOptions options;
  int brief = 0;
  if (PyArg_ParseTuple(arguments, "yO&|p", &path, to_options, &options, &brief) == 0) return nullptr;
  options.brief = brief != 0;
  options.pictures = brief == 0;
  return raising([&] { return object_of(*path == '\0' ? Report::current(options) : Report::load(path, options)); });
}

PyObject* plan(PyObject* /*module*/, PyObject* arguments) {
  std::vector<std::string> runs;
  PlanOptions question;
  WhatIfs what_ifs;
  ReportOptions options;
  const char *step = nullptr, *allocator = nullptr;
  int peak_only = 0;
  if (PyArg_ParseTuple(arguments, "O&O&O&O&O&zzpO&", to_texts, &runs, to_question, &question, to_texts,
                       &what_ifs.checkpoint, to_count, &what_ifs.chunk_loss, to_count, &what_ifs.shard_optimizer, &step,
                       &allocator, &peak_only, to_options, &options) == 0) {
    return nullptr;
  }
  return raising([&] {
    what_ifs.optimizer_step = given(step);
    what_ifs.allocator = given(allocator);
    what_ifs.peak_only = peak_only != 0;
    return object_of(Report::plan({runs.begin(), runs.end()}, question, options, what_ifs));
  });
}

PyObject* advise(PyObject* /*module*/, PyObject* arguments) {
  std::vector<std::string> runs;
  AdviseOptions asked;
  ReportOptions options;
  int peak_only = 0;
  if (PyArg_ParseTuple(arguments, "O&O&O&pO&", to_texts, &runs, to_question, &asked.question, to_texts, &asked.only,
                       &peak_only, to_options, &options) == 0) {
    return nullptr;
  }
  asked.peak_only = peak_only != 0;
  return raising([&] { return object_of(Report::advise({runs.begin(), runs.end()}, asked, options)); });
}

PyObject* render(PyObject* /*module*/, PyObject* arguments) {
  const Report* report = nullptr;
  const char* format = nullptr;
  if (PyArg_ParseTuple(arguments, "O&z", to_report, &report, &format) == 0) return nullptr;
  return raising([&] { return object_of(format == nullptr ? report->serialize() : report->render(format)); });
}

PyObject* deserialize(PyObject* /*module*/, PyObject* arguments) {
  const char* bytes = nullptr;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "y#", &bytes, &size) == 0) return nullptr;
  return raising([&] { return object_of(Report::deserialize({bytes, static_cast<std::size_t>(size)})); });
}

PyObject* diff(PyObject* /*module*/, PyObject* arguments) {
  const Report *before = nullptr, *after = nullptr;
  const char* fail_above = nullptr;
  if (PyArg_ParseTuple(arguments, "O&O&z", to_report, &before, to_report, &after, &fail_above) == 0) return nullptr;
  return raising([&] {
    const Diff found = Diff::of(*before, *after, given(fail_above));
    return Py_BuildValue("NNNN", PyBool_FromLong(found.passes), object_of(found.text), object_of(found.markdown),
                         object_of(found.json));
  });
}

}  // namespace layermem::python
