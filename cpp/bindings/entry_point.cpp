// Exports the shared bindings under the name of one instruction set's module. Python takes the
// module's name from its import specification, not from its definition.
#include <Python.h>

PyMODINIT_FUNC PyInit_bindings();

PyMODINIT_FUNC MMDKIT_ENTRY_POINT() { return PyInit_bindings(); }
