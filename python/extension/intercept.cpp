// Intercepts calls of a Python function by replacing its vectorcall pointer. The function stays the same object with
// the same code, so torch.compile, torch.fx, pickle and deepcopy, which all see hooks and wrappers, see nothing.
//
// Python 3.11 skips that pointer in a plain call from Python, but not in f(*args), which is how PyTorch makes these.
#include "module.hpp"

#include <layermem/layermem.h>

#include <dlfcn.h>

#include <unordered_map>
#include <utility>

namespace layermem::python {
namespace {

using Vectorcall = PyObject* (*)(PyObject*, PyObject* const*, std::size_t, PyObject*);

struct Interception {
  Vectorcall original = nullptr;
  PyObject* handler = nullptr;  // null once released
  PyObject* layers = nullptr;
  layermem_call (*enter)(std::uint32_t, layermem_phase) = nullptr;
  void (*exit)(layermem_call) = nullptr;
  bool (*is_in_forward)() = nullptr;
};

// Python's lock guards these. Entries stay, because another thread may be in the middle of a call.
auto& interceptions = *new std::unordered_map<PyObject*, Interception>;
PyObject* set_eval_frame = nullptr;

thread_local PyObject* let_through = nullptr;
thread_local int open_modules = 0;

Vectorcall& vectorcall_of(PyObject* function) {
  const Py_ssize_t offset = reinterpret_cast<const TypeHead*>(Py_TYPE(function))->vectorcall_offset;
  return *reinterpret_cast<Vectorcall*>(reinterpret_cast<char*>(function) + offset);
}

void set_vectorcall(PyObject* function, Vectorcall vectorcall) {
  // From Python 3.12, which must also be told to drop the code that it has specialised.
  static const auto setter =
      reinterpret_cast<void (*)(PyObject*, Vectorcall)>(dlsym(RTLD_DEFAULT, "PyFunction_SetVectorcall"));
  if (setter != nullptr) setter(function, vectorcall);
  vectorcall_of(function) = vectorcall;
}

/// Runs `call` with `callback` as Dynamo's frame callback, and passes it the one before.
template <class Call>
PyObject* with_frame_callback(PyObject* callback, Call&& call) {
  const Owned before(PyObject_CallFunctionObjArgs(set_eval_frame, callback, nullptr));
  if (!before) return nullptr;
  PyObject* result = call(before.get());
  PyObject *type = nullptr, *value = nullptr, *traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  Py_DecRef(PyObject_CallFunctionObjArgs(set_eval_frame, before.get(), nullptr));
  PyErr_Restore(type, value, traceback);
  return result;
}

PyObject* call_handler(PyObject* handler, PyObject* function, bool outermost, PyObject* const* values, Py_ssize_t count,
                       PyObject* names) {
  const Owned kept(Py_NewRef(handler)), positional(PyTuple_New(count)), named(PyDict_New());
  if (!positional || !named) return nullptr;
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(positional.get(), i, Py_NewRef(values[i]));
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_Size(names); ++i) {
    if (PyDict_SetItem(named.get(), PyTuple_GetItem(names, i), values[count + i]) != 0) return nullptr;
  }
  // Dynamo would try to compile the handler.
  return with_frame_callback(Py_None, [&](PyObject* frame_callback) {
    return PyObject_CallFunctionObjArgs(handler, function, frame_callback, positional.get(), named.get(),
                                        outermost ? Py_True : Py_False, nullptr);
  });
}

/// A change of phase brings a reading of the GPU, which may be slow, so other threads run meanwhile.
layermem_call enter_forward(const Interception& entry, std::uint32_t layer) {
  PyThreadState* const waiting = entry.is_in_forward() ? nullptr : PyEval_SaveThread();
  const layermem_call call = entry.enter(layer, LAYERMEM_FORWARD);
  if (waiting != nullptr) PyEval_RestoreThread(waiting);
  return call;
}

PyObject* intercepted(PyObject* function, PyObject* const* values, std::size_t count_and_flag, PyObject* names) {
  const Interception entry = interceptions.find(function)->second;
  const auto count = static_cast<Py_ssize_t>(count_and_flag << 1U >> 1U);
  if (std::exchange(let_through, nullptr) == function || entry.handler == nullptr || count == 0) {
    return entry.original(function, values, count_and_flag, names);
  }
  if (entry.layers == Py_None) return call_handler(entry.handler, function, open_modules == 0, values, count, names);

  const bool outermost = open_modules++ == 0;
  const Owned key(outermost ? nullptr : PyLong_FromVoidPtr(values[0]));
  PyObject* result = nullptr;
  if (PyObject* layer = key ? PyDict_GetItem(entry.layers, key.get()) : nullptr) {
    const layermem_call call = enter_forward(entry, static_cast<std::uint32_t>(PyLong_AsLong(layer)));
    const std::span arguments(values + 1, count - 1 + (names == nullptr ? 0 : PyTuple_Size(names)));
    const std::uint64_t versions = link_arguments(arguments);
    result = entry.original(function, values, count_and_flag, names);
    if (result != nullptr) link_result(result, arguments, versions);
    entry.exit(call);
  } else if (key || outermost) {
    result = call_handler(entry.handler, function, outermost, values, count, names);
  }
  --open_modules;
  return result;
}

}  // namespace

PyObject* intercept(PyObject* /*module*/, PyObject* arguments) {
  PyObject *function = nullptr, *handler = nullptr, *setter = nullptr, *layers = Py_None;
  unsigned long long enter = 0, exit = 0, is_in_forward = 0;
  if (PyArg_ParseTuple(arguments, "OOO|O!KKK", &function, &handler, &setter, &PyDict_Type, &layers, &enter, &exit,
                       &is_in_forward) == 0) {
    return nullptr;
  }
  if (set_eval_frame == nullptr) set_eval_frame = Py_NewRef(setter);
  Interception& entry = interceptions[function];
  if (entry.handler == nullptr) {
    entry = {vectorcall_of(function),
             Py_NewRef(handler),
             Py_NewRef(layers),
             reinterpret_cast<decltype(entry.enter)>(enter),
             reinterpret_cast<decltype(entry.exit)>(exit),
             reinterpret_cast<decltype(entry.is_in_forward)>(is_in_forward)};
    set_vectorcall(Py_NewRef(function), intercepted);
  }
  Py_RETURN_NONE;
}

PyObject* release(PyObject* /*module*/, PyObject* /*unused*/) {
  for (auto& [function, entry] : interceptions) {
    if (entry.handler == nullptr) continue;
    set_vectorcall(function, entry.original);
    const Owned handler(std::exchange(entry.handler, nullptr)), layers(entry.layers), kept(function);
  }
  Py_RETURN_NONE;
}

PyObject* proceed(PyObject* /*module*/, PyObject* arguments) {
  PyObject *function = nullptr, *frame_callback = nullptr, *positional = nullptr, *named = nullptr;
  if (PyArg_ParseTuple(arguments, "OOO!O!", &function, &frame_callback, &PyTuple_Type, &positional, &PyDict_Type,
                       &named) == 0) {
    return nullptr;
  }
  return with_frame_callback(frame_callback, [&](PyObject* /*before*/) {
    let_through = function;
    PyObject* result = PyObject_Call(function, positional, named);
    let_through = nullptr;
    return result;
  });
}

}  // namespace layermem::python
