// Lists what modules and optimizers hold, so that a steady step need not do so in Python. Each list is of the addresses
// of tensors, as bytes. The answer is None if anything there needs a closer look.
#include "module.hpp"

#include <layermem/layermem.hpp>

#include <array>
#include <vector>

namespace layermem::python {
namespace {

// Python's lock guards these. They are kept for their room, which is not the job's memory.
auto& listed_tensors = *new std::vector<const void*>;
auto& listed_children = *new std::vector<const void*>;

void append(std::vector<const void*>& list, const void* item) {
  if (list.size() == list.capacity()) {
    const Pause pause;
    list.reserve(2 * list.size() + 64);
  }
  list.push_back(item);
}

PyObject* packed(const std::vector<const void*>& list) {
  return PyBytes_FromStringAndSize(list.empty() ? "" : reinterpret_cast<const char*>(list.data()),
                                   static_cast<Py_ssize_t>(list.size() * sizeof(void*)));
}

bool add_plain(PyObject* tensor) {
  const void* const impl = impl_of_plain(tensor);
  if (impl != nullptr) append(listed_tensors, impl);
  return impl != nullptr;
}

/// Whether `dictionary` is one, and `add` accepts each value other than None.
template <class Add>
bool add_values(PyObject* dictionary, Add&& add) {
  if (dictionary == nullptr || !PyDict_Check(dictionary)) return false;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; PyDict_Next(dictionary, &place, nullptr, &value) != 0;) {
    if (value != Py_None && !add(value)) return false;
  }
  return true;
}

bool add_module(PyObject* module) {
  static const std::array names{PyUnicode_InternFromString("_modules"), PyUnicode_InternFromString("_parameters"),
                                PyUnicode_InternFromString("_buffers"), PyUnicode_InternFromString("ds_tensor")};
  const auto [modules, parameters, buffers, partition] = names;
  const Owned attributes(PyObject_GenericGetDict(module, nullptr));
  if (!attributes) return false;
  const auto add_child = [](PyObject* child) { return append(listed_children, child), true; };
  const auto add_weight = [&, name = partition](PyObject* tensor) {
    return add_plain(tensor) && PyObject_HasAttr(tensor, name) == 0;
  };
  return add_values(PyDict_GetItem(attributes.get(), modules), add_child) &&
         add_values(PyDict_GetItem(attributes.get(), parameters), add_weight) &&
         add_values(PyDict_GetItem(attributes.get(), buffers), add_weight);
}

template <class Add>
bool add_items(PyObject* list, Add&& add) {
  if (!PyList_Check(list)) return false;
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    if (!add(PyList_GetItem(list, i))) return false;
  }
  return true;
}

template <class Fill>
PyObject* listed(Fill&& fill, bool with_children = false) try {
  listed_tensors.clear();
  listed_children.clear();
  if (!fill()) return PyErr_Occurred() == nullptr ? Py_NewRef(Py_None) : nullptr;
  return with_children ? Py_BuildValue("NN", packed(listed_children), packed(listed_tensors)) : packed(listed_tensors);
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
}

}  // namespace

PyObject* module_contents(PyObject* /*module*/, PyObject* members) {
  const auto add_member = [](PyObject* reference) {
    const Owned member(PyObject_CallNoArgs(reference));
    return member && (member.get() == Py_None || add_module(member.get()));
  };
  return listed([&] { return add_items(members, add_member); }, true);
}

PyObject* plain_tensors(PyObject* /*module*/, PyObject* tensors) {
  return listed([&] { return add_items(tensors, add_plain); });
}

PyObject* plain_state(PyObject* /*module*/, PyObject* state) {
  return listed([&] {
    PyObject *parameter = nullptr, *values = nullptr;
    const auto add_pair = [&](PyObject* value) {
      return PyLong_CheckExact(value) || PyFloat_CheckExact(value) || (add_plain(parameter) && add_plain(value));
    };
    if (!PyDict_Check(state)) return false;
    for (Py_ssize_t place = 0; PyDict_Next(state, &place, &parameter, &values) != 0;) {
      if (!add_values(values, add_pair)) return false;
    }
    return true;
  });
}

}  // namespace layermem::python
