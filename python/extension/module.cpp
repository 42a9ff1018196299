#include "module.hpp"

#include <array>

PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
  using namespace layermem::python;
  static std::array<PyMethodDef, 10> methods{{{"load", load, METH_VARARGS},
                                              {"plan", plan, METH_VARARGS},
                                              {"render", render, METH_VARARGS},
                                              {"add_logger", add_logger, METH_VARARGS},
                                              {"take_record", take_record, METH_NOARGS},
                                              {"find", find, METH_VARARGS},
                                              {"intercept", intercept, METH_VARARGS},
                                              {"release", release, METH_NOARGS},
                                              {"proceed", proceed, METH_VARARGS}}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "layermem._core", nullptr, -1, methods.data()};
  return PyModule_Create(&definition);
}
