// Loggers' records wait here until Python takes them, so that no Python runs inside layermem or while it shuts down.
#include "module.hpp"

#include <layermem/monitor.hpp>

#include <pthread.h>

#include <deque>

namespace layermem::python {
namespace {

struct Record {
  layermem_record head;
  unsigned long long receiver;
  std::string window;
  std::vector<std::pair<std::string, double>> entries{};
};

struct Waiting {
  layermem_mutex mutex{};
  std::deque<Record> records LAYERMEM_GUARDED_BY(mutex);
};

/// Call it in a pause. A forked child has none of its parent's.
Waiting& waiting() {
  static Waiting* const all = [] {
    pthread_atfork(nullptr, nullptr, [] {
      const Pause pause;
      std::construct_at(&waiting());
    });
    return new Waiting;
  }();
  return *all;
}

void keep(const layermem_record* record, void* receiver) {
  constexpr std::size_t most = 16384;  // if steps end outside Python
  const Pause pause;
  Record copy{*record, reinterpret_cast<std::uintptr_t>(receiver), record->window};
  for (std::size_t i = 0; i < record->entries; ++i) copy.entries.emplace_back(record->keys[i], record->values[i]);
  const Lock lock(waiting().mutex);
  if (!lock) return;
  if (waiting().records.size() == most) waiting().records.pop_front();
  waiting().records.push_back(std::move(copy));
}

Owned text_of(const std::string& text) {
  return Owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

PyObject* tuple_of(const Record& record) {
  const Owned values(PyDict_New()), window = text_of(record.window);
  if (!values || !window) return nullptr;
  for (const auto& [name, number] : record.entries) {
    const Owned key = text_of(name), value(PyFloat_FromDouble(number));
    if (!key || !value || PyDict_SetItem(values.get(), key.get(), value.get()) != 0) return nullptr;
  }
  const layermem_record& head = record.head;
  return Py_BuildValue("K(OkkkiO)", record.receiver, window.get(), head.ordinal, head.count, head.step, head.rank,
                       values.get());
}

}  // namespace

PyObject* add_logger(PyObject* /*module*/, PyObject* arguments) {
  unsigned long long receiver = 0, every = 0;
  if (PyArg_ParseTuple(arguments, "KK", &receiver, &every) == 0) return nullptr;
  return PyLong_FromUnsignedLong(layermem_add_logger(keep, reinterpret_cast<void*>(receiver), every));
}

PyObject* take_record(PyObject* /*module*/, PyObject* /*arguments*/) try {
  std::optional<Record> record;
  {
    const Pause pause;
    const Lock lock(waiting().mutex);
    if (!lock || waiting().records.empty()) return Py_BuildValue("");
    record = std::move(waiting().records.front());
    waiting().records.pop_front();
  }
  PyObject* result = tuple_of(*record);
  const Pause pause;
  record.reset();
  return result;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

}  // namespace layermem::python
