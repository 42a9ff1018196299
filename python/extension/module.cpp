#include "module.hpp"

#include <array>
#include <cstring>

PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  using namespace layermem::python;
  // Objects have another layout there, so this comes before any is touched.
  PyObject* flags = PySys_GetObject("abiflags");
  if (const char* text = flags == nullptr ? nullptr : PyUnicode_AsUTF8AndSize(flags, nullptr);
      text != nullptr && std::strchr(text, 't') != nullptr) {
    PyErr_SetString(PyExc_ImportError, "layermem does not support free-threaded Python; use a build with the GIL");
    return nullptr;
  }
  static std::array<PyMethodDef, 23> methods{{{"load", load, METH_VARARGS},
                                              {"plan", plan, METH_VARARGS},
                                              {"advise", advise, METH_VARARGS},
                                              {"render", render, METH_VARARGS},
                                              {"deserialize", deserialize, METH_VARARGS},
                                              {"diff", diff, METH_VARARGS},
                                              {"add_logger", add_logger, METH_VARARGS},
                                              {"take_record", take_record, METH_NOARGS},
                                              {"find", find, METH_VARARGS},
                                              {"fast_locals", fast_locals, METH_VARARGS},
                                              {"paths", paths, METH_VARARGS},
                                              {"frames", frames, METH_VARARGS},
                                              {"frame_reader", frame_reader, METH_VARARGS},
                                              {"intercept", intercept, METH_VARARGS},
                                              {"follow_tensors", follow_tensors, METH_VARARGS},
                                              {"link_inputs", link_inputs, METH_VARARGS},
                                              {"link_output", link_output, METH_VARARGS},
                                              {"module_contents", module_contents, METH_O},
                                              {"plain_tensors", plain_tensors, METH_O},
                                              {"plain_state", plain_state, METH_O},
                                              {"release", release, METH_NOARGS},
                                              {"proceed", proceed, METH_VARARGS}}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "layermem._core", nullptr, -1, methods.data()};
  return PyModule_Create(&definition);
}
