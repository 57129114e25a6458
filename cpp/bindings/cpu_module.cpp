// The module that selects among the others. It uses the C API, because pybind11 is slow to
// compile.
#include <Python.h>

#include "runtime/cpu.hpp"

namespace {

PyObject* list_supported_isas(PyObject*, PyObject*) {
  PyObject* list = PyList_New(0);
  for (const std::string& isa : mmdkit::list_supported_isas()) {
    if (list == nullptr) break;
    PyObject* const name = PyUnicode_FromString(isa.c_str());
    if (name == nullptr || PyList_Append(list, name) < 0) Py_CLEAR(list);
    Py_XDECREF(name);
  }
  return list;
}

PyMethodDef methods[] = {
    {"list_supported_isas", list_supported_isas, METH_NOARGS, "list_supported_isas() -> list[str]"},
    {}};
PyModuleDef_Slot module_slots[] = {{Py_mod_gil, Py_MOD_GIL_NOT_USED}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_cpu",  nullptr, 0,      methods,
                          module_slots,          nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&definition); }
